"""The baseline hazard of a proportional hazards model, from sums per interval that add across sites.

Breslow's estimate (1972) adds 1 / R(t) at each event, where R is the summed risk of all who are at risk. No
site knows R(t). But all know the number at risk n(t) from the fine counts, and within an interval the mean
risk R / n changes little. So a site sums each patient's risk times their time at risk, with time measured
by the cohort's own cumulative hazard. That exposure over the events is the mean risk, and

    H = the sum over the interval's events of 1 / (n(t) mean risk)

It does not depend on how patients are divided among sites, and is R's where an interval holds one tied time.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import digamma

from fedsurv.arrays import Floats, Ints
from fedsurv.stats.fine_grid import INSTANT
from fedsurv.stats.life_table import ProductLimit
from fedsurv.stats.response import Response
from fedsurv.stats.risk_sets import Ties
from fedsurv.stats.timegrid import interval_of, running_totals, sum_by_interval, sums_between

# A diverging coefficient must not overflow the sums.
LOG_RISK_BOUND = 15.0


@dataclass(frozen=True)
class StratumGrid:
    cuts: Ints  # among the fine edges
    events: Floats  # (intervals,)


@dataclass(frozen=True)
class StratumSums:
    """Each has shape (intervals,), and is zero for an interval whose events are too few to sum over."""

    exposure: Floats
    event_risk: Floats


@dataclass(frozen=True)
class BaselineSums:
    strata: dict[int, StratumSums]
    # For each interval that is one cell: the sum of its events' places within it, and of their squares.
    places: Floats


@dataclass(frozen=True)
class Baseline:
    """All that is known before the sums. A stratum with too few patients has no grid."""

    overall: ProductLimit
    cuts: Ints
    grids: dict[int, StratumGrid]
    floor: int

    def zeros(self) -> BaselineSums:
        strata = {
            number: StratumSums(*np.zeros((2, len(grid.events)))) for number, grid in self.grids.items()
        }
        return BaselineSums(strata, np.zeros((2, len(self._full_cells))))

    def sums(self, log_risk: Floats, response: Response, stratum: Ints) -> BaselineSums:
        """``log_risk`` and ``stratum`` have shape (rows,)."""
        overall = self.overall
        risk = np.exp(np.clip(log_risk, -2 * LOG_RISK_BOUND, LOG_RISK_BOUND))
        cell = interval_of(response.stop, overall.edges)
        passed = np.where(response.event, 1, overall.order.censored_share)
        left = overall.cumulative_hazard[cell] + passed * overall.hazard[cell]
        entered = np.zeros(len(response))
        if response.start is not None:
            first = interval_of(response.start, overall.edges)
            entered = (
                overall.cumulative_hazard[first] + (1 - overall.order.entered_share) * overall.hazard[first]
            )
        strata = {}
        for number, grid in self.grids.items():
            rows = stratum == number
            clock = overall.cumulative_hazard[grid.cuts]
            exposure = _exposure(risk[rows], left[rows], clock) - _exposure(
                risk[rows], np.minimum(entered, left)[rows], clock
            )
            event_risk = sum_by_interval(
                response.stop[rows], (risk * response.event)[rows], overall.edges[grid.cuts]
            )
            strata[number] = StratumSums(
                np.maximum(exposure, 0) * (grid.events > 0), event_risk * (grid.events >= self.floor)
            )

        cell = cell[response.event]
        place = (response.stop[response.event] - overall.edges[cell]) / np.diff(overall.edges)[cell]
        places = [np.bincount(cell, place**power, len(overall.hazard))[self._full_cells] for power in (1, 2)]
        return BaselineSums(strata, np.array(places, dtype=np.float64))

    def cumulative_hazards(self, sums: BaselineSums, strata: int, ties: Ties) -> tuple[Floats, Floats]:
        """Times (times,), and H at them (strata, times). A stratum without a grid gets the others' mean."""
        curves = {
            number: self._at_cuts(grid, sums.strata[number], ties) for number, grid in self.grids.items()
        }
        sizes = [grid.events.sum() + 1e-12 for grid in self.grids.values()]
        mean = np.average(list(curves.values()), axis=0, weights=sizes)
        at_cuts = np.array([curves.get(number, mean) for number in range(strata)])
        times, like_cut = self._with_steps(sums.places)
        return times, at_cuts[:, like_cut]

    @property
    def _full_cells(self) -> Ints:
        cells = self.cuts[:-1][np.diff(self.cuts) == 1]
        return np.asarray(cells[(cells > 0) & (self.overall.table.events[cells] >= self.floor)])

    def _at_cuts(self, grid: StratumGrid, sums: StratumSums, ties: Ties) -> Floats:
        overall = self.overall
        hazard = np.zeros(len(overall.hazard))
        all_events = sums_between(overall.table.events, np.arange(len(overall.edges)), grid.cuts)
        for at, (start, stop) in enumerate(itertools.pairwise(grid.cuts)):
            if not sums.exposure[at] > 0:
                continue
            cells = start + np.flatnonzero(overall.table.events[start:stop])
            events = overall.table.events[cells] * grid.events[at] / all_events[at]
            at_risk = overall.at_risk[cells] * sums.exposure[at] / all_events[at]
            hazard[cells] = events / at_risk
            if ties == "efron" and sums.event_risk[at] > 0:
                # The sum over k < d of 1 / (R - k r), for the mean risk r of the d tied events.
                event_risk = np.minimum(sums.event_risk[at] / grid.events[at], at_risk / events)
                ratio = np.minimum(at_risk / event_risk, 1e8)
                thinned = (digamma(ratio + 1) - digamma(ratio + 1 - events)) * ratio / at_risk
                hazard[cells] = np.where(events > 1, thinned, hazard[cells])
        return running_totals(hazard)[self.cuts]

    def _with_steps(self, places: Floats) -> tuple[Floats, Ints]:
        """The cuts' times, and the ends of the stretch in which each full cell's events lie.

        That is as wide as a uniform distribution with their variance, so a tied time gets a step. Also
        gives the cut whose cumulative hazard each time has.
        """
        edges = self.overall.edges
        cells = self._full_cells
        mean, mean_square = places / self.overall.table.events[cells]
        half = np.sqrt(3 * np.maximum(mean_square - mean * mean, 0))
        width = np.diff(edges)[cells]
        instant = INSTANT * edges[-1]
        like_cut = dict(zip(edges[self.cuts].tolist(), range(len(self.cuts)), strict=True))
        for cell, start, stop in zip(
            cells, (mean - half) * width - 2 * instant, (mean + half) * width - instant, strict=True
        ):
            before = int(np.searchsorted(self.cuts, cell))
            for offset, cut in ((start, before), (stop, before + 1)):
                if edges[cell] < edges[cell] + offset < edges[cell + 1]:
                    like_cut[float(edges[cell] + offset)] = cut
        times = sorted(like_cut)
        return np.array(times), np.array([like_cut[time] for time in times])


def _exposure(risk: Floats, until: Floats, edges: Floats) -> Floats:
    """For each interval, the sum of risk times the part of the interval that lies before ``until``."""
    ending = sum_by_interval(until, risk, edges)
    passing = np.append(np.cumsum(ending[::-1])[::-1][1:], 0.0)
    partial = sum_by_interval(until, risk * (until - edges[interval_of(until, edges)]), edges)
    return np.asarray(partial + passing * np.diff(edges))
