"""Sums over time intervals. An interval includes its end, and the first one also includes zero."""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Bools, Floats, Ints


def interval_of(time: Floats, edges: Floats) -> Ints:
    return np.searchsorted(edges[1:-1], time, side="left")


def sum_by_interval(time: Floats, weights: Floats | Bools, edges: Floats) -> Floats:
    return np.bincount(interval_of(time, edges), weights, len(edges) - 1).astype(np.float64)


def quantile_edges(event_times: Floats, intervals: int, max_time: float) -> Floats:
    """Intervals with about equally many events. Not for a saved model of real rows: edges are event times."""
    inner = np.quantile(event_times, np.linspace(0, 1, intervals + 1)[1:], method="inverted_cdf")
    return np.unique([0.0, *inner, max_time])


def merge_sparse(edges: Floats, patients: Floats, minimum: int) -> Floats:
    """Join neighbouring intervals until the follow-up of at least ``minimum`` patients ends in each."""
    kept, pending, remaining = [edges[0]], 0.0, patients.sum()
    for edge, ending in zip(edges[1:-1], patients, strict=False):
        pending, remaining = pending + ending, remaining - ending
        if pending >= minimum and remaining >= minimum:
            kept.append(edge)
            pending = 0.0
    return np.array([*kept, edges[-1]])


@dataclass(frozen=True)
class HazardSums:
    """Sums per interval, which add across sites and whose ratio is the baseline hazard.

    Plain events over exposure would assume a constant hazard within each interval, and misplace the
    curve where most deaths come early. So each event is weighted by the mean risk set of its interval
    over the risk set at its time. For one site the cumulative hazard at the edges is then Breslow's;
    for sites of one patient it is the piecewise exponential estimate.
    """

    events: Floats
    exposure: Floats

    @staticmethod
    def of(log_risk: Floats, time: Floats, event: Bools, edges: Floats) -> "HazardSums":
        order = np.argsort(time, kind="stable")
        risk, time, event = np.exp(log_risk[order]), time[order], event[order]
        at_risk = np.append(np.cumsum(risk[::-1])[::-1], 0.0)
        breslow = sum_by_interval(time, event / at_risk[np.searchsorted(time, time)], edges)

        passing = at_risk[np.searchsorted(time, edges[1:], side="right")]
        partial = sum_by_interval(time, risk * (time - edges[interval_of(time, edges)]), edges)
        exposure = partial + passing * np.diff(edges)
        followed = np.clip(time[-1] - edges[:-1], 0, np.diff(edges))
        mean_at_risk = np.divide(exposure, followed, out=np.zeros_like(exposure), where=followed > 0)
        return HazardSums(breslow * mean_at_risk, exposure)

    def cumulative_hazard(self, edges: Floats) -> Floats:
        hazard = np.divide(
            self.events, self.exposure, out=np.zeros_like(self.events), where=self.exposure > 0
        )
        return np.concatenate([[0.0], np.cumsum(hazard * np.diff(edges))])


def kaplan_meier(time: Floats, event: Bools, at: Floats) -> Floats:
    times, deaths = np.unique(time[event], return_counts=True)
    at_risk = len(time) - np.searchsorted(np.sort(time), times)
    return np.append(1.0, np.cumprod(1 - deaths / at_risk))[np.searchsorted(times, at, side="right")]
