"""Who has had the event by the horizon, with weights for those who were censored before it."""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Bools, Floats
from fedsurv.cohort import Cohort
from fedsurv.timegrid import interval_of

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
        (failed, lost), until = failed_and_lost(cohort, self.time), np.minimum(cohort.time, self.time)
        interval = interval_of(until, self.edges)
        (first, last), share = (
            self.shared[:, interval],
            (until - self.edges[interval]) / np.diff(self.edges)[interval],
        )
        return failed, ~lost / np.maximum(first + (last - first) * share, 1e-6)


def failed_and_lost(cohort: Cohort, horizon: float) -> tuple[Bools, Bools]:
    return cohort.event & (cohort.time <= horizon), ~cohort.event & (cohort.time < horizon)


def own_status(cohort: Cohort, horizon: float) -> Status | None:
    """With censoring estimated from these patients. None if none of them reaches the horizon."""
    failed, lost = failed_and_lost(cohort, horizon)
    if (failed | lost).all():
        return None
    return failed, ~lost / _own_followed(cohort, lost, np.minimum(cohort.time, horizon))


def _own_followed(cohort: Cohort, lost: Bools, until: Floats) -> Floats:
    """The reverse Kaplan-Meier estimate, just before each time."""
    times, losses = np.unique(cohort.time[lost], return_counts=True)
    # At a tied time events come first, so they were never at risk of that censoring.
    events = np.sort(cohort.time[cohort.event])
    tied_events = np.searchsorted(events, times, side="right") - np.searchsorted(events, times)
    followed = np.cumprod(1 - losses / (cohort.at_risk(np.ones(len(cohort)), times) - tied_events))
    return np.append(1.0, followed)[np.searchsorted(times, until)]
