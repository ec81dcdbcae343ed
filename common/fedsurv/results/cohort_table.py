"""The cohort table, overall and by site. Small cells are merged, or else withheld."""

import numpy as np
import pandas as pd

from fedsurv.analyses.assessment import Assessment
from fedsurv.analyses.assessment.own_figures import OwnFigures
from fedsurv.analyses.census import Census
from fedsurv.arrays import Floats
from fedsurv.privacy.small_numbers import Shown, is_small, merged_cells
from fedsurv.stats.life_table import ProductLimit
from fedsurv.stats.response import COMPETING, EVENT
from fedsurv.study import Categorical, Outcome
from fedsurv.study.columns import DAYS_PER_UNIT, label_of

WITHHELD, MERGED, LEFT_OUT = "withheld", "merged", "left out"

Sites = list[OwnFigures | None]
Row = list[str]


def cohort_table(assessment: Assessment, names: list[str]) -> pd.DataFrame:
    census = assessment.census
    patients = census.counts.patients
    sites = [assessment.by_site.get(name) for name in names]
    events = census.curve.events
    rows = [
        ["Patients", f"{patients:,}", *(f"{own.patients:,.0f}" if own else WITHHELD for own in sites)],
        [
            _events_label(census.study.outcome),
            _shown(events, patients),
            *(_with_share(own.events, own.patients) if own else WITHHELD for own in sites),
        ],
    ]
    rows += [[label, text, *[""] * len(sites)] for label, text in _further_totals(assessment).items()]
    for at, covariate in enumerate(census.study.covariates.values()):
        column = label_of(census.study.covariates, at, with_unit=True)
        if isinstance(covariate, Categorical):
            rows += _level_rows(assessment, at, column, [*map(str, covariate.levels), "missing"], sites)
        else:
            summaries = [
                _overall_summary(census, at),
                *(own.covariates.get(at) if own else None for own in sites),
            ]
            cells = (WITHHELD if summary is None else mean_and_sd(*summary) for summary in summaries)
            rows.append([f"{column}, mean (SD)", *cells])
    return pd.DataFrame(rows, columns=["Characteristic", "All sites", *names])


def _events_label(outcome: Outcome) -> str:
    if outcome.rows == "intervals":
        return "Patients with an event"
    return "Events of either cause" if outcome.competing_values else "Events"


def _further_totals(assessment: Assessment) -> dict[str, str]:
    census = assessment.census
    counts = census.counts
    outcome = census.study.outcome
    totals = {}
    if incidence := assessment.incidence:
        totals["Events of interest"] = _shown(incidence.events[EVENT], counts.patients)
        totals["Competing events"] = _shown(incidence.events[COMPETING], counts.patients)
    if outcome.rows == "intervals":
        events = counts.by_cause[EVENT].table.events.sum()
        first = counts.first_events(EVENT).sum() if counts.has_competing else counts.events
        exact = not is_small(events - first, census.floor) and (
            events > first or census.curve.events.is_exact
        )
        totals["Events, repeats included"] = Shown.of(
            events, census.floor, exact=exact and not incidence
        ).text(",")
    overall = census.grid.overall
    median = overall.median_follow_up()
    # Two digits, since the time at which the curve falls is one patient's.
    totals[f"Median follow-up ({outcome.unit})"] = (
        "not reached" if np.isnan(median) else f"{float(f'{median:.2g}'):,.12g}"
    )
    at_risk = ProductLimit.of(counts.by_cause[EVENT], overall.edges) if counts.by_cause else overall
    years = at_risk.time_at_risk() * DAYS_PER_UNIT[outcome.unit] / DAYS_PER_UNIT["years"]
    totals["Person-years"] = f"{float(f'{years:.3g}'):,.12g}"
    return totals


def _shown(count: Shown, patients: float) -> str:
    return _with_share(count.least, patients) if count.is_exact else count.text(",")


def _level_rows(assessment: Assessment, at: int, column: str, labels: list[str], sites: Sites) -> list[Row]:
    census = assessment.census
    totals = census.counts.cells(at)
    overall = merged_cells(totals, census.floor)
    at_sites = assessment.merged[at]

    def row(cells: list[int]) -> Row:
        """For one cell, or for those that are merged."""
        texts = [_with_share(totals[cells].sum(), census.counts.patients)]
        if overall[cells].any() and overall[cells].sum() < overall.sum():
            texts = [MERGED]
        for own in sites:
            if not own or at not in own.covariates:
                texts.append(WITHHELD)
            elif not at_sites[cells].any():
                texts.append(_with_share(own.covariates[at][cells].sum(), own.patients))
            elif len(cells) == at_sites.sum():
                texts.append(_with_share(own.patients - own.covariates[at].sum(), own.patients))
            else:
                texts.append(MERGED)
        return [f"{column}={' or '.join(labels[cell] for cell in cells)}", *texts]

    rows = [
        [f"{column}={labels[cell]}", *[LEFT_OUT] * (1 + len(sites))]
        if cell in census.selection.rare.get(at, ())
        else row([cell])
        for cell in range(len(labels) if totals[-1] else len(labels) - 1)
    ]
    shown = any(own and at in own.covariates for own in sites)
    unions = dict.fromkeys(tuple(np.flatnonzero(merged).tolist()) for merged in (overall, at_sites & shown))
    return rows + [row(list(cells)) for cells in unions if len(cells) > 1]


def _overall_summary(census: Census, covariate: int) -> Floats | None:
    terms = census.terms
    means, sds = census.moments.mean_and_sd(census.study.covariates, terms)
    for term, known, mean, sd in zip(terms, census.moments.observed, means, sds, strict=True):
        if term.covariate == covariate and known > 1:
            tells = census.counts.summary_gives_away(covariate, census.floor)
            return None if tells else np.array([mean, sd * np.sqrt(known / (known - 1))])
    return None


def _with_share(count: float | None, patients: float) -> str:
    return WITHHELD if count is None else f"{count:,.0f} ({count / patients:.0%})"


def mean_and_sd(mean: float, sd: float) -> str:
    decimals = int(np.clip(2 - np.floor(np.log10(sd or 1)), 0, 12))
    return f"{mean:,.{decimals}f} ({sd:,.{decimals}f})"
