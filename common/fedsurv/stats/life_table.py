"""Life-table survival curves on a grid of times."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from fedsurv.arrays import Floats
from fedsurv.stats.response import Response
from fedsurv.stats.timegrid import sum_by_interval

Z_95 = float(ndtri(0.975))


@dataclass(frozen=True)
class LifeTable:
    """Counts that add across sites. Each has shape (intervals,)."""

    at_start: Floats  # at risk just after the interval's start
    events: Floats
    withdrawn: Floats  # censored inside the interval
    joined: Floats  # entered inside it
    at_end: Floats  # at risk at its end

    @staticmethod
    def zeros(intervals: int) -> "LifeTable":
        return LifeTable(*np.zeros((5, intervals)))

    @staticmethod
    def of(response: Response, edges: Floats) -> "LifeTable":
        entry = np.maximum(response.entered, 0)
        at_start = np.searchsorted(np.sort(entry), edges[:-1], side="right").astype(np.float64)
        at_start[1:] -= np.searchsorted(np.sort(response.stop), edges[1:-1], side="right")
        censored_inside = ~response.event & ~np.isin(response.stop, edges[1:])
        return LifeTable(
            at_start=at_start,
            events=sum_by_interval(response.stop, response.event, edges),
            withdrawn=sum_by_interval(response.stop, censored_inside, edges),
            joined=sum_by_interval(entry, ~np.isin(entry, edges), edges),
            at_end=response.at_risk(np.ones(len(response)), edges[1:]),
        )


@dataclass(frozen=True)
class LifeTableCurve:
    """Each has shape (edges,). The curve is NaN once nobody is followed."""

    survival: Floats
    lower: Floats
    upper: Floats
    at_risk: Floats

    @staticmethod
    def of(counts: LifeTable) -> "LifeTableCurve":
        """The actuarial estimate (Cutler and Ederer 1958), with Greenwood's 95% band on the log-log scale.

        S is the product of 1 - d / n, for d events among n = at_start + (joined - withdrawn) / 2.
        The variance of log S is the sum of d / (n (n - d)).
        """
        events = counts.events
        exposed = np.maximum(counts.at_start + (counts.joined - counts.withdrawn) / 2, events)
        with np.errstate(divide="ignore", invalid="ignore"):
            survival = np.cumprod(1 - np.nan_to_num(events / exposed))
            variance = np.cumsum(np.where(events > 0, events / (exposed * (exposed - events)), 0))
            log_log_se = np.nan_to_num(np.sqrt(variance) / -np.log(survival), nan=0, posinf=0, neginf=0)
        followed = np.cumsum((counts.at_start + counts.joined)[::-1])[::-1] > 0

        def shifted(z: float) -> Floats:
            return np.append(1.0, np.where(followed, survival ** np.exp(z * log_log_se), np.nan))

        at_risk = np.append(counts.at_start[0], counts.at_end)
        return LifeTableCurve(shifted(0), shifted(Z_95), shifted(-Z_95), at_risk)
