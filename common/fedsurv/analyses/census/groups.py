"""Groups within a run's patients that sums are taken over, and their comparison with earlier runs'."""

from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.census.selection import Selection
from fedsurv.arrays import Bools, Floats
from fedsurv.design.terms import Term
from fedsurv.privacy.small_numbers import is_small
from fedsurv.protocol.analysis import Procedure, Run, total_of
from fedsurv.protocol.history import Key, Part
from fedsurv.protocol.query import Sum, require_counts
from fedsurv.protocol.site import Site
from fedsurv.stats.response import EVENT
from fedsurv.study import Study


@dataclass(frozen=True)
class Group:
    """The training patients of an analysis, or those of them in a band or an arm, followed until ``end``."""

    study: Study
    end: float
    band: Term | None = None

    def members(self, selection: Selection, site: Site) -> Bools:
        """Among the selected training patients."""
        rows = selection.rows(site)
        at_entry = rows.by_patient().training
        chosen = at_entry.response.entered < self.study.outcome.max_time
        if condition := self.study.condition:
            chosen &= condition.holds(at_entry.values)
        if self.band:
            chosen &= rows.training.any_row(self.band.column(rows.training.values) == 1)
        return chosen

    def with_event(self, selection: Selection, site: Site, cause: int = EVENT) -> Bools:
        cohort = selection.rows(site).training
        ended = cohort.any_row((cohort.response.cause == cause) & (cohort.time <= self.end))
        return self.members(selection, site) & ended


def among_frozen(selection: Selection, site: Site, groups: list[Group], *, events: bool) -> Bools:
    """(groups, frozen patients), as the history keeps them."""
    training = selection.parts(site)[Part.TRAINING]
    chosen = np.zeros((len(groups), len(training)), dtype=bool)
    for row, group in zip(chosen, groups, strict=True):
        row[training] = (group.with_event if events else group.members)(selection, site)
    return chosen


@dataclass(frozen=True)
class GroupDifferences:
    """Each has shape (groups now, groups then, keys)."""

    patients: Floats
    unallowed: Floats  # the sites at which they differ, and that allow no small change
    small_at_a_site: Floats  # those of them at which few differ


@dataclass(frozen=True)
class GroupDifferenceQuery(Sum[GroupDifferences]):
    """Under a condition, those outside a group are compared too, since everyone minus them is the group."""

    kind = "query.group_differences"
    sentence = (
        "the patients or events by which each subgroup differs from those of earlier runs, up to the floor"
    )

    selection: Selection
    run: Run
    groups: list[Group]
    events: bool

    @property
    def owners(self) -> list[int]:
        """The group of each row of the reply."""
        partial = [at for at, group in enumerate(self.groups) if group.study.method.where and not self.events]
        return [*range(len(self.groups)), *partial]

    def blank(self) -> GroupDifferences:
        then = sum(1 + earlier.groups for earlier in self.run.earlier)
        return GroupDifferences(*np.zeros((3, len(self.owners), then, len(Key))))

    def compute(self, site: Site) -> GroupDifferences:
        floor = self.run.floor
        groups = among_frozen(self.selection, site, self.groups, events=self.events)[self.owners]
        everyone = Selection(self.selection.study.of_everyone, self.selection.left_out).parts(site)[
            Part.TRAINING
        ]
        groups[len(self.groups) :] ^= everyone
        by_run = []
        for earlier in self.run.earlier:
            apart = site.history.groups_apart(earlier, groups, floor, events=self.events)
            # A site that has joined since makes the difference its own sums, which its approval allows.
            by_run.append(
                np.full((len(groups), 1 + earlier.groups, len(Key)), float(floor)) if apart is None else apart
            )
        apart = np.concatenate(by_run, axis=1)
        unallowed = 1.0 * (apart > 0) * (not site.history.allows_small_change)
        return GroupDifferences(apart, unallowed, unallowed * (apart < floor))

    def check(self, total: GroupDifferences) -> None:
        require_counts(total)


def close_to_earlier(run: Run, selection: Selection, groups: list[Group]) -> Procedure[dict[int, str]]:
    """By group, how it differs too little from one of an earlier run. Events are compared only after that."""
    if not (run.earlier and groups):
        return {}
    names = [str(earlier) for earlier in run.earlier for _ in range(1 + earlier.groups)]

    def small(total: GroupDifferences) -> Bools:
        anywhere = is_small(total.patients, run.floor) & (total.unallowed > 0)
        return np.asarray((anywhere | (total.small_at_a_site > 0) & (not run.masked)).any(axis=2))

    query = GroupDifferenceQuery(selection, run, groups, events=False)
    total = yield from total_of(query)
    close = {
        query.owners[now]: f"patients from a group of {names[then]}"
        for now, then in np.argwhere(small(total))
    }
    same = (total.patients == 0).any(axis=2)
    if alike := [at for at, group in enumerate(groups) if same[at].any() and at not in close]:
        total = yield from total_of(
            GroupDifferenceQuery(selection, run, [groups[at] for at in alike], events=True)
        )
        for now, then in np.argwhere(small(total) & same[alike]):
            close[alike[now]] = f"events from a group of {names[then]}"
    return {
        at: f"by fewer than {run.floor} {what}, so the two would give those patients away. Keep that run's "
        "where, censor_at, cuts and split_times, or have the sites approve with --allow-small-change"
        for at, what in close.items()
    }
