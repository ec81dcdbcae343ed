"""The first steps of every run but an upload: who is analysed, plain counts, then sums of the covariates.

Earlier runs are compared first. The counts decide which levels, terms and intervals hold enough patients
for any other sum to be asked for.
"""

from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.census.counts import CountQuery, Counts, whole_values
from fedsurv.analyses.census.curves import LevelCurves, OverallCurve, everyone
from fedsurv.analyses.census.differences import (
    Comparison,
    DifferenceQuery,
    compare_with_earlier,
    enter_in_history,
)
from fedsurv.analyses.census.intervals import IntervalCounts, IntervalQuery
from fedsurv.analyses.census.moments import MomentQuery
from fedsurv.analyses.census.points import EVENTS, CurvePoints, PointQuery, earlier_points, labels_of
from fedsurv.analyses.census.selection import MOST_PASSES, LevelQuery, Selection, has_levels, select_patients
from fedsurv.arrays import Floats
from fedsurv.design.design import Design
from fedsurv.design.moments import Moments
from fedsurv.design.terms import Indicator, Number, Term
from fedsurv.design.time_grid import TimeGrid
from fedsurv.errors import InputError, some_of
from fedsurv.privacy.small_numbers import Limits, is_small
from fedsurv.protocol.analysis import Procedure, Quotas, Run, together, total_of
from fedsurv.protocol.history import Part, Point
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.query import require, require_counts
from fedsurv.protocol.site import Rows, Site
from fedsurv.study import Numeric, Study
from fedsurv.study.models import MODELS


@dataclass(frozen=True)
class Census:
    study: Study
    limits: Limits
    selection: Selection
    counts: Counts
    grid: TimeGrid
    by_interval: IntervalQuery
    intervals: IntervalCounts
    level_curves: dict[int, LevelCurves]  # by covariate
    moments: Moments
    design: Design  # as it is fitted
    stored_design: Design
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
        return self.selection.rows(site)

    def require_patients(self, patients: float) -> None:
        require_counts(patients)
        require(
            patients == self.counts.patients if self.same_sites else patients > 0, "its patients were counted"
        )

    def note_points(self, run: Run) -> None:
        curves = [self.curve.points, *(own.points for own in self.level_curves.values())]
        run.at_site(lambda site: site.history.note_points([point for own in curves for point in own.added]))


def census_quotas(study: Study) -> Quotas:
    quotas: Quotas = (
        {DifferenceQuery: 2, LevelQuery: MOST_PASSES} if has_levels(study) else {DifferenceQuery: 1}
    )
    return quotas | {CountQuery: 1, PointQuery: 1, IntervalQuery: 1, MomentQuery: 1}


def take_census(plan: Plan, run: Run, *, keeps_its_sites: bool, sparse: bool) -> Procedure[Census]:
    """A ``sparse`` fit limits its own terms."""
    study = plan.study
    floor = run.floor
    sites = len(run.sites)
    same_sites = keeps_its_sites or plan.fewest_sites(sites) == sites
    run.at_site(lambda site: site.history.require_listed(run.earlier))
    if run.earlier and has_levels(study):
        yield from compare_with_earlier(run, Selection(study, {}), before_selection=True)
    selection, notices = yield from select_patients(
        study, run.model.design.left_out if run.model else {}, floor
    )
    comparison = yield from compare_with_earlier(run, selection, before_selection=False)
    if comparison.sizes[Part.TRAINING] < floor:
        raise InputError(f"fewer than {floor} patients are left, once those with a rare level are left out")
    enter_in_history(run, selection, comparison)

    counts, earlier = yield from together(
        total_of(CountQuery(selection, sites, floor)), earlier_points(study, comparison.same_follow_up)
    )
    if counts.with_rare_level and not notices:
        notices.append("Some patients have a level that the model has no estimate for, and are not scored.")
    _require_enough(study, counts, floor)
    terms, without_terms = _common_terms(study, counts, floor)
    if not (terms or study.genes):
        raise InputError(" ".join(["no covariate is left.", *without_terms]))
    notices += without_terms + _gene_notices(study, counts)
    if not (sparse or run.model):
        _require_few_terms(len(terms) + int(np.sum(counts.sites_lacking_gene == 0)), counts, run.limits)

    points = everyone(counts.patients, floor, earlier)
    grid = TimeGrid.of(study, counts.fine, floor, points.known(EVENTS))
    notices += _horizon_notices(grid, counts) + _grid_notices(grid, counts, beside_earlier=bool(earlier))
    by_interval = IntervalQuery(selection, counts, grid, OverallCurve.of(grid, points))
    intervals, moments = yield from together(
        total_of(by_interval), total_of(MomentQuery(selection, terms, counts if same_sites else None))
    )
    design = Design.of(
        terms, moments, study.covariates, counts.sites_lacking_gene == 0, left_out=selection.left_out
    )
    stored = design.rounded(floor / np.maximum(moments.observed, 1) * _one_patient(study, design))
    census = Census(
        study=study,
        limits=run.limits,
        selection=selection,
        counts=counts,
        grid=grid,
        by_interval=by_interval,
        intervals=intervals,
        level_curves=_level_curves(by_interval, intervals, earlier),
        moments=moments,
        # A network's weights cannot be put on other scales afterwards without showing the first ones.
        design=design if MODELS[study.method.model].linear else stored,
        stored_design=stored,
        notices=notices,
        same_sites=same_sites,
        comparison=comparison,
    )
    census.note_points(run)
    return census


