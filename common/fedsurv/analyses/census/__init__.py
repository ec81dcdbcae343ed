"""The first steps of every run but an upload: who is analysed, plain counts, then sums of the covariates.

Earlier runs are compared first. The counts decide which levels, terms and intervals hold enough patients
for any other sum to be asked for.
"""

from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.census.counts import CountQuery, Counts, why_unusable
from fedsurv.analyses.census.curves import LevelCurves, OverallCurve, everyone
from fedsurv.analyses.census.differences import (
    Comparison,
    DifferenceQuery,
    compare_with_earlier,
    enter_in_history,
)
from fedsurv.analyses.census.groups import Group, GroupDifferenceQuery, close_to_earlier
from fedsurv.analyses.census.intervals import IntervalCounts, IntervalQuery
from fedsurv.analyses.census.moments import MomentQuery
from fedsurv.analyses.census.points import (
    EVENTS,
    OF_CAUSE,
    CurvePoints,
    PointQuery,
    earlier_points,
    levels_of,
)
from fedsurv.analyses.census.selection import MOST_PASSES, LevelQuery, Selection, factors_of, select_patients
from fedsurv.arrays import Floats, Ints
from fedsurv.design.moments import Moments
from fedsurv.design.terms import Indicator, Number, Plain
from fedsurv.design.time_grid import TimeGrid
from fedsurv.errors import InputError, some_of
from fedsurv.privacy.small_numbers import Limits, is_small
from fedsurv.protocol.analysis import Procedure, Quotas, Run, together, total_of
from fedsurv.protocol.history import Part, Point
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.site import Rows, Site
from fedsurv.stats.response import COMPETING, EVENT
from fedsurv.stats.timegrid import running_totals
from fedsurv.study import Numeric, Study

ONE_LEVEL = "all who are analysed have one level"


@dataclass(frozen=True)
class Census:
    """Of all patients of a plan, as ``Selection.described`` has them."""

    study: Study
    limits: Limits
    selection: Selection
    counts: Counts
    grid: TimeGrid
    by_interval: IntervalQuery
    intervals: IntervalCounts
    level_curves: dict[int, LevelCurves]  # by covariate
    incidence_cuts: Ints  # those of the curve's points at which the events can be divided by cause
    terms: list[Plain]  # those that enough patients have
    without_terms: list[str]  # why a covariate has none
    moments: Moments
    notices: list[str]
    same_sites: bool  # whether every later total is of the sites that were counted
    comparison: Comparison  # with earlier runs

    @property
    def floor(self) -> int:
        return self.limits.min_total

    @property
    def curve(self) -> OverallCurve:
        return self.by_interval.curve

    def rows(self, site: Site) -> Rows:
        return self.selection.described(site)

    def note_points(self, run: Run) -> None:
        curves = [self.curve.points, *(own.points for own in self.level_curves.values())]
        run.at_site(lambda site: site.history.note_points([point for own in curves for point in own.added]))


def census_quotas(study: Study) -> Quotas:
    quotas: Quotas = {DifferenceQuery: 2 if factors_of(study) else 1, GroupDifferenceQuery: 2}
    if factors_of(study):
        quotas[LevelQuery] = MOST_PASSES
    return quotas | {CountQuery: 1, PointQuery: 1, IntervalQuery: 1, MomentQuery: 1}


def take_census(plan: Plan, run: Run, *, keeps_its_sites: bool, sparse: bool) -> Procedure[Census]:
    """A ``sparse`` fit limits its own terms."""
    study = plan.study.cohort
    floor = run.floor
    sites = len(run.sites)
    same_sites = keeps_its_sites or plan.fewest_sites(sites) == sites
    selection, comparison, notices = yield from _select(plan, run)
    counts, earlier = yield from together(
        total_of(CountQuery(selection, sites, floor)), earlier_points(study, comparison.same_follow_up)
    )
    if counts.with_rare_level and not notices:
        notices.append("Some patients have a level that the model has no estimate for, and are not scored.")
    require_enough(counts.by_stratum, counts.events, floor)
    _require_both_causes(counts, floor)
    terms, without_terms = _common_terms(study, counts, floor)
    notices += _gene_notices(study, counts)
    if not (sparse or run.model):
        require_few_terms(
            len(terms) + int(np.sum(counts.sites_lacking_gene == 0)), counts.patients, run.limits
        )

    points = everyone(counts.patients, floor, earlier)
    grid = TimeGrid.of(study, counts.fine, floor, points.known(EVENTS))
    notices += _grid_notices(grid, beside_earlier=bool(earlier))
    by_interval = IntervalQuery(selection, counts, grid, OverallCurve.of(grid, points))
    intervals, moments = yield from together(
        total_of(by_interval),
        total_of(MomentQuery(study, selection.described, terms, counts if same_sites else None)),
    )
    census = Census(
        study=study,
        limits=run.limits,
        selection=selection,
        counts=counts,
        grid=grid,
        by_interval=by_interval,
        intervals=intervals,
        level_curves=_level_curves(by_interval, intervals, earlier),
        incidence_cuts=_incidence_cuts(by_interval),
        terms=terms,
        without_terms=without_terms,
        moments=moments,
        notices=notices,
        same_sites=same_sites,
        comparison=comparison,
    )
    census.note_points(run)
    return census


