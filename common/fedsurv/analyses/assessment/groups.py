"""Survival of all patients, and by the levels of a covariate."""

import math
from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.census import Census
from fedsurv.analyses.census.points import CENSORED, ENTERED, EVENTS, CurvePoints
from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.privacy.small_numbers import is_small, rounded, rounded_to
from fedsurv.protocol.analysis import Procedure, total_of
from fedsurv.protocol.query import Sum, require, require_counts, require_positive_semidefinite
from fedsurv.protocol.site import Site
from fedsurv.stats.life_table import TIED_SHARE, LifeTable, ProductLimit, SurvivalCurve
from fedsurv.stats.log_rank import LogRankSums
from fedsurv.stats.timegrid import interval_of, running_totals
from fedsurv.stats.wald import ChiSquare
from fedsurv.study import Outcome

MOST_TICKS = 9


@dataclass(frozen=True)
class GroupCurve:
    """The numbers at risk are at each of its times."""

    curve: SurvivalCurve
    at_risk: Floats  # NaN where it would give a small count away
    about_at_risk: Floats
    under_ticks: Floats  # about the number at risk at each of ``axis_ticks``


@dataclass(frozen=True)
class Groups:
    curves: dict[int, GroupCurve]  # by level, for those with enough patients
    log_rank: ChiSquare


@dataclass(frozen=True)
class GroupSums:
    log_rank: LogRankSums
    steps: dict[int, Floats]  # by level
    before: dict[int, LifeTable]


@dataclass(frozen=True)
class GroupQuery(Sum[dict[int, GroupSums]]):
    kind = "query.groups"
    sentence = (
        "by level, observed minus expected events with their variance, rounded steps of its curve, and "
        "the patients at risk"
    )

    census: Census
    cuts: Ints  # where the number at risk among all patients is given

    def blank(self) -> dict[int, GroupSums]:
        delayed = bool(self.census.study.outcome.entry)
        return {
            at: GroupSums(
                LogRankSums.zeros(len(levels)),
                {
                    level: np.zeros((2, len(estimate.cuts) - 1))
                    for level, estimate in self.census.level_curves[at].estimates.items()
                },
                dict.fromkeys(levels, LifeTable.zeros(len(self.cuts), delayed=delayed)),
            )
            for at, levels in self.census.intervals.groups.items()
        }

    def compute(self, site: Site) -> dict[int, GroupSums]:
        counted = self.census.by_interval
        sums = {}
        for at, groups in self.census.intervals.groups.items():
            levels = list(groups)
            response, codes = self.census.rows(site).by_time(at)
            group = counted.group_of(at, codes)
            known = np.isin(group, levels) & ~np.isnan(codes)
            members = counted.members(site, at)
            estimates = self.census.level_curves[at].estimates
            sums[at] = GroupSums(
                LogRankSums.of(response[known], np.searchsorted(levels, group[known]), len(levels)),
                {level: estimate.step_sums(members[level]) for level, estimate in estimates.items()},
                {level: counted.before(own, self.cuts) for level, own in members.items()},
            )
        return sums

    def check(self, total: dict[int, GroupSums]) -> None:
        for sums in total.values():
            require(abs(sums.log_rank.excess.sum()) < 1e-3, "as many events are expected as are observed")
            require_positive_semidefinite(sums.log_rank.variance, 1e-6, "a variance")
            require_counts(sums.steps)
            require_counts(sums.before)


def survival_curves(census: Census) -> Procedure[tuple[GroupCurve, dict[int, Groups]]]:
    """Of all patients, and by covariate."""
    overall = census.curve
    patients = census.counts.patients
    everyone = {name: np.column_stack([own, own]) for name, own in _series(census.intervals.before).items()}
    [at_risk] = _at_risk(census, overall.points, everyone, [patients], (overall.shown > 0)[:, None]).T
    given = ~np.isnan(at_risk)
    cuts = _telling(census, overall.estimate, overall.shown)
    curve = _finished(census, overall.estimate, overall.estimate.curve(cuts), cuts, overall.shown, at_risk)
    if not census.intervals.groups:
        return curve, {}

    query = GroupQuery(census, overall.shown[given])
    totals = yield from total_of(query)
    before = {name: own[given, 0] for name, own in everyone.items()}
    return curve, {at: _groups(query, at, sums, before) for at, sums in totals.items()}


def _groups(query: GroupQuery, covariate: int, sums: GroupSums, everyone: dict[str, Floats]) -> Groups:
    census = query.census
    planned = census.level_curves[covariate]
    sizes = census.by_interval.sizes[covariate]
    before = {
        name: np.column_stack([total, *(getattr(own, name) for own in sums.before.values())])
        for name, total in everyone.items()
    }
    candidates = np.zeros((len(query.cuts), len(sizes)), dtype=bool)
    for column, level in enumerate(sizes):
        # A site that has dropped out since the counts has no part in this total.
        if level in planned.estimates and census.same_sites:
            candidates[:, column] = np.isin(query.cuts, planned.estimates[level].cuts)
    at_risk = _at_risk(census, planned.points, before, list(sizes.values()), candidates)

    curves = {}
    for level, estimate in planned.estimates.items():
        cuts = _telling(census, estimate.guess, estimate.cuts)
        curve = estimate.curve(sums.steps[level] if census.same_sites else estimate.guessed_sums, cuts)
        own = at_risk[:, list(sizes).index(level)]
        curves[level] = _finished(census, estimate.guess, curve, cuts, query.cuts, own)
    return Groups(curves, ChiSquare.quadratic(sums.log_rank.excess, sums.log_rank.variance))


