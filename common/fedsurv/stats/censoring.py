"""Who has had the event by the horizon, with weights for those who were censored before it.

A patient whose status at the horizon is known has the weight 1 / G, where G is the chance of being
uncensored until just before their event or the horizon. The others have none (Graf et al. 1999).
Under delayed entry, G is the chance from the patient's own entry on.
"""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.stats.life_table import ProductLimit
from fedsurv.stats.response import Response
from fedsurv.stats.spans import Prefixes, Spans
from fedsurv.stats.timegrid import interval_of

# In a smaller site it is chance, and the outcomes themselves, that decide whether anyone reaches the horizon.
FEWEST_FOR_OWN_CENSORING = 50

Status = tuple[Bools, Floats]  # whether each patient has had the event, and their weight


@dataclass(frozen=True)
class CensoringCurve:
    """G from the fine counts of all sites: the product-limit estimate with censoring as the event."""

    overall: ProductLimit

    def uncensored(self, start: Floats | None, until: Floats) -> Floats:
        """The chance of not being censored from ``start`` to just before ``until``, per patient."""
        table = self.overall.table
        order = self.overall.order
        at_risk = table.at_start + order.entered_share * table.entering - order.censored_share * table.events
        log_factors = _log_factors(table.censored, at_risk)
        at_edges = np.append(0.0, np.cumsum(log_factors))
        cell = interval_of(until, self.overall.edges)
        log_chance = at_edges[cell] + (1 - order.censored_share) * log_factors[cell]
        if start is not None:
            log_chance -= at_edges[interval_of(start, self.overall.edges) + 1]
        return np.asarray(np.exp(np.minimum(log_chance, 0)))


@dataclass(frozen=True)
class Horizon:
    time: float
    shared: CensoringCurve | None  # if the site is too small to estimate its own censoring
    estimable: bool

    @staticmethod
    def at_site(response: Response, time: float, censoring: CensoringCurve | None) -> "Horizon":
        """``censoring`` is None where too few patients at all sites together reach the horizon."""
        return Horizon(
            time, censoring if len(response) < FEWEST_FOR_OWN_CENSORING else None, censoring is not None
        )

    def status(self, response: Response) -> Status | None:
        """Of patients who entered before the horizon."""
        if not self.estimable:
            return None
        if self.shared is None:
            return own_status(response, self.time)
        failed, lost = failed_and_lost(response, self.time)
        return failed, ~lost / self.shared.uncensored(response.start, np.minimum(response.stop, self.time))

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
        self._first = (
            None if response.start is None else np.searchsorted(self._times, response.start, "right")
        )
        # At a tied time events come first, so they were never at risk of that censoring.
        self._exposure = self._spans_to(self._passed + self._lost)
        self._at_risk = self._exposure.sum_covering(np.ones(len(response)))
        self._uncensored = np.exp(np.append(0.0, np.cumsum(_log_factors(self._losses, self._at_risk))))
        self._uncensored_at_stop = self._uncensored[self._passed]

    def status(self, time: float, rows: slice | Ints = slice(None)) -> Status:
        """At a time that some patient reaches, of rows that entered before it."""
        failed, lost = failed_and_lost(self._response[rows], time)
        uncensored = self._uncensored[np.searchsorted(self._times, time)]
        at_entry = 1.0 if self._first is None else self._uncensored[self._first[rows]]
        return failed, ~lost * at_entry / np.maximum(self._uncensored_at_stop[rows], uncensored)

    def influence(self, weighted: Floats) -> Floats:
        """Each patient's influence on the column sums of ``weighted`` (rows, columns), in that shape.

        It is their own term, and their part in the others' weights.
        """
        later = self._spans_to(self._passed).sum_covering(weighted)
        per_loss = later / np.maximum(self._at_risk - self._losses, 1)[:, None]
        influence = weighted - self._exposure.sum_within(per_loss * (self._losses / self._at_risk)[:, None])
        influence[self._lost] += per_loss[self._passed[self._lost]]
        return influence

    def _spans_to(self, stop: Ints) -> Prefixes | Spans:
        size = len(self._times)
        return Prefixes(stop, size) if self._first is None else Spans(self._first, stop, size)


def _log_factors(censored: Floats | Ints, at_risk: Floats) -> Floats:
    """log(1 - censored / at risk). Where all are censored, no patient's weight spans it, so it is skipped."""
    return np.log1p(-np.divide(censored, at_risk, out=np.zeros(len(at_risk)), where=censored < at_risk))
