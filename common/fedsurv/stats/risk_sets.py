"""The risk sets of Cox's partial likelihood. Every Cox fit, baseline and loss is worked out over these."""

from typing import Literal

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.stats.response import Response
from fedsurv.stats.spans import by_group

Ties = Literal["efron", "breslow"]


class RiskSets:
    """One for each event, in order of time. Efron's rule (1977) thins those of tied events.

    Arrays have a row per patient or per event, and any number of columns.
    """

    def __init__(self, response: Response, ties: Ties) -> None:
        cases = np.flatnonzero(response.event)
        self.cases = cases[np.argsort(response.stop[cases], kind="stable")]
        self.time = response.stop[self.cases]
        times, first, self._tie, tied = np.unique(
            self.time, return_index=True, return_inverse=True, return_counts=True
        )
        self._tied = tied[self._tie]
        self._gone = (np.arange(len(cases)) - first[self._tie]) / self._tied * (ties == "efron")
        self._by_time, self._spans = by_group(self._tie, len(times)), response.spans(times)

    def sum_at_risk(self, per_patient: Floats) -> Floats:
        """For each event, the sum over its risk set."""
        gone = (self._sum_tied(per_patient.take(self.cases, axis=0)).T * self._gone).T
        return np.asarray(self._spans.sum_covering(per_patient)[self._tie] - gone)

    def sum_while_at_risk(self, per_event: Floats) -> Floats:
        """For each patient, the sum over the risk sets that hold them."""
        sums = self._spans.sum_within(self._by_time @ per_event)
        sums[self.cases] -= self._sum_tied((per_event.T * self._gone).T)
        return sums

    def mean_tied(self, per_event: Floats) -> Floats:
        return np.asarray((self._sum_tied(per_event).T / self._tied).T)

    def loss(self, log_risk: Floats) -> tuple[Floats, Floats]:
        """The negative log partial likelihood of each column, and its slope in each patient's log risk."""
        log_risk = levelled(log_risk)
        risk = np.exp(log_risk)
        size = self.sum_at_risk(risk)
        slopes = risk * self.sum_while_at_risk(1 / size)
        slopes[self.cases] -= 1
        return (np.log(size) - log_risk[self.cases]).sum(axis=0), slopes

    def _sum_tied(self, per_event: Floats) -> Floats:
        return np.asarray((self._by_time @ per_event)[self._tie])


def levelled(log_risk: Floats) -> Floats:
    """A shift changes no partial likelihood, and keeps its sums from overflowing or reaching zero."""
    return np.asarray(np.maximum(log_risk - log_risk.max(axis=0, initial=-np.inf), -300))
