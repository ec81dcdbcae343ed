"""Who has had the event by the horizon, with weights for those who were censored before it."""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Bools, Floats
from fedsurv.cohort import Cohort
from fedsurv.spans import Prefixes
from fedsurv.timegrid import place_in

# In a smaller site it is chance, and the outcomes themselves, that decide whether anyone reaches the horizon.
FEWEST_FOR_OWN_CENSORING = 50

Status = tuple[Bools, Floats]


def still_followed(life_table: Floats) -> Floats:
    """The chance of being uncensored just after each interval's start, and just before its end."""
    at_start, events, withdrawn, _, _ = life_table
    staying = at_start - events - withdrawn
    within = 1 - withdrawn / np.maximum(at_start - events / 2, 1)
    past_end = np.append(at_start[1:], 0) / np.maximum(staying, 1)
    after_start = np.append(1.0, np.cumprod(within * past_end)[:-1])
    return np.array([after_start, after_start * within]).clip(0, 1)


@dataclass(frozen=True)
class Horizon:
    time: float
    edges: Floats
    shared: Floats | None  # ``still_followed``, if the site is too small to estimate its own censoring
    estimable: bool

    @staticmethod
    def at_site(cohort: Cohort, time: float, edges: Floats, followed: Floats | None) -> "Horizon":
        """``followed`` is None where too few patients at all sites together reach the horizon."""
        small = len(cohort) < FEWEST_FOR_OWN_CENSORING
        return Horizon(
            time, edges, followed if small else None, followed is not None and cohort.entry is None
        )

    def status(self, cohort: Cohort) -> Status | None:
        if not self.estimable:
            return None
        if self.shared is None:
            return own_status(cohort, self.time)
        failed, lost = failed_and_lost(cohort, self.time)
        interval, share = place_in(np.minimum(cohort.time, self.time), self.edges)
        first, last = self.shared[:, interval]
        return failed, ~lost / np.maximum(first + (last - first) * share, 1e-6)

    def influence(self, cohort: Cohort, weighted: Floats) -> Floats:
        """Weights from all sites together count as known."""
        return Censoring(cohort, self.time).influence(weighted) if self.shared is None else weighted


def failed_and_lost(cohort: Cohort, horizon: float) -> tuple[Bools, Bools]:
    return cohort.event & (cohort.time <= horizon), ~cohort.event & (cohort.time < horizon)


def own_status(cohort: Cohort, horizon: float) -> Status | None:
    """With censoring estimated from these patients. None if none of them reaches the horizon."""
    return (
        None
        if np.logical_or(*failed_and_lost(cohort, horizon)).all()
        else Censoring(cohort, horizon).status(horizon)
    )


class Censoring:
    """The reverse Kaplan-Meier estimate, up to just before a horizon."""

    def __init__(self, cohort: Cohort, horizon: float) -> None:
        self._cohort, self._lost = cohort, failed_and_lost(cohort, horizon)[1]
        self._times, self._losses = np.unique(cohort.time[self._lost], return_counts=True)
        self._passed = np.searchsorted(self._times, cohort.time)
        # At a tied time events come first, so they were never at risk of that censoring.
        self._exposure = Prefixes(self._passed + self._lost, len(self._times))
        self._exposed = self._exposure.sum_covering(np.ones(len(cohort)))
        self._followed = np.append(1.0, np.cumprod(1 - self._losses / self._exposed))
        self._own_followed = self._followed[self._passed]

    def status(self, time: float, rows: slice = slice(None)) -> Status:
        """At a time that some patient reaches."""
        failed, lost = failed_and_lost(self._cohort[rows], time)
        followed = self._followed[np.searchsorted(self._times, time)]
        return failed, ~lost / np.maximum(self._own_followed[rows], followed)

    def influence(self, weighted: Floats) -> Floats:
        """Of each patient on a sum of weighted terms: their own term, and their part in others' weights."""
        later = Prefixes(self._passed, len(self._times)).sum_covering(weighted)
        pull = later / (self._exposed - self._losses)[:, None]
        influence = weighted - self._exposure.sum_within(pull * (self._losses / self._exposed)[:, None])
        influence[self._lost] += pull[self._passed[self._lost]]
        return influence
