"""Survival by the levels of a covariate."""

from dataclasses import dataclass, replace

import numpy as np

from fedsurv.analyses.census import Census
from fedsurv.analyses.census.floors import FEWEST_PATIENTS
from fedsurv.arrays import Floats, Ints
from fedsurv.protocol.analysis import Procedure, total_of
from fedsurv.protocol.query import Sum, require, require_counts, require_positive_semidefinite
from fedsurv.protocol.site import Site
from fedsurv.stats.cox_tests import ChiSquare
from fedsurv.stats.group_curve import GroupEstimate
from fedsurv.stats.group_cuts import group_cuts
from fedsurv.stats.life_table import ProductLimit, SurvivalCurve
from fedsurv.stats.log_rank import LogRankSums


@dataclass(frozen=True)
class GroupCurve:
    curve: SurvivalCurve
    at_risk: Floats  # at each of its times


@dataclass(frozen=True)
class Groups:
    curves: dict[int, GroupCurve]  # by level, for those with enough patients
    log_rank: ChiSquare


@dataclass(frozen=True)
class GroupSums:
    log_rank: LogRankSums
    steps: dict[int, Floats]  # by level


@dataclass(frozen=True)
class GroupQuery(Sum[dict[int, GroupSums]]):
    kind = "query.groups"
    sentence = "by level, observed minus expected events with their variance, and rounded steps of its curve"

    census: Census
    estimates: dict[int, dict[int, GroupEstimate]]  # by covariate and level

    def blank(self) -> dict[int, GroupSums]:
        return {
            at: GroupSums(
                LogRankSums.zeros(len(groups)),
                {
                    level: np.zeros((2, len(estimate.cuts) - 1))
                    for level, estimate in self.estimates[at].items()
                },
            )
            for at, groups in self.census.intervals.groups.items()
        }

    def compute(self, site: Site) -> dict[int, GroupSums]:
        sums = {}
        for at, groups in self.census.intervals.groups.items():
            levels = list(groups)
            response, codes = self.census.rows(site).by_time(at)
            members = np.isin(codes, levels)
            sums[at] = GroupSums(
                LogRankSums.of(response[members], np.searchsorted(levels, codes[members]), len(levels)),
                {
                    level: each.step_sums(response[codes == level])
                    for level, each in self.estimates[at].items()
                },
            )
        return sums

    def check(self, total: dict[int, GroupSums]) -> None:
        for sums in total.values():
            require(abs(sums.log_rank.excess.sum()) < 1e-3, "as many events are expected as are observed")
            require_positive_semidefinite(sums.log_rank.variance, 1e-6, "a variance")
            require_counts(sums.steps)


def compare_groups(census: Census) -> Procedure[dict[int, Groups]]:
    if not census.intervals.groups:
        return {}
    estimates = {at: _estimates(census, at) for at in census.intervals.groups}
    sums = yield from total_of(GroupQuery(census, estimates))
    groups = {}
    for at, own in sums.items():
        curves = {}
        for level, estimate in estimates[at].items():
            cuts = _telling(census, estimate.guess, estimate.cuts)
            at_risk = _at_risk(census, estimate.guess, cuts, census.intervals.groups[at][level].at_risk)
            # A site that has dropped out since the counts has no steps in the total.
            steps = own.steps[level] if census.same_sites else estimate.guessed_sums
            curves[level] = GroupCurve(_from_zero(census, estimate.curve(steps, cuts), cuts), at_risk)
        groups[at] = Groups(curves, ChiSquare.quadratic(own.log_rank.excess, own.log_rank.variance))
    return groups


def overall_curve(census: Census) -> GroupCurve:
    overall = census.grid.overall
    cuts = _telling(census, overall, census.grid.shown)
    return GroupCurve(
        _from_zero(census, overall.curve(cuts), cuts),
        _at_risk(census, overall, cuts, census.intervals.at_risk),
    )


def _estimates(census: Census, covariate: int) -> dict[int, GroupEstimate]:
    grid = census.grid
    tables = {level: counts.table for level, counts in census.intervals.groups[covariate].items()}
    whole = {level: GroupEstimate.of(grid.overall, table, grid.cuts) for level, table in tables.items()}
    places = group_cuts(
        _before(grid.overall.table.events)[grid.shown],
        {
            level: _before(table.events)[np.searchsorted(grid.cuts, grid.shown)]
            for level, table in tables.items()
        },
        {level: _end_among(grid.shown, estimate) for level, estimate in whole.items()},
        int(np.searchsorted(grid.shown, grid.horizon)),
        FEWEST_PATIENTS,
    )
    return {
        level: replace(whole[level], cuts=grid.shown[own]) for level, own in places.items() if len(own) > 1
    }


def _end_among(shown: Ints, estimate: GroupEstimate) -> int:
    """A curve that is settled up to its last patient can run on to the next point."""
    if estimate.guess.table.events[estimate.cuts[-1] :].any():
        return int(np.searchsorted(shown, estimate.cuts[-1], "right")) - 1
    return int(np.searchsorted(shown, estimate.cuts[-1]))


def _before(events: Floats) -> Floats:
    return np.append(0.0, np.cumsum(events))


def _telling(census: Census, estimate: ProductLimit, cuts: Ints) -> Ints:
    """Unless the study gives a grid, a time that ends no event's interval says nothing new."""
    events = np.diff(_before(estimate.table.events)[cuts], prepend=0)
    kept = (events > 0) | np.isin(cuts, [0, census.grid.horizon, cuts[-1]]) | bool(census.study.outcome.grid)
    kept[np.argmax(events > 0) - 1] = True  # where the curve begins to fall
    if cuts[1] == 1:  # the instant of time zero stands for it
        kept[:2] = False, True
    return np.asarray(cuts[kept])


def _from_zero(census: Census, curve: SurvivalCurve, cuts: Ints) -> SurvivalCurve:
    """Events at time zero that are too few for a point of their own leave the value there unknown."""
    if not cuts[0] and census.grid.overall.table.events[0]:
        curve.survival[0] = curve.lower[0] = curve.upper[0] = np.nan
    return curve


def _at_risk(census: Census, estimate: ProductLimit, cuts: Ints, at_ends: Floats) -> Floats:
    at_zero = estimate.table.at_start[0] + estimate.table.entering[0]
    return np.asarray(np.append(at_zero, at_ends)[np.searchsorted(census.grid.cuts, cuts)])
