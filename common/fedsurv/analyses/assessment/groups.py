"""Survival by the levels of a covariate."""

from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.census import SMALLEST_CELL, Census
from fedsurv.protocol.analysis import Procedure, total_of
from fedsurv.protocol.query import Sum, require, require_positive_semidefinite
from fedsurv.protocol.site import Site
from fedsurv.stats.cox_tests import ChiSquare
from fedsurv.stats.log_rank import LogRankSums


@dataclass(frozen=True)
class Groups:
    levels: list[int]  # those with enough patients for a curve
    log_rank: ChiSquare


@dataclass(frozen=True)
class LogRankQuery(Sum[dict[int, LogRankSums]]):
    kind = "query.log_rank"
    sentence = "observed minus expected events by level, with their variance"

    levels: dict[int, list[int]]  # by covariate

    def blank(self) -> dict[int, LogRankSums]:
        return {at: LogRankSums.zeros(len(levels)) for at, levels in self.levels.items()}

    def compute(self, site: Site) -> dict[int, LogRankSums]:
        sums = {}
        for at, levels in self.levels.items():
            response, codes = site.rows.by_time(at)
            members = np.isin(codes, levels)
            sums[at] = LogRankSums.of(response[members], np.searchsorted(levels, codes[members]), len(levels))
        return sums

    def check(self, total: dict[int, LogRankSums]) -> None:
        for sums in total.values():
            require(abs(sums.excess.sum()) < 1e-3, "as many events are expected as are observed")
            require_positive_semidefinite(sums.variance, 1e-6, "a variance")


def compare_groups(census: Census) -> Procedure[dict[int, Groups]]:
    common = {at: np.flatnonzero(census.counts.known[at] >= SMALLEST_CELL) for at in census.study.groupings}
    levels = {at: codes.tolist() for at, codes in common.items() if len(codes) > 1}
    if not levels:
        return {}
    sums = yield from total_of(LogRankQuery(levels))
    return {at: Groups(levels[at], ChiSquare.quadratic(sums[at].excess, sums[at].variance)) for at in levels}
