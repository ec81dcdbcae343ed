"""The log-rank test (Mantel 1966), from sums that add across strata."""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats, Ints
from fedsurv.stats.cox import CoxData, blocks_of
from fedsurv.stats.response import Response


@dataclass(frozen=True)
class LogRankSums:
    excess: Floats  # (groups,): observed minus expected events
    variance: Floats  # (groups, groups)

    @staticmethod
    def zeros(groups: int) -> "LogRankSums":
        return LogRankSums(np.zeros(groups), np.zeros((groups, groups)))

    @staticmethod
    def of(response: Response, group: Ints, groups: int) -> "LogRankSums":
        """In one stratum. ``group`` has shape (rows,).

        Where d of n at risk have the event and the groups' shares of those n are s, d s events are
        expected, with the hypergeometric variance d (n - d) / (n - 1) (diag(s) - s s').
        """
        times, events = np.unique(response.stop[response.event], return_counts=True)
        by_group = response.at_risk(np.eye(groups)[group], times)
        at_risk = by_group.sum(axis=1)
        share = by_group / at_risk[:, None]
        factor = events * (at_risk - events) / np.maximum(at_risk - 1, 1)
        return LogRankSums(
            excess=np.bincount(group[response.event], minlength=groups) - events @ share,
            variance=np.diag(factor @ share) - (share.T * factor) @ share,
        )

    @staticmethod
    def of_incidence(response: Response, group: Ints, groups: int) -> "LogRankSums":
        """The robust score test of Fine and Gray's model, which is the counterpart of Gray's test (1988)."""
        blocks = blocks_of(response, np.zeros_like(group), "breslow", subdistribution=True)
        at_zero = CoxData([np.eye(groups)[group]], blocks).diagnostics(np.zeros(groups), np.zeros_like)
        return LogRankSums(at_zero.sums.gradient, at_zero.residual_products)
