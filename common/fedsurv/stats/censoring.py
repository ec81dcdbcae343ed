"""Who has had the event by the horizon, with weights for those who were censored before it.

A patient whose status at the horizon is known has the weight 1 / G, where G is the chance of being
uncensored until just before their event or the horizon. The others have none (Graf et al. 1999).
"""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Bools, Floats
from fedsurv.stats.life_table import LifeTable
from fedsurv.stats.response import Response
from fedsurv.stats.spans import Prefixes
from fedsurv.stats.timegrid import place_in

# In a smaller site it is chance, and the outcomes themselves, that decide whether anyone reaches the horizon.
FEWEST_FOR_OWN_CENSORING = 50

Status = tuple[Bools, Floats]  # whether each patient has had the event, and their weight


@dataclass(frozen=True)
class CensoringCurve:
    """G on a grid, from the counts of all sites. It is straight within an interval."""

    edges: Floats
    after_start: Floats  # (intervals,)
    before_end: Floats  # (intervals,)

    @staticmethod
    def of(counts: LifeTable, edges: Floats) -> "CensoringCurve":
        """The actuarial estimate with censoring as the event. Censoring on an edge is a step there."""
        staying = counts.at_start - counts.events - counts.withdrawn
        within = 1 - counts.withdrawn / np.maximum(counts.at_start - counts.events / 2, 1)
        past_end = np.append(counts.at_start[1:], 0) / np.maximum(staying, 1)
        after_start = np.append(1.0, np.cumprod(within * past_end)[:-1])
        return CensoringCurve(edges, after_start.clip(0, 1), (after_start * within).clip(0, 1))

    def at(self, times: Floats) -> Floats:
        interval, share = place_in(times, self.edges)
        return np.asarray(self.after_start[interval] + (self.before_end - self.after_start)[interval] * share)


@dataclass(frozen=True)
class Horizon:
    time: float
    shared: CensoringCurve | None  # if the site is too small to estimate its own censoring
    estimable: bool

    @staticmethod
    def at_site(response: Response, time: float, censoring: CensoringCurve | None) -> "Horizon":
        """``censoring`` is None where too few patients at all sites together reach the horizon."""
        small = len(response) < FEWEST_FOR_OWN_CENSORING
        return Horizon(time, censoring if small else None, censoring is not None and response.start is None)

    def status(self, response: Response) -> Status | None:
        if not self.estimable:
            return None
        if self.shared is None:
            return own_status(response, self.time)
        failed, lost = failed_and_lost(response, self.time)
        return failed, ~lost / np.maximum(self.shared.at(np.minimum(response.stop, self.time)), 1e-6)

    def influence(self, response: Response, weighted: Floats) -> Floats:
        """Weights from all sites together count as known."""
        return Censoring(response, self.time).influence(weighted) if self.shared is None else weighted


def failed_and_lost(response: Response, horizon: float) -> tuple[Bools, Bools]:
    return response.event & (response.stop <= horizon), ~response.event & (response.stop < horizon)


def own_status(response: Response, horizon: float) -> Status | None:
    """With censoring estimated from these patients. None if none of them reaches the horizon."""
    failed, lost = failed_and_lost(response, horizon)
    return None if (failed | lost).all() else Censoring(response, horizon).status(horizon)


class Censoring:
    """The reverse Kaplan-Meier estimate of G, up to just before a horizon."""

    def __init__(self, response: Response, horizon: float) -> None:
        self._response = response
        self._lost = failed_and_lost(response, horizon)[1]
        self._times, self._losses = np.unique(response.stop[self._lost], return_counts=True)
        self._passed = np.searchsorted(self._times, response.stop)
        # At a tied time events come first, so they were never at risk of that censoring.
        self._exposure = Prefixes(self._passed + self._lost, len(self._times))
        self._at_risk = self._exposure.sum_covering(np.ones(len(response)))
        self._uncensored = np.append(1.0, np.cumprod(1 - self._losses / self._at_risk))
        self._uncensored_at_stop = self._uncensored[self._passed]

    def status(self, time: float, rows: slice = slice(None)) -> Status:
        """At a time that some patient reaches."""
        failed, lost = failed_and_lost(self._response[rows], time)
        uncensored = self._uncensored[np.searchsorted(self._times, time)]
        return failed, ~lost / np.maximum(self._uncensored_at_stop[rows], uncensored)

    def influence(self, weighted: Floats) -> Floats:
        """Each patient's influence on the column sums of ``weighted`` (rows, columns), in that shape.

        It is their own term, and their part in the others' weights.
        """
        later = Prefixes(self._passed, len(self._times)).sum_covering(weighted)
        per_loss = later / (self._at_risk - self._losses)[:, None]
        influence = weighted - self._exposure.sum_within(per_loss * (self._losses / self._at_risk)[:, None])
        influence[self._lost] += per_loss[self._passed[self._lost]]
        return influence