def _select(plan: Plan, run: Run) -> Procedure[tuple[Selection, Comparison, list[str]]]:
    study = plan.study.cohort
    floor = run.floor
    factors = factors_of(plan.study)
    run.at_site(lambda site: site.history.require_listed(run.earlier))
    if factors and (run.earlier or study.method.where):
        eligible = yield from compare_with_earlier(run, Selection(study, {}), before_selection=True)
        if study.method.where and eligible.sizes[Part.READ] < floor:
            raise InputError(f"fewer than {floor} patients meet the condition {study.method.where!r}")
    left_out = run.model.design.left_out if run.model else {}
    selection, notices = yield from select_patients(study, factors, left_out, floor)
    comparison = yield from compare_with_earlier(run, selection, before_selection=False)
    if comparison.sizes[Part.TRAINING] < floor:
        raise InputError(
            f"fewer than {floor} patients are left, once those with a rare level are left out"
            + " and the condition is applied" * bool(study.method.where)
        )
    beside_groups = study.method.where or any(earlier.groups for earlier in run.earlier)
    everyone = [Group(study, study.outcome.max_time)] if beside_groups else []
    if close := (yield from close_to_earlier(run, selection, everyone)):
        raise InputError(f"this run differs {close[0]}")
    enter_in_history(run, selection, comparison)
    return selection, comparison, notices


def _level_curves(
    query: IntervalQuery, counts: IntervalCounts, earlier: list[Point]
) -> dict[int, LevelCurves]:
    study = query.selection.study
    curves = {}
    for at, sizes in query.sizes.items():
        column = list(study.covariates)[at]
        labelled = {levels_of(study)[column][level]: size for level, size in sizes.items()}
        points = CurvePoints(column, labelled, query.counts.patients, query.grid.floor, earlier)
        curves[at] = LevelCurves.of(query.grid, query.curve, counts.groups[at], points)
    return curves


def _incidence_cuts(query: IntervalQuery) -> Ints:
    shown = query.curve.shown
    if not query.counts.has_competing:
        return shown
    counts = {
        series: np.repeat(running_totals(query.counts.first_events(cause))[shown, None], 2, axis=1)
        for cause, series in OF_CAUSE.items()
    }
    first = [*np.flatnonzero(shown == query.grid.horizon).tolist(), len(shown) - 1]
    return np.union1d(shown[query.curve.points.choose(counts, shown[:, None] > 0, first)[:, 0]], 0)


def require_enough(by_stratum: Floats, events: float, floor: int) -> None:
    if by_stratum.max() < floor:
        raise InputError(f"no stratum has {floor} patients; use fewer method.strata")
    if not events:
        raise InputError("no site has an event; check outcome.event_values")
    if is_small(events, floor):
        raise InputError(
            f"all sites together have fewer than {floor} events, and a fit would give those patients away"
        )


def require_few_terms(terms: int, patients: int, limits: Limits) -> None:
    if terms > (most := limits.most_terms(patients)):
        raise InputError(
            f"the model has {terms:,} terms, and {patients:,} patients allow {most:,.0f}: with more, "
            'it would tell who was among them. Use fewer covariates or genes, or method.name = "adfed", '
            "which selects some. Or every site can lower min_patients_per_term in its policy, now "
            f"{limits.min_patients_per_term:g}"
        )


def _require_both_causes(counts: Counts, floor: int) -> None:
    if COMPETING in counts.by_cause:
        require_enough(counts.by_stratum, counts.by_cause[EVENT].table.events.sum(), floor)
        if is_small(counts.by_cause[COMPETING].table.events.sum(), floor):
            raise InputError(
                f"all sites together have fewer than {floor} competing events, and a fit would give those "
                "patients away. So few hardly matter: list their codes under outcome.censored_values"
            )


def _common_terms(study: Study, counts: Counts, floor: int) -> tuple[list[Plain], list[str]]:
    terms: list[Plain] = []
    notices = []
    strata = study.strata
    for position, (column, covariate) in enumerate(study.covariates.items()):
        if position in strata:
            continue
        if not isinstance(covariate, Numeric):
            common = np.flatnonzero(counts.known[position] >= floor).tolist()
            terms += [Indicator(covariate=position, level=code) for code in common[1:]]
            why = ONE_LEVEL if len(common) < 2 else None
        else:
            why = why_unusable(
                counts.known[position][0], counts.not_zero[position], counts.unusual[position], floor
            )
            terms += [] if why else [Number(covariate=position)]
        notices += [f"{column!r} is left out of the model: {why}."] if why else []
    return terms, notices


def _gene_notices(study: Study, counts: Counts) -> list[str]:
    dropped = [study.genes[at] for at in np.flatnonzero(counts.sites_lacking_gene)]
    if not dropped:
        return []
    if len(dropped) == len(study.genes):
        raise InputError(f"no gene is shared by all sites: some site lacks each of {some_of(dropped)}")
    return [f"Left out, since some site lacks them: {some_of(dropped)}. dropped-genes.csv lists them."]


def _grid_notices(grid: TimeGrid, *, beside_earlier: bool) -> list[str]:
    notices = []
    given = set(grid.study.outcome.grid or ())
    if merged := given.difference(grid.edges.tolist()):
        notices.append(
            f"{len(merged)} of the {len(given)} points of outcome.grid are not used, so that each interval "
            f"has no event or at least {grid.floor}"
            + (", beside the curves of earlier runs on these patients too." if beside_earlier else ".")
        )
    elif beside_earlier and grid.horizon not in grid.cuts:
        notices.append(
            f"The curves have no point at the horizon, since it would lie fewer than {grid.floor} events "
            "from another point, or from one of an earlier run on these patients."
        )
    return notices
