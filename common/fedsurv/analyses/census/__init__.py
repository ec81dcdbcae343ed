"""The first steps of every run but an upload: who is analysed, plain counts, then sums of the covariates.

The counts decide which levels, terms and intervals hold enough patients for any other sum to be asked for.
"""

from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.census.counts import CountQuery, Counts, IntervalCounts, IntervalQuery
from fedsurv.analyses.census.floors import FEWEST_PATIENTS
from fedsurv.analyses.census.moments import MomentQuery
from fedsurv.analyses.census.selection import MOST_PASSES, LevelQuery, Selection, has_levels, select_patients
from fedsurv.design.design import Design
from fedsurv.design.moments import Moments
from fedsurv.design.terms import Indicator, Number, Term
from fedsurv.design.time_grid import TimeGrid
from fedsurv.errors import InputError, some_of
from fedsurv.protocol.analysis import Procedure, Quotas, Run, together, total_of
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.query import require, require_counts
from fedsurv.protocol.site import Rows, Site
from fedsurv.study import Numeric, Study


@dataclass(frozen=True)
class Census:
    study: Study
    selection: Selection
    counts: Counts
    grid: TimeGrid
    intervals: IntervalCounts
    moments: Moments
    design: Design
    notices: list[str]
    same_sites: bool  # whether every later total is of the sites that were counted

    def rows(self, site: Site) -> Rows:
        return self.selection.rows(site)

    def require_patients(self, patients: float) -> None:
        require_counts(patients)
        require(
            patients == self.counts.patients if self.same_sites else patients > 0, "its patients were counted"
        )


def census_quotas(study: Study) -> Quotas:
    quotas: Quotas = {LevelQuery: MOST_PASSES} if has_levels(study) else {}
    return quotas | {CountQuery: 1, IntervalQuery: 1, MomentQuery: 1}


def take_census(plan: Plan, run: Run, *, keeps_its_sites: bool) -> Procedure[Census]:
    study = plan.study
    sites = len(run.sites)
    same_sites = keeps_its_sites or plan.fewest_sites(sites) == sites
    selection, notices = yield from select_patients(study, run.model.design.left_out if run.model else {})
    counts = yield from total_of(CountQuery(selection, sites))
    if counts.with_rare_level and not notices:
        notices.append("Some patients have a level that the model has no estimate for, and are not scored.")
    if counts.by_stratum.max() < FEWEST_PATIENTS:
        raise InputError(
            f"nothing is left once levels and strata with under {FEWEST_PATIENTS} patients are dropped"
        )
    if not counts.events:
        raise InputError("no site has an event; check outcome.event_values")
    terms, without_terms = _common_terms(study, counts)
    if not (terms or study.genes):
        raise InputError(" ".join(["no covariate is left.", *without_terms]))
    grid = TimeGrid.of(study, counts.fine, FEWEST_PATIENTS)
    notices += (
        without_terms
        + _gene_notices(study, counts)
        + _horizon_notices(grid, counts)
        + _grid_notices(grid, counts)
    )
    intervals, moments = yield from together(
        total_of(IntervalQuery(selection, counts, grid)),
        total_of(MomentQuery(selection, terms, counts if same_sites else None)),
    )
    design = Design.of(
        terms, moments, study.covariates, counts.sites_lacking_gene == 0, left_out=selection.left_out
    )
    return Census(study, selection, counts, grid, intervals, moments, design, notices, same_sites)


def _common_terms(study: Study, counts: Counts) -> tuple[list[Term], list[str]]:
    terms: list[Term] = []
    notices = []
    strata = study.strata
    for position, (column, covariate) in enumerate(study.covariates.items()):
        if position in strata:
            continue
        if not isinstance(covariate, Numeric):
            common = np.flatnonzero(counts.known[position] >= FEWEST_PATIENTS).tolist()
            terms += [Indicator(covariate=position, level=code) for code in common[1:]]
            if len(common) < 2:
                notices.append(f"{column!r} is left out of the model: all who are analysed have one level.")
        elif counts.not_zero[position] >= FEWEST_PATIENTS:
            terms.append(Number(covariate=position))
        else:
            why = "is known" if counts.known[position][0] < FEWEST_PATIENTS else "differs from zero"
            notices.append(
                f"{column!r} is left out of the model: it {why} for fewer than {FEWEST_PATIENTS} patients."
            )
    return terms, notices


def _gene_notices(study: Study, counts: Counts) -> list[str]:
    dropped = [study.genes[at] for at in np.flatnonzero(counts.sites_lacking_gene)]
    if not dropped:
        return []
    if len(dropped) == len(study.genes):
        raise InputError(f"no gene is shared by all sites: some site lacks each of {some_of(dropped)}")
    return [f"Left out, since some site lacks them: {some_of(dropped)}. dropped-genes.csv lists them."]


def _horizon_notices(grid: TimeGrid, counts: Counts) -> list[str]:
    if not grid.study.classifies:
        return []
    if counts.patients == counts.lost_before_horizon + counts.fine.table.events[: grid.horizon].sum():
        raise InputError("no patient is followed to outcome.horizon, so a logistic model cannot be fitted")
    return [
        f"{counts.lost_before_horizon:,.0f} training patients were censored before the horizon. "
        "They do not count as events; the others are weighted for them."
    ]


def _grid_notices(grid: TimeGrid, counts: Counts) -> list[str]:
    notices = []
    given = set(grid.study.outcome.grid or ())
    if merged := given.difference(grid.edges.tolist()):
        notices.append(
            f"{len(merged)} of the {len(given)} points of outcome.grid are not used, "
            f"so that each interval has no event or at least {FEWEST_PATIENTS}."
        )
    if ((counts.by_stratum > 0) & (counts.by_stratum < FEWEST_PATIENTS)).any():
        notices.append(
            f"Strata with fewer than {FEWEST_PATIENTS} patients predict with the others' mean baseline."
        )
    return notices