def _level_curves(
    query: IntervalQuery, counts: IntervalCounts, earlier: list[Point]
) -> dict[int, LevelCurves]:
    study = query.selection.study
    curves = {}
    for at, sizes in query.sizes.items():
        column = list(study.covariates)[at]
        labelled = {labels_of(study)[column][level]: size for level, size in sizes.items()}
        points = CurvePoints(column, labelled, query.counts.patients, query.grid.floor, earlier)
        curves[at] = LevelCurves.of(query.grid, query.curve, counts.groups[at], points)
    return curves


def _one_patient(study: Study, design: Design) -> Floats:
    """How much one patient adds to each term's sum."""
    counts = [len(whole_values(term.bounds(study.covariates))) > 1 for term in design.terms]
    return np.maximum(design.scale, counts)


def _require_enough(study: Study, counts: Counts, floor: int) -> None:
    if counts.by_stratum.max() < floor:
        raise InputError(f"no stratum has {floor} patients; use fewer method.strata")
    if not counts.events:
        raise InputError("no site has an event; check outcome.event_values")
    if is_small(counts.events, floor):
        raise InputError(
            f"all sites together have fewer than {floor} events, and a fit would give those patients away"
        )


def _require_few_terms(terms: int, counts: Counts, limits: Limits) -> None:
    if terms > (most := limits.most_terms(counts.patients)):
        raise InputError(
            f"the model has {terms:,} terms, and {counts.patients:,} patients allow {most:,.0f}: with more, "
            'it would tell who was among them. Use fewer covariates or genes, or method.name = "adfed", '
            "which selects some. Or every site can lower min_patients_per_term in its policy, now "
            f"{limits.min_patients_per_term:g}"
        )


def _common_terms(study: Study, counts: Counts, floor: int) -> tuple[list[Term], list[str]]:
    terms: list[Term] = []
    notices = []
    strata = study.strata
    for position, (column, covariate) in enumerate(study.covariates.items()):
        if position in strata:
            continue
        if not isinstance(covariate, Numeric):
            common = np.flatnonzero(counts.known[position] >= floor).tolist()
            terms += [Indicator(covariate=position, level=code) for code in common[1:]]
            if len(common) < 2:
                notices.append(f"{column!r} is left out of the model: all who are analysed have one level.")
            continue
        reasons = {
            "is known": counts.known[position][0] < floor,
            "differs from zero": counts.not_zero[position] < floor,
            "differs from its usual value": is_small(counts.unusual[position], floor),
        }
        if why := next((reason for reason, holds in reasons.items() if holds), None):
            notices.append(f"{column!r} is left out of the model: it {why} for fewer than {floor} patients.")
        else:
            terms.append(Number(covariate=position))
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
    cases = counts.fine.table.events[: grid.horizon].sum()
    controls = counts.patients - counts.lost_before_horizon - cases
    if not controls:
        raise InputError("no patient is followed to outcome.horizon, so a logistic model cannot be fitted")
    if is_small(np.array([cases, controls]), grid.floor).any():
        few = "have an event by" if cases < controls else "are followed to"
        raise InputError(
            f"fewer than {grid.floor} patients {few} outcome.horizon, "
            "and a logistic model would give them away. Choose another horizon"
        )
    if not counts.lost_before_horizon:
        return []
    return [
        "Some training patients were censored before the horizon. "
        "They do not count as events; the others are weighted for them."
    ]


def _grid_notices(grid: TimeGrid, counts: Counts, *, beside_earlier: bool) -> list[str]:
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
    if is_small(counts.by_stratum, grid.floor).any():
        notices.append(
            f"Strata with fewer than {grid.floor} patients predict with the others' mean baseline."
        )
    return notices
