"""Counts by level and stratum, between cuts at which all patients' counts keep the floor."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedsurv.analyses.census.counts import Counts
from fedsurv.analyses.census.curves import OverallCurve
from fedsurv.analyses.census.selection import Selection
from fedsurv.arrays import Floats, Ints
from fedsurv.design.terms import stratum_of
from fedsurv.design.time_grid import TimeGrid
from fedsurv.protocol.query import Sum, require_counts
from fedsurv.protocol.site import Site
from fedsurv.stats.life_table import LifeTable
from fedsurv.stats.response import Response
from fedsurv.stats.timegrid import interval_of


@dataclass(frozen=True)
class IntervalCounts:
    before: LifeTable  # up to just before each point of the overall curve
    stratum_events: dict[int, Floats]
    groups: dict[int, dict[int, LifeTable]]  # by covariate and level


@dataclass(frozen=True)
class IntervalQuery(Sum[IntervalCounts]):
    kind = "query.intervals"
    sentence = "counts of events, entries and exits, by level and stratum, on the merged time grid"

    selection: Selection
    counts: Counts
    grid: TimeGrid
    curve: OverallCurve

    @cached_property
    def sizes(self) -> dict[int, dict[int, float]]:
        """By covariate and level, the patients of each group that may get a curve."""
        sizes = {}
        for at in self.selection.study.groupings:
            cells = self.counts.cells(at)
            known = np.bincount(self.counts.group_of_cell(at, self.grid.floor), cells, len(cells))[
                :-1
            ].tolist()
            sizes[at] = {level: size for level, size in enumerate(known) if size >= self.grid.floor}
        return {at: own for at, own in sizes.items() if len(own) > 1}

    @property
    def strata(self) -> list[int]:
        """Those with enough patients for a baseline of their own."""
        return [int(stratum) for stratum in np.flatnonzero(self.counts.by_stratum >= self.grid.floor)]

    def blank(self) -> IntervalCounts:
        nobody = Response.of(np.zeros(0), np.zeros(0, dtype=bool))
        return IntervalCounts(
            self.before(nobody, self.curve.shown),
            dict.fromkeys(self.strata, np.zeros(len(self.grid.cuts) - 1)),
            {at: dict.fromkeys(levels, self._table(nobody)) for at, levels in self.sizes.items()},
        )

    def compute(self, site: Site) -> IntervalCounts:
        cohort = self.selection.described(site).training
        events = np.zeros((len(self.counts.by_stratum), len(self.grid.cuts) - 1))
        stratum = stratum_of(self.selection.study, cohort.values)[cohort.event]
        np.add.at(events, (stratum, interval_of(cohort.time[cohort.event], self.grid.edges)), 1)
        return IntervalCounts(
            self.before(cohort.response, self.curve.shown),
            {number: events[number] for number in self.strata},
            {
                at: {level: self._table(own) for level, own in self.members(site, at).items()}
                for at in self.sizes
            },
        )

    def check(self, total: IntervalCounts) -> None:
        require_counts(total)

    def members(self, site: Site, covariate: int) -> dict[int, Response]:
        """By level."""
        response, codes = self.selection.described(site).by_time(covariate)
        group = self.group_of(covariate, codes)
        return {level: response[group == level] for level in self.sizes[covariate]}

    def group_of(self, covariate: int, codes: Floats) -> Ints:
        groups = self.counts.group_of_cell(covariate, self.grid.floor)
        return np.asarray(groups[np.nan_to_num(codes, nan=-1).astype(np.int64)])

    def before(self, response: Response, cuts: Ints) -> LifeTable:
        # The first cell is the instant of time zero, which is just after entries at zero.
        times = np.where((cuts == 1) & (not self._delayed), 0, self.grid.overall.edges[cuts])
        return LifeTable.before(response, times, delayed=self._delayed)

    def _table(self, response: Response) -> LifeTable:
        """Each series has its own intervals."""
        fine = LifeTable.of(response, self.grid.overall.edges, delayed=self._delayed)
        counted = self.curve.counted.items()
        return replace(
            fine, **{name: np.add.reduceat(getattr(fine, name), cuts[:-1]) for name, cuts in counted}
        )

    @property
    def _delayed(self) -> bool:
        return bool(self.selection.study.outcome.entry)
