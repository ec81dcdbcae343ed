"""Who has had the event by the horizon, with weights for those who were censored before it.

A patient whose status at the horizon is known has the weight 1 / G, where G is the chance of being
uncensored until just before their event or the horizon. The others have none (Graf et al. 1999).

Under delayed entry G is of the time since entry, which is what the end of a study limits. A patient who
entered long before the horizon could never be followed to it, and no weight makes up for such patients.
"""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.stats.life_table import ProductLimit
from fedsurv.stats.response import CENSORED, Response
from fedsurv.stats.spans import Prefixes
from fedsurv.stats.timegrid import interval_of

# In a smaller site it is chance, and the outcomes themselves, that decide whether anyone reaches the horizon.
FEWEST_FOR_OWN_CENSORING = 50
LEAST_CHANCE = 0.1  # of being followed from entry to the horizon, for a patient to be scored

Status = tuple[Bools, Floats]  # whether each patient has had the event, and their weight


@dataclass(frozen=True)
class CensoringCurve:
    """G from the fine counts of all sites: the product-limit estimate with censoring as the event."""

    overall: ProductLimit

    def uncensored(self, until: Floats) -> Floats:
        """The chance of not being censored until just before ``until``, per patient."""
        table = self.overall.table
        order = self.overall.order
        at_risk = table.at_start - order.censored_share * table.events
        log_factors = _log_factors(table.censored, at_risk)
        at_edges = np.append(0.0, np.cumsum(log_factors))
        cell = interval_of(until, self.overall.edges)
        log_chance = at_edges[cell] + (1 - order.censored_share) * log_factors[cell]
        return np.asarray(np.exp(np.minimum(log_chance, 0)))


@dataclass(frozen=True)
class Horizon:
    time: float
    shared: CensoringCurve | None  # if the site is too small to estimate its own censoring
    estimable: bool

    @staticmethod
    def at_site(response: Response, time: float, censoring: CensoringCurve | None) -> "Horizon":
        """``censoring`` is None where too few patients at all sites together reach the horizon."""
        too_small = len(response) < FEWEST_FOR_OWN_CENSORING and response.start is None
        return Horizon(time, censoring if too_small else None, censoring is not None)

    def status(self, response: Response) -> Status | None:
        """Of patients who are ``within_reach``."""
        if not self.estimable:
            return None
        if self.shared is None:
            return own_status(response, self.time)
        failed, lost = failed_and_lost(response, self.time)
        return failed, ~lost / self.shared.uncensored(np.minimum(response.stop, self.time))

    def influence(self, response: Response, weighted: Floats) -> Floats:
        """Weights from all sites together count as known."""
        return Censoring(response, self.time).influence(weighted) if self.shared is None else weighted


def failed_and_lost(response: Response, horizon: float) -> tuple[Bools, Bools]:
    """A patient with a competing event is neither: it is known that they will not have the event."""
    lost = (response.cause == CENSORED) & (response.stop < horizon)
    return response.event & (response.stop <= horizon), lost


def within_reach(response: Response, horizon: float) -> Ints:
    """The rows that can be scored at the horizon. That depends on their entry, and not on their outcome."""
    rows = (
        np.flatnonzero(response.entered < horizon) if response.start is not None else np.arange(len(response))
    )
    if response.start is None or not len(rows):
        return rows
    return rows[horizon - response.start[rows] <= Censoring(response[rows], horizon).reach]


def own_status(response: Response, horizon: float) -> Status | None:
    """With censoring estimated from these patients. None if none of them reaches the horizon."""
    reaches = (response.stop >= horizon) & ~failed_and_lost(response, horizon)[0]
    return Censoring(response, horizon).status(horizon) if reaches.any() else None


class Censoring:
    """The reverse Kaplan-Meier estimate of G, up to just before a horizon."""

    def __init__(self, response: Response, horizon: float) -> None:
        self._response = response
        self._lost = failed_and_lost(response, horizon)[1]
        self._followed = response.stop
        if response.start is not None:
            self._followed = np.minimum(response.stop, horizon) - response.start
        self._times, self._losses = np.unique(self._followed[self._lost], return_counts=True)
        self._passed = np.searchsorted(self._times, self._followed)
        # At a tied time events come first, so they were never at risk of that censoring.
        self._exposure = Prefixes(self._passed + self._lost, len(self._times))
        self._at_risk = self._exposure.sum_covering(np.ones(len(response)))
        self._uncensored = np.exp(np.append(0.0, np.cumsum(_log_factors(self._losses, self._at_risk))))
        self._uncensored_at_stop = self._uncensored[self._passed]

    @property
    def reach(self) -> float:
        """The longest follow-up that a patient has a fair chance of."""
        return float(self._times[self._uncensored[1:] < LEAST_CHANCE].min(initial=self._followed.max()))

    def uncensored_before(self, times: Floats) -> Floats:
        return np.asarray(self._uncensored[np.searchsorted(self._times, times)])

    def status(self, time: float, rows: slice = slice(None)) -> Status:
        """At a time that some patient reaches. Under delayed entry that must be the horizon."""
        failed, lost = failed_and_lost(self._response[rows], time)
        uncensored = self.uncensored_before(np.array(time))
        return failed, ~lost / np.maximum(self._uncensored_at_stop[rows], uncensored)

    def influence(self, weighted: Floats) -> Floats:
        """Each patient's influence on the column sums of ``weighted`` (rows, columns), in that shape.

        It is their own term, and their part in the others' weights.
        """
        later = Prefixes(self._passed, len(self._times)).sum_covering(weighted)
        per_loss = later / np.maximum(self._at_risk - self._losses, 1)[:, None]
        influence = weighted - self._exposure.sum_within(per_loss * (self._losses / self._at_risk)[:, None])
        influence[self._lost] += per_loss[self._passed[self._lost]]
        return influence


def _log_factors(censored: Floats | Ints, at_risk: Floats) -> Floats:
    """log(1 - censored / at risk). Where all are censored, no patient's weight spans it, so it is skipped."""
    return np.log1p(-np.divide(censored, at_risk, out=np.zeros(len(at_risk)), where=censored < at_risk))
