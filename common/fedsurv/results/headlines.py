"""What was found, in the few sentences with which a report opens."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from fedsurv.analyses.treatment.propensity import SITES_DIFFER
from fedsurv.results.forest import Ratio, Row
from fedsurv.results.results import Results
from fedsurv.results.treatment import arm_names
from fedsurv.study.columns import label_of

MOST_EFFECTS = 3
BALANCED = 0.1


def headlines(results: Results, tables: dict[str, pd.DataFrame], forest: list[Row]) -> list[str]:
    if "effects" in tables:
        return [*_treatment(results, tables["effects"]), *_imbalance(tables), *_patients(results, tables)]
    return [*_patients(results, tables), *_effects(results, forest), *_performance(results, tables)]


def effect_text(row: Mapping[Hashable, Any], unit: str) -> str:
    """Of a row of effects.csv or arms.csv."""
    value, lower, upper = (row[key] for key in ("estimate", "lower", "upper"))
    if row["measure"] == "hazard_ratio":
        return str(Ratio(value, lower, upper))
    if math.isnan(value):
        return "beyond the curve" if row["measure"] == "median" else "withheld"
    is_risk = row["measure"].startswith("risk")
    factor = 100 if is_risk else 1
    scale = row["time"] if row["time"] > 0 else value
    decimals = 1 if is_risk else max(2 - math.floor(math.log10(scale or 1)), 0)
    value, lower, upper = (
        "beyond the curve" if math.isnan(each) else f"{factor * each:z,.{decimals}f}"
        for each in (value, lower, upper)
    )
    after = {"risk": "%", "risk_difference": " points"}.get(row["measure"], f" {unit}")
    return f"{value}{after}" + ("" if math.isnan(row["lower"]) else f" ({lower} to {upper})")


def _treatment(results: Results, effects: pd.DataFrame) -> list[str]:
    study = results.fit.model.study
    assert study.treatment is not None
    control, treated = arm_names(study)
    unit = study.outcome.unit
    parts = []
    for row in effects.to_dict("records"):
        text = effect_text(row, unit)
        if row["measure"] == "hazard_ratio":
            parts.append(
                f"{ratio_name(results).lower()} {text}"
                + (f" in the period to {row['time']:g} {unit}" * (row["time"] > 0))
            )
        elif row["time"] == study.outcome.horizon:
            what = (
                "risk difference at"
                if row["measure"] == "risk_difference"
                else "difference in mean time without the event over"
            )
            parts.append(f"{what} {row['time']:g} {unit} {text}")
    how = "weighted by the propensity" if study.method.exposure[1] else "by the Cox model"
    how += ", with 95% intervals" * bool(effects.lower.notna().any())
    return [
        f"{label_of(study.covariates, study.treatment)} {treated} against {control}, {how}: "
        f"{'; '.join(parts)}."
        + " The differences may be confounded by the site."
        * (SITES_DIFFER in results.fit.notices)
    ]


def _imbalance(tables: dict[str, pd.DataFrame]) -> list[str]:
    balance = tables["balance"]
    if "smd_after" not in balance:
        return []
    left = balance[balance.smd_after.abs() > BALANCED].sort_values("smd_after", key=abs)
    return [
        "The weights leave the arms unbalanced, most in "
        f"{row['characteristic'].removesuffix(', mean (SD)')}, with a standardised difference of "
        f"{row['smd_after']:.2f}."
        for row in left.tail(1).to_dict("records")
    ]


def _patients(results: Results, tables: dict[str, pd.DataFrame]) -> list[str]:
    if not (assessment := results.assessment):
        return []
    outcome = results.outcome
    census = assessment.census
    events = assessment.events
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
    whole_effects = (row for row in forest if not row.is_partial)
    tested = [
        (row.ratio.p, row.whole, str(row.ratio)) for row in whole_effects if row.ratio and row.ratio.p >= 0
    ]
    # A formula begins with what it is about. Without one, those with the most evidence are named.
    chosen = tested[:1] if results.fit.model.study.method.formula else sorted(tested)[:MOST_EFFECTS]
    return [f"{whole}: {name} {ratio}." for _, whole, ratio in chosen]


def _performance(results: Results, tables: dict[str, pd.DataFrame]) -> list[str]:
    if results.analyses:
        return []
    if not results.performance:
        tested = results.metrics.get("federated", {}).get("c_index")
        return [f"The model's C-index on the test patients was {tested}."] if tested else []
    if "i_squared" in tables.get("internal-external", ()) and results.scored_rows == "training":
        pooled = {row["measure"]: row for row in tables["internal-external"].to_dict("records")}
        named = {
            "c_index": "the C-index",
            "calibration_slope": "the calibration slope",
            "observed_over_expected": "observed over expected events",
        }
        parts = [
            f"{name} {own['value']:.2f} ({own['lower']:.2f} to {own['upper']:.2f})"
            for measure, name in named.items()
            if not math.isnan((own := pooled[measure])["value"])
        ]
        return [f"At sites that were left out in turn, pooled: {'; '.join(parts)}."]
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
