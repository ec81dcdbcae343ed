"""What was found, in the few sentences with which a report opens."""

import pandas as pd

from fedsurv.results.forest import Row
from fedsurv.results.results import Results
from fedsurv.stats.response import EVENT

MOST_EFFECTS = 3


def headlines(results: Results, tables: dict[str, pd.DataFrame], forest: list[Row]) -> list[str]:
    return [*_patients(results, tables), *_effects(results, forest), *_performance(results)]


def _patients(results: Results, tables: dict[str, pd.DataFrame]) -> list[str]:
    if not (assessment := results.assessment):
        return []
    outcome = results.outcome
    census = assessment.census
    events = assessment.incidence.events[EVENT] if assessment.incidence else census.curve.events
    sentence = f"Of {census.counts.patients:,} patients, {events.text(',')} had the event."
    curve = tables["incidence"].query("cause == 'event'") if assessment.incidence else tables["curves"]
    for point in (
        curve[(curve.covariate == "") & (curve.time == outcome.horizon)]
        .dropna(subset="lower")
        .to_dict("records")
    ):
        value = point.get("incidence", point.get("survival"))
        what = (
            "its cumulative incidence was" if assessment.incidence else "the chance of being free of it was"
        )
        interval = f"95% interval {point['lower']:.1%} to {point['upper']:.1%}"
        sentence += f" At {outcome.horizon:g} {outcome.unit} {what} {value:.1%} ({interval})."
    return [sentence]


def _effects(results: Results, forest: list[Row]) -> list[str]:
    name = ratio_name(results).lower()
    if results.analyses:
        first = [row for row in forest[:2] if row.ratio]
        return [f"{forest[0].label}: {name} {row.ratio}, in the analysis {row.label!r}." for row in first]
    tested = [(row.ratio.p, row.whole, str(row.ratio)) for row in forest if row.ratio and row.ratio.p >= 0]
    # A formula begins with what it is about. Without one, those with the most evidence are named.
    chosen = tested[:1] if results.fit.model.study.method.formula else sorted(tested)[:MOST_EFFECTS]
    return [f"{whole}: {name} {ratio}." for _, whole, ratio in chosen]


def _performance(results: Results) -> list[str]:
    if results.analyses:
        return []
    if not results.performance:
        tested = results.metrics.get("federated", {}).get("c_index")
        return [f"The model's C-index on the test patients was {tested}."] if tested else []
    c_index = results.performance.measures["c_index"]
    where = {
        "held out": "on held-out patients",
        "training": "on the patients it was fitted to",
        "all": "on these patients",
        "site left out": "at sites that were left out",
    }[results.scored_rows]
    return [
        f"The model's C-index {where} was {c_index.value:.2f} ({c_index.lower:.2f} to {c_index.upper:.2f})."
    ] * (c_index.value >= 0)


def ratio_name(results: Results) -> str:
    study = results.fit.model.study
    if study.classifies:
        return "Odds ratio"
    if study.method.subdistribution:
        return "Subdistribution hazard ratio"
    return "Cause-specific hazard ratio" if study.outcome.competing_values else "Hazard ratio"