def _series(table: LifeTable) -> dict[str, Floats]:
    return {name: counts for name, counts in vars(table).items() if len(counts)}


def _at_risk(
    census: Census, points: CurvePoints, before: dict[str, Floats], sizes: list[float], candidates: Bools
) -> Floats:
    """(places, levels), with NaN where it is not given."""
    if not candidates.any():
        return np.full(candidates.shape, np.nan)
    at_risk = (
        before.get(ENTERED, np.array([census.counts.patients, *sizes])) - before[EVENTS] - before[CENSORED]
    )
    own = at_risk[:, 1:]
    candidates = candidates & ~is_small(np.array([own, at_risk[:, :1] - own]), census.floor).any(axis=0)
    return np.where(points.choose(before, candidates), own, np.nan)


def _telling(census: Census, estimate: ProductLimit, cuts: Ints) -> Ints:
    """Unless the study gives a grid, a time that ends no event's interval says nothing new."""
    events = np.diff(running_totals(estimate.table.events)[cuts], prepend=0)
    kept = (events > 0) | np.isin(cuts, [0, census.grid.horizon, cuts[-1]]) | bool(census.study.outcome.grid)
    kept[np.argmax(events > 0) - 1] = True  # where the curve begins to fall
    if 1 in cuts:  # the instant of time zero stands for it
        kept[:2] = False, True
    return np.asarray(cuts[kept])


def _followed(census: Census, table: LifeTable, cuts: Ints) -> Floats:
    """About the number at risk. A cell's exits or entries lie at its very end if most of everyone's do."""
    everyone = census.grid.overall.table
    before = census.intervals.before
    places = np.searchsorted(census.curve.shown, cuts)
    cells = np.maximum(cuts - 1, 0)

    def tied(counts: Floats, earlier: Floats) -> Bools:
        return np.asarray(2 * (running_totals(counts)[cuts] - earlier[places]) > counts[cells])

    exits = (table.events + table.censored)[cells]
    followed = table.at_start[cells] - exits * ~tied(
        everyone.events + everyone.censored, before.events + before.censored
    )
    if len(table.entered):
        followed += table.entered[cells] * ~tied(everyone.entered, before.entered)
    return np.asarray(followed)


def _finished(
    census: Census, estimate: ProductLimit, curve: SurvivalCurve, cuts: Ints, counted: Ints, exact: Floats
) -> GroupCurve:
    """``exact`` has the numbers at risk at the cuts ``counted``."""
    table = estimate.table
    known = dict(zip(counted.tolist(), exact, strict=True))
    if not len(table.entered):
        known[0] = known[1] = table.patients
    elif not census.grid.overall.table.entered[0]:
        known[0] = 0
    # Events at time zero that are too few for a point of their own leave the value there unknown.
    if not cuts[0] and census.grid.overall.table.events[0]:
        curve.survival[0] = curve.lower[0] = curve.upper[0] = np.nan
    at_risk = np.array([known.get(cut, np.nan) for cut in cuts.tolist()], dtype=np.float64)
    followed = _followed(census, table, cuts)
    about = np.where(followed > 1e-6, np.maximum(rounded(followed, census.floor), census.floor), 0)
    about = np.where(np.isnan(at_risk), about, at_risk)
    if not len(table.entered):
        about = never_rising(about, at_risk)
    return GroupCurve(curve, at_risk, about, _under_ticks(census, estimate))


def never_rising(about: Floats, exact: Floats) -> Floats:
    """Rounded numbers at risk, kept in order with each other and with the ``exact`` ones that are not NaN."""
    return np.asarray(np.minimum.accumulate(np.fmax(about, np.fmax.accumulate(exact[::-1])[::-1])))


def axis_ticks(outcome: Outcome) -> Floats:
    """Round times, in whole years where those are of several months."""
    year = 12 if outcome.unit == "months" and outcome.max_time > 36 else 1
    least = outcome.max_time / year / MOST_TICKS
    step = year * rounded_to(least / 2, least, math.ceil)
    return np.asarray(np.round(step * np.arange(outcome.max_time / step + 1e-9), 12), dtype=np.float64)


def _under_ticks(census: Census, estimate: ProductLimit) -> Floats:
    table = estimate.table
    cell = interval_of(axis_ticks(census.study.outcome), estimate.edges)
    earlier = (table.entering - table.events - table.censored)[cell] * (
        estimate.order.censored_share < TIED_SHARE
    )
    followed = table.at_start[cell] + earlier
    followed[0] = table.at_start[1] if len(table.entered) else table.patients
    return np.where(followed > 1e-6, np.maximum(rounded(followed, census.floor), census.floor), 0)
