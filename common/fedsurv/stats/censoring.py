"""Who has had the event by the horizon, with weights for those who were censored before it."""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Bools, Floats
from fedsurv.stats.response import Response
from fedsurv.stats.spans import Prefixes
from fedsurv.stats.timegrid import place_in

# In a smaller site it is chance, and the outcomes themselves, that decide whether anyone reaches the horizon.
FEWEST_FOR_OWN_CENSORING = 50

Status = tuple[Bools, Floats]


def censoring_survival(life_table: Floats) -> Floats:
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
    shared: Floats | None  # ``censoring_survival``, if the site is too small to estimate its own censoring
    estimable: bool

    @staticmethod
    def at_site(response: Response, time: float, edges: Floats, followed: Floats | None) -> "Horizon":
        """``followed`` is None where too few patients at all sites together reach the horizon."""
        small = len(response) < FEWEST_FOR_OWN_CENSORING
        return Horizon(
            time, edges, followed if small else None, followed is not None and response.start is None
        )

    def status(self, response: Response) -> Status | None:
        if not self.estimable:
            return None
        if self.shared is None:
            return own_status(response, self.time)
        failed, lost = failed_and_lost(response, self.time)
        interval, share = place_in(np.minimum(response.stop, self.time), self.edges)
        first, last = self.shared[:, interval]
        return failed, ~lost / np.maximum(first + (last - first) * share, 1e-6)

    def influence(self, response: Response, weighted: Floats) -> Floats:
        """Weights from all sites together count as known."""
        return Censoring(response, self.time).influence(weighted) if self.shared is None else weighted


def failed_and_lost(response: Response, horizon: float) -> tuple[Bools, Bools]:
    return response.event & (response.stop <= horizon), ~response.event & (response.stop < horizon)


def own_status(response: Response, horizon: float) -> Status | None:
    """With censoring estimated from these patients. None if none of them reaches the horizon."""
    return (
        None
        if np.logical_or(*failed_and_lost(response, horizon)).all()
        else Censoring(response, horizon).status(horizon)
    )


class Censoring:
    """The reverse Kaplan-Meier estimate, up to just before a horizon."""

    def __init__(self, response: Response, horizon: float) -> None:
        self._response, self._lost = response, failed_and_lost(response, horizon)[1]
        self._times, self._losses = np.unique(response.stop[self._lost], return_counts=True)
        self._passed = np.searchsorted(self._times, response.stop)
        # At a tied time events come first, so they were never at risk of that censoring.
        self._exposure = Prefixes(self._passed + self._lost, len(self._times))
        self._exposed = self._exposure.sum_covering(np.ones(len(response)))
        self._followed = np.append(1.0, np.cumprod(1 - self._losses / self._exposed))
        self._own_followed = self._followed[self._passed]

    def status(self, time: float, rows: slice = slice(None)) -> Status:
        """At a time that some patient reaches."""
        failed, lost = failed_and_lost(self._response[rows], time)
        followed = self._followed[np.searchsorted(self._times, time)]
        return failed, ~lost / np.maximum(self._own_followed[rows], followed)

    def influence(self, weighted: Floats) -> Floats:
        """Of each patient on a sum of weighted terms: their own term, and their part in others' weights."""
        later = Prefixes(self._passed, len(self._times)).sum_covering(weighted)
        pull = later / (self._exposed - self._losses)[:, None]
        influence = weighted - self._exposure.sum_within(pull * (self._losses / self._exposed)[:, None])
        influence[self._lost] += pull[self._passed[self._lost]]
        return influence
