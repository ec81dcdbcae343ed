"""Plain counts: by one thing at a time, and then by group on the merged time grid."""

from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.census.floors import FEWEST_PATIENTS, SMALLEST_CELL
from fedsurv.analyses.census.selection import Selection, known_counts
from fedsurv.arrays import Floats
from fedsurv.design.terms import stratum_of
from fedsurv.design.time_grid import TimeGrid, fine_counts, fine_grid_of
from fedsurv.protocol.layout import flatten
from fedsurv.protocol.query import Sum, require, require_counts
from fedsurv.protocol.site import Site
from fedsurv.stats.censoring import failed_and_lost
from fedsurv.stats.life_table import FineCounts, LifeTable
from fedsurv.stats.response import Response
from fedsurv.stats.timegrid import interval_of
from fedsurv.tables.grid import MAX_ROWS
from fedsurv.tables.intake import Tally


@dataclass(frozen=True)
class Counts:
    """Of the training rows, unless the name says otherwise. Covariates are given by position."""

    held_out: float
    with_rare_level: float  # left out, of the training and the held-out rows
    lost_before_horizon: float
    sites_lacking_gene: Floats  # (genes,)
    tally: Tally
    known: dict[int, Floats]  # the patients at each level, or with a known value of a number
    not_zero: Floats  # (covariates,)
    by_stratum: Floats  # (strata,)
    fine: FineCounts

    @property
    def patients(self) -> int:
        return self.fine.table.patients

    @property
    def events(self) -> int:
        return int(self.fine.table.events.sum())


@dataclass(frozen=True)
class CountQuery(Sum[Counts]):
    kind = "query.counts"
    sentence = "counts by level, of missing values, and of events, entries and exits on a fine time grid"

    selection: Selection
    sites: int

    def blank(self) -> Counts:
        study = self.selection.study
        return Counts(
            held_out=0.0,
            with_rare_level=0.0,
            lost_before_horizon=0.0,
            sites_lacking_gene=np.zeros(len(study.genes)),
            tally=Tally.empty(study),
            known={at: known_counts(np.zeros(0), each) for at, each in enumerate(study.covariates.values())},
            not_zero=np.zeros(len(study.covariates)),
            by_stratum=np.zeros(study.stratum_count),
            fine=FineCounts.zeros(fine_grid_of(study.outcome).edges, delayed=bool(study.outcome.entry)),
        )

    def compute(self, site: Site) -> Counts:
        study = self.selection.study
        rows = self.selection.rows(site)
        cohort = rows.training
        covariates = cohort.values[:, : len(study.covariates)]
        return Counts(
            held_out=len(rows.held_out),
            with_rare_level=len(site.frozen) - len(rows),
            lost_before_horizon=failed_and_lost(cohort.response, study.outcome.horizon)[1].sum(),
            sites_lacking_gene=np.isnan(cohort.values[:1, len(study.covariates) :]).sum(
                axis=0, dtype=np.float64
            ),
            tally=rows.tally,
            known={
                at: known_counts(covariates[:, at], each) for at, each in enumerate(study.covariates.values())
            },
            not_zero=np.sum(abs(covariates) > 0, axis=0, dtype=np.float64),
            by_stratum=np.bincount(stratum_of(study, covariates), minlength=study.stratum_count).astype(
                np.float64
            ),
            fine=fine_counts(cohort.response, study.outcome),
        )

    def check(self, total: Counts) -> None:
        require_counts({name: part for name, part in vars(total).items() if name != "fine"})
        require_fine_counts(total.fine)
        patients = total.patients
        require(patients <= self.sites * MAX_ROWS, "each site has one table of patients")
        require(total.sites_lacking_gene <= self.sites, "no more sites lack a gene than there are")
        require(
            np.append(total.not_zero, total.lost_before_horizon) <= patients, "no count is above the patients"
        )
        require(total.by_stratum.sum() == patients, "strata add up")
        required = self.selection.study.required
        for at, known in total.known.items():
            require(known.sum() == patients if at in required else known.sum() <= patients, "levels add up")


def require_fine_counts(counts: FineCounts) -> None:
    table = counts.table
    require_counts(table)
    require(table.at_start >= 0, "nobody leaves before entering")
    require(table.entered.sum() in (0, table.patients), "every patient enters once")
    require(flatten(counts.order) >= 0, "shares are not negative")
    require(max(counts.order.censored_share, counts.order.entered_share) <= 1 + 1e-9, "no share is above one")


@dataclass(frozen=True)
class GroupCounts:
    table: LifeTable
    at_risk: Floats  # (intervals,): at each one's end


@dataclass(frozen=True)
class IntervalCounts:
    at_risk: Floats  # (intervals,): at each one's end
    stratum_events: dict[int, Floats]
    groups: dict[int, dict[int, GroupCounts]]  # by covariate and level


@dataclass(frozen=True)
class IntervalQuery(Sum[IntervalCounts]):
    kind = "query.intervals"
    sentence = (
        "counts of events, entries, exits and patients at risk, by level and stratum, on the merged time grid"
    )

    selection: Selection
    counts: Counts
    grid: TimeGrid

    @property
    def levels(self) -> dict[int, list[int]]:
        """By covariate, those with enough patients for a curve."""
        groupings = self.selection.study.groupings
        common = {at: np.flatnonzero(self.counts.known[at] >= SMALLEST_CELL).tolist() for at in groupings}
        return {at: levels for at, levels in common.items() if len(levels) > 1}

    @property
    def strata(self) -> list[int]:
        """Those with enough patients for a baseline of their own."""
        return [int(stratum) for stratum in np.flatnonzero(self.counts.by_stratum >= FEWEST_PATIENTS)]

    def blank(self) -> IntervalCounts:
        zeros = np.zeros(len(self.grid.cuts) - 1)
        group = GroupCounts(LifeTable.zeros(len(zeros), delayed=self._delayed), zeros)
        groups = {at: dict.fromkeys(levels, group) for at, levels in self.levels.items()}
        return IntervalCounts(zeros, dict.fromkeys(self.strata, zeros), groups)

    def compute(self, site: Site) -> IntervalCounts:
        rows = self.selection.rows(site)
        cohort = rows.training
        edges = self.grid.edges

        def at_risk(response: Response) -> Floats:
            # The first interval may be the instant of time zero, which is just after entries at zero.
            times = np.where((self.grid.cuts[1:] == 1) & (not self._delayed), 0, edges[1:])
            return response.at_risk(np.ones(len(response)), times)

        events = np.zeros((len(self.counts.by_stratum), len(edges) - 1))
        stratum = stratum_of(self.selection.study, cohort.values)[cohort.event]
        np.add.at(events, (stratum, interval_of(cohort.time[cohort.event], edges)), 1)
        groups = {}
        for at, levels in self.levels.items():
            response, codes = rows.by_time(at)
            members = {level: response[codes == level] for level in levels}
            groups[at] = {
                level: GroupCounts(LifeTable.of(own, edges, delayed=self._delayed), at_risk(own))
                for level, own in members.items()
            }
        return IntervalCounts(
            at_risk(cohort.response), {number: events[number] for number in self.strata}, groups
        )

    def check(self, total: IntervalCounts) -> None:
        require_counts(total)

    @property
    def _delayed(self) -> bool:
        return bool(self.selection.study.outcome.entry)
