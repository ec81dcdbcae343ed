"""Cumulative incidence under competing risks, of all patients and by the levels of a covariate."""

from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.census import Census
from fedsurv.analyses.census.points import OF_CAUSE
from fedsurv.arrays import Floats
from fedsurv.privacy.small_numbers import Shown
from fedsurv.protocol.analysis import Procedure, total_of
from fedsurv.protocol.query import Sum, require_counts, require_positive_semidefinite
from fedsurv.protocol.site import Site
from fedsurv.stats.incidence import IncidenceCurve, aalen_johansen
from fedsurv.stats.log_rank import LogRankSums
from fedsurv.stats.response import COMPETING, EVENT
from fedsurv.stats.timegrid import running_totals, sum_by_interval
from fedsurv.stats.wald import ChiSquare

ByCause = dict[int, IncidenceCurve]


@dataclass(frozen=True)
class Incidence:
    events: dict[int, Shown]  # by cause
    overall: ByCause
    by_level: dict[int, dict[int, ByCause]]  # by covariate and level
    tests: dict[int, ChiSquare]  # by covariate, of the event of interest


@dataclass(frozen=True)
class IncidenceSums:
    events: Floats  # (levels, intervals): those of interest
    test: LogRankSums


@dataclass(frozen=True)
class IncidenceQuery(Sum[dict[int, IncidenceSums]]):
    kind = "query.incidence"
    sentence = "by level, counts of the event of interest on the merged time grid, and sums for Gray's test"

    census: Census

    def blank(self) -> dict[int, IncidenceSums]:
        intervals = len(self.census.grid.cuts) - 1
        return {
            at: IncidenceSums(np.zeros((len(levels), intervals)), LogRankSums.zeros(len(levels)))
            for at, levels in self.census.by_interval.sizes.items()
        }

    def compute(self, site: Site) -> dict[int, IncidenceSums]:
        census = self.census
        cohort = census.selection.rows(site).by_patient().training
        sums = self.blank()
        for at, sizes in census.by_interval.sizes.items():
            levels = list(sizes)
            group = census.by_interval.group_of(at, cohort.values[:, at])
            events = [
                sum_by_interval(cohort.time, cohort.event & (group == level), census.grid.edges)
                for level in levels
            ]
            known = np.isin(group, levels)
            test = sums[at].test
            if not census.study.outcome.entry:
                test = LogRankSums.of_incidence(
                    cohort.response[known], np.searchsorted(levels, group[known]), len(levels)
                )
            sums[at] = IncidenceSums(np.array(events), test)
        return sums

    def check(self, total: dict[int, IncidenceSums]) -> None:
        for sums in total.values():
            require_counts(sums.events)
            require_positive_semidefinite(sums.test.variance, 1e-6, "a variance")


def incidence_curves(census: Census) -> Procedure[Incidence | None]:
    counts = census.counts
    if not counts.has_competing:
        return None
    cuts = census.incidence_cuts
    overall = {
        cause: aalen_johansen(census.curve.estimate, counts.first_events(cause), cuts) for cause in OF_CAUSE
    }
    events = {}
    for cause, series in OF_CAUSE.items():
        total = counts.first_events(cause).sum()
        exact = census.grid.cuts[-1] in cuts
        events[cause] = (
            Shown.of(total, census.floor)
            if exact
            else Shown.near(total, census.curve.points.known(series), census.floor)
        )
    # A site that has dropped out since the counts would have no part in the total.
    totals = (
        (yield from total_of(IncidenceQuery(census)))
        if census.by_interval.sizes and census.same_sites
        else {}
    )
    return Incidence(
        events,
        overall,
        {at: _by_level(census, at, sums.events) for at, sums in totals.items()},
        {at: ChiSquare.quadratic(sums.test.excess, sums.test.variance) for at, sums in totals.items()},
    )


def _by_level(census: Census, covariate: int, incident: Floats) -> dict[int, ByCause]:
    """Each at those points of the level's curve at which both causes keep the floor."""
    grid = census.grid
    cuts = census.incidence_cuts
    planned = census.level_curves[covariate]
    tables = census.intervals.groups[covariate]
    events = np.array([table.events for table in tables.values()])
    by_cause = {EVENT: incident, COMPETING: events - incident}
    counts = {
        OF_CAUSE[cause]: np.column_stack(
            [
                running_totals(census.counts.first_events(cause))[cuts],
                running_totals(own).T[np.searchsorted(grid.cuts, cuts)],
            ]
        )
        for cause, own in by_cause.items()
    }
    candidates = np.column_stack(
        [
            np.isin(cuts, planned.estimates[level].cuts[1:] if level in planned.estimates else [])
            for level in tables
        ]
    )
    ends = sorted({int(own.nonzero()[0].max(initial=0)) for own in candidates.T}, reverse=True)
    chosen = planned.points.choose(
        counts, candidates, [*np.flatnonzero(cuts == grid.horizon).tolist(), *ends]
    )
    curves = {}
    for column, level in enumerate(tables):
        if chosen[:, column].any():
            guess = planned.estimates[level].guess
            own = np.append(0, cuts[chosen[:, column]])
            share = np.repeat(incident[column] / np.maximum(events[column], 1), np.diff(grid.cuts))
            shares = {EVENT: share, COMPETING: 1 - share}
            curves[level] = {
                cause: aalen_johansen(guess, guess.table.events * each, own) for cause, each in shares.items()
            }
    return curves
