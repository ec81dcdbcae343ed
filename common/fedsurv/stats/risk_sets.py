"""The risk sets of Cox's partial likelihood. Every Cox fit, baseline and loss is worked out over these."""

from typing import Literal

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.stats.response import Response
from fedsurv.stats.spans import by_group

Ties = Literal["efron", "breslow"]


class RiskSets:
    """One weighted risk set for each event, in order of time.

    Row i is in the risk set of an event at t with weight w[i] if start[i] < t <= stop[i]. Under Efron's
    rule (1977), the k-th of d tied events, counted from 0, keeps only 1 - k / d of the tied rows' weight.
    Each of them counts with their mean weight, as in R (Therneau and Grambsch 2000).

    Arrays have shape (rows, ...) or (events, ...).
    """

    def __init__(self, response: Response, ties: Ties) -> None:
        cases = np.flatnonzero(response.event)
        self.cases = cases[np.argsort(response.stop[cases], kind="stable")]
        self.time = response.stop[self.cases]
        times, first, self._tie, tied = np.unique(
            self.time, return_index=True, return_inverse=True, return_counts=True
        )
        self._tied = tied[self._tie]
        self._thinning = (np.arange(len(cases)) - first[self._tie]) / self._tied * (ties == "efron")
        self._by_time = by_group(self._tie, len(times))
        self._spans = response.spans(times)
        self._weight = response.weight
        self.case_weight = np.ones(len(cases)) if response.weight is None else response.weight[self.cases]
        self.event_weight = self.mean_tied(self.case_weight)

    def weighted(self, per_row: Floats) -> Floats:
        return per_row if self._weight is None else _scale_rows(per_row, self._weight)

    def sum_at_risk(self, per_row: Floats) -> Floats:
        """For each event, the weighted sum over its risk set."""
        per_row = self.weighted(per_row)
        thinned = _scale_rows(self._sum_tied(per_row.take(self.cases, axis=0)), self._thinning)
        return np.asarray(self._spans.sum_covering(per_row)[self._tie] - thinned)

    def sum_while_at_risk(self, per_event: Floats) -> Floats:
        """For each row, the sum over the risk sets that hold it, each with its event's weight."""
        if self._weight is not None:
            per_event = _scale_rows(per_event, self.event_weight)
        sums = self._spans.sum_within(self._by_time @ per_event)
        sums[self.cases] -= self._sum_tied(_scale_rows(per_event, self._thinning))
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


def levelled(log_risk: Floats) -> Floats:
    """A shift changes no partial likelihood, and keeps its sums from overflowing or reaching zero."""
    return np.asarray(np.maximum(log_risk - log_risk.max(axis=0, initial=-np.inf), -300))


def _scale_rows(array: Floats, factors: Floats) -> Floats:
    return np.asarray((array.T * factors).T)
