"""Survival by group: life-table curves on the public grid, and the log-rank test."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from fedsurv.arrays import Floats, Ints, Weights
from fedsurv.stats.response import Response
from fedsurv.stats.timegrid import sum_by_interval

Z_95 = float(ndtri(0.975))
LIFE_TABLE_ROWS = 5


def life_table_counts(response: Response, edges: Floats) -> Floats:
    """Per interval: at risk after its start, events, censored or entering in it, and at risk at its end."""
    entry = np.maximum(response.entered, 0)
    at_start = np.searchsorted(np.sort(entry), edges[:-1], side="right").astype(np.float64)
    at_start[1:] -= np.searchsorted(np.sort(response.stop), edges[1:-1], side="right")
    withdrawn = sum_by_interval(response.stop, ~response.event & ~np.isin(response.stop, edges[1:]), edges)
    joined = sum_by_interval(entry, ~np.isin(entry, edges), edges)
    at_end = response.at_risk(np.ones(len(response)), edges[1:])
    return np.array(
        [at_start, sum_by_interval(response.stop, response.event, edges), withdrawn, joined, at_end]
    )


@dataclass(frozen=True)
class LifeTableCurve:
    """At each edge of the grid; NaN once nobody is followed."""

    survival: Floats
    lower: Floats
    upper: Floats
    at_risk: Floats

    @staticmethod
    def of(counts: Floats) -> "LifeTableCurve":
        """The actuarial estimate (Cutler and Ederer 1958), with Greenwood's 95% band on the log-log scale."""
        at_start, events, withdrawn, joined, at_end = counts
        exposed = np.maximum(at_start + (joined - withdrawn) / 2, events)
        with np.errstate(divide="ignore", invalid="ignore"):
            survival = np.cumprod(1 - np.nan_to_num(events / exposed))
            variance = np.cumsum(np.where(events > 0, events / (exposed * (exposed - events)), 0))
            stretch = np.exp(
                Z_95 * np.nan_to_num(np.sqrt(variance) / -np.log(survival), nan=0, posinf=0, neginf=0)
            )
        followed = np.cumsum((at_start + joined)[::-1])[::-1] > 0
        curves = [
            np.append(1.0, np.where(followed, survival**power, np.nan)) for power in (1, stretch, 1 / stretch)
        ]
        return LifeTableCurve(curves[0], curves[1], curves[2], np.append(at_start[0], at_end))


def log_rank_sums(response: Response, group: Ints, groups: int) -> Weights:
    """Observed minus expected events and their covariance in one stratum (Mantel 1966)."""
    times, deaths = np.unique(response.stop[response.event], return_counts=True)
    at_risk = response.at_risk(np.eye(groups)[group], times)
    total = at_risk.sum(axis=1)
    share, spread = at_risk / total[:, None], deaths * (total - deaths) / np.maximum(total - 1, 1)
    return {
        "excess": np.bincount(group[response.event], minlength=groups) - deaths @ share,
        "variance": np.diag(spread @ share) - (share.T * spread) @ share,
    }
