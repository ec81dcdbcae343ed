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
from fedsurv.stats.exposure import Exposure
from fedsurv.stats.fine_grid import INSTANT
from fedsurv.stats.life_table import ProductLimit
from fedsurv.stats.response import Response
from fedsurv.stats.risk_sets import ALWAYS, Period, Ties, events_within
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
    features: Floats  # (intervals, terms): each times its risk and exposure, where intervals are wanted
    event_weight: Floats  # empty without weights

    def per_event(self, events: Floats) -> "StratumSums":
        """In units of the mean weight of each interval's events, so that those count as one each."""
        if not len(self.event_weight):
            return self
        factor = events / np.where(self.event_weight > 0, self.event_weight, np.inf)
        return StratumSums(
            self.exposure * factor, self.event_risk * factor, self.features * factor[:, None], events
        )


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
    of_everyone: bool = True  # otherwise ``overall`` counts other patients or events too

    @property
    def events(self) -> Floats:
        """By interval, for all strata end to end."""
        return np.concatenate([grid.events for grid in self.grids.values()])

    def zeros(self, terms: int = 0, *, weighted: bool = False) -> BaselineSums:
        strata = {
            number: StratumSums(
                np.zeros(len(grid.events)),
                np.zeros(len(grid.events)),
                np.zeros((len(grid.events), terms)),
                np.zeros(len(grid.events) * weighted),
            )
            for number, grid in self.grids.items()
        }
        return BaselineSums(strata, np.zeros((2, len(self._full_cells))))

    def sums(
        self,
        log_risk: Floats,
        response: Response,
        stratum: Ints,
        period: Period = ALWAYS,
        features: Floats | None = None,
    ) -> BaselineSums:
        """``log_risk`` and ``stratum`` have shape (rows,). The sums of all periods add up."""
        overall = self.overall
        weight = np.ones(len(response)) if response.weight is None else response.weight
        risk = weight * relative_risk(log_risk)
        cases = events_within(response, period)
        features = np.zeros((len(risk), 0)) if features is None else features
        strata = {}
        for number, grid in self.grids.items():
            rows = stratum == number
            exposure = Exposure(overall, response[rows], grid.cuts, period)
            event_risk, event_weight = (
                sum_by_interval(response.stop[rows], (each * cases)[rows], overall.edges[grid.cuts])
                for each in (risk, weight)
            )
            strata[number] = StratumSums(
                np.maximum(exposure.sum_covering(risk[rows]), 0) * (grid.events > 0),
                event_risk * (grid.events >= self.floor),
                exposure.sum_covering(risk[rows, None] * features[rows]) * (grid.events > 0)[:, None],
                (event_weight * (grid.events > 0))[: 0 if response.weight is None else None],
            )

        cell = interval_of(response.stop[cases], overall.edges)
        place = (response.stop[cases] - overall.edges[cell]) / np.diff(overall.edges)[cell]
        places = [np.bincount(cell, place**power, len(overall.hazard))[self._full_cells] for power in (1, 2)]
        return BaselineSums(strata, np.array(places, dtype=np.float64))

    def cumulative_hazards(self, sums: BaselineSums, strata: int, ties: Ties) -> tuple[Floats, Floats]:
        """Times (times,), and H at them (strata, times). A stratum without a grid gets the others' mean."""
        curves = {
            number: running_totals(self.by_cell(sums, number, ties))[self.cuts] for number in self.grids
        }
        sizes = [grid.events.sum() + 1e-12 for grid in self.grids.values()]
        mean = np.average(list(curves.values()), axis=0, weights=sizes)
        at_cuts = np.array([curves.get(number, mean) for number in range(strata)])
        times, like_cut = self._with_steps(sums.places)
        return times, at_cuts[:, like_cut]

    def risk_sets(self, sums: BaselineSums, strata: int, times: Floats) -> tuple[Floats, Floats]:
        """Between the ``times``: the mean rise of H at an event, and the mean of x among those at risk.

        Their shapes are (strata, intervals) and (strata, intervals, terms). They are NaN where not known.
        """
        terms = next(iter(sums.strata.values())).features.shape[1]
        rise = np.full((strata, len(times) - 1), np.nan)
        mean = np.zeros((*rise.shape, terms))
        for number, grid in self.grids.items():
            own = sums.strata[number].per_event(grid.events)
            exposure = np.where(own.exposure > 0, own.exposure, np.inf)
            interval = interval_of(times[1:], self.overall.edges[grid.cuts])
            rise[number] = (np.diff(self.overall.cumulative_hazard[grid.cuts]) / exposure)[interval]
            mean[number] = (own.features / exposure[:, None])[interval]
        return rise, mean

    @property
    def _full_cells(self) -> Ints:
        cells = self.cuts[:-1][np.diff(self.cuts) == 1]
        return np.asarray(
            cells[(cells > 0) & (self.overall.table.events[cells] >= self.floor) & self.of_everyone]
        )

    def by_cell(self, all_sums: BaselineSums, stratum: int, ties: Ties) -> Floats:
        """One stratum's hazard in each cell of the fine grid."""
        grid = self.grids[stratum]
        sums = all_sums.strata[stratum].per_event(grid.events)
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
        return hazard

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


def relative_risk(log_risk: Floats) -> Floats:
    return np.exp(np.clip(log_risk, -2 * LOG_RISK_BOUND, LOG_RISK_BOUND))
