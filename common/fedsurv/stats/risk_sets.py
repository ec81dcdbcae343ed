"""The risk sets of Cox's partial likelihood. Every Cox fit, baseline and loss is worked out over these."""

import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np

from fedsurv.arrays import Bools, Floats
from fedsurv.stats.censoring import Censoring
from fedsurv.stats.response import COMPETING, Response
from fedsurv.stats.spans import Lingering, by_group, scale_rows

Ties = Literal["efron", "breslow"]
Period = tuple[float, float]  # after the first time, and up to the second
ALWAYS = (-np.inf, np.inf)


class RiskSets:
    """One weighted risk set for each event, in order of time.

    Row i is in the risk set of an event at t with weight w[i] if start[i] < t <= stop[i]. Under Efron's
    rule (1977), the k-th of d tied events, counted from 0, keeps only 1 - k / d of the tied rows' weight.
    Each of them counts with their mean weight, as in R (Therneau and Grambsch 2000).

    For the ``subdistribution`` hazard, a row that ended with a competing event at s stays in the later risk
    sets with the weight G(t-) / G(s-), where G is the chance of being uncensored (Fine and Gray 1999).

    Only events within ``period`` count. Arrays have shape (rows, ...) or (events, ...).
    """

    def __init__(
        self, response: Response, ties: Ties, period: Period = ALWAYS, *, subdistribution: bool = False
    ) -> None:
        cases = np.flatnonzero(events_within(response, period))
        self.cases = cases[np.argsort(response.stop[cases], kind="stable")]
        self.time = response.stop[self.cases]
        times, first, self._tie, tied = np.unique(
            self.time, return_index=True, return_inverse=True, return_counts=True
        )
        self._tied = tied[self._tie]
        self._thinning = (np.arange(len(cases)) - first[self._tie]) / self._tied * (ties == "efron")
        self._by_time = by_group(self._tie, len(times))
        self._spans = _lingering(response, times) if subdistribution else response.spans(times)
        self._weight = response.weight
        self.case_weight = np.ones(len(cases)) if response.weight is None else response.weight[self.cases]
        self.event_weight = self.mean_tied(self.case_weight)

    def weighted(self, per_row: Floats) -> Floats:
        return per_row if self._weight is None else scale_rows(per_row, self._weight)

    def sum_at_risk(self, per_row: Floats) -> Floats:
        """For each event, the weighted sum over its risk set."""
        per_row = self.weighted(per_row)
        thinned = scale_rows(self._sum_tied(per_row.take(self.cases, axis=0)), self._thinning)
        return np.asarray(self._spans.sum_covering(per_row)[self._tie] - thinned)

    def sum_while_at_risk(self, per_event: Floats) -> Floats:
        """For each row, the sum over the risk sets that hold it, each with its event's weight."""
        if self._weight is not None:
            per_event = scale_rows(per_event, self.event_weight)
        sums = self._spans.sum_within(self._by_time @ per_event)
        sums[self.cases] -= self._sum_tied(scale_rows(per_event, self._thinning))
        return sums

    def mean_tied(self, per_event: Floats) -> Floats:
        """For each event, the mean over the events at its time."""
        return np.asarray((self._sum_tied(per_event).T / self._tied).T)

    def loss(self, log_risk: Floats) -> tuple[Floats, Floats]:
        """The negative log partial likelihood of each column of ``log_risk``, and its gradient.

        The loss is the weighted sum over events of log(sum_at_risk(exp(log_risk))) - log_risk[case]
        (Cox 1972). The gradient has the shape of ``log_risk``, which is (rows,) or (rows, models).
        """
        log_risk = levelled(log_risk)
        risk = np.exp(log_risk)
        at_risk = self.sum_at_risk(risk)
        gradient = risk * self.sum_while_at_risk(1 / at_risk)
        gradient[self.cases] -= 1
        loss = self.event_weight @ np.log(at_risk) - self.case_weight @ log_risk[self.cases]
        return loss, self.weighted(gradient)

    def _sum_tied(self, per_event: Floats) -> Floats:
        return np.asarray((self._by_time @ per_event)[self._tie])


def events_within(response: Response, period: Period) -> Bools:
    return np.asarray(response.event & (response.stop > period[0]) & (response.stop <= period[1]))


def periods_between(splits: Sequence[float]) -> list[Period]:
    return list(itertools.pairwise([-np.inf, *splits, np.inf]))


def _lingering(response: Response, times: Floats) -> Lingering:
    censoring = Censoring(response, np.inf)
    own = (response.cause == COMPETING) / censoring.uncensored_before(response.stop)
    return Lingering(np.searchsorted(times, response.stop, "right"), censoring.uncensored_before(times), own)


def levelled(log_risk: Floats) -> Floats:
    """A shift changes no partial likelihood, and keeps its sums from overflowing or reaching zero."""
    return np.asarray(np.maximum(log_risk - log_risk.max(axis=0, initial=-np.inf), -300))
