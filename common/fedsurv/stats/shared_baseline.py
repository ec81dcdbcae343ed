"""Cox's model with one baseline for all sites, from sums by interval that add across them.

Risk sets span the sites, and their sums at each event would give single patients away. So with E[k] the sum
of exp(x b) times the ``Exposure`` in interval k, and d[k] its events, the log-likelihood is taken as

    the sum over events of x b  -  the sum over intervals of d[k] log E[k]

That is the profile likelihood of a piecewise exponential model (Holford 1980) on the cohort's own clock.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from fedsurv.arrays import SYMMETRIC, Floats, Ints
from fedsurv.stats import reproducible
from fedsurv.stats.baseline import Baseline, relative_risk
from fedsurv.stats.cox import CoxDiagnostics, CoxSums, products_by_patient
from fedsurv.stats.exposure import Exposure
from fedsurv.stats.response import Response
from fedsurv.stats.risk_sets import Ties, events_within, periods_between
from fedsurv.stats.timegrid import interval_of, running_totals, sums_between


@dataclass
class IntervalSums:
    """With mu = rate[k] exp(x b) exposure, a row's expected events in interval k. All are weighted."""

    log_rates: float  # the sum over events of x b + log rate[k]
    observed: Floats  # (terms,): the sum over events of x
    events: Floats  # (intervals,)
    expected: Floats  # (intervals,): of mu. The intervals of all strata lie end to end
    first: Floats  # (intervals, terms): of mu x
    second: Floats = field(metadata=SYMMETRIC)  # (terms, terms): of mu x x', over all intervals

    @staticmethod
    def zeros(intervals: int, terms: int) -> "IntervalSums":
        return IntervalSums(
            0.0,
            np.zeros(terms),
            np.zeros(intervals),
            np.zeros(intervals),
            np.zeros((intervals, terms)),
            np.zeros((terms, terms)),
        )

    def profiled(self) -> CoxSums:
        """The rates cancel from all but the information, which is exact where mu adds up to the events."""
        sums = CoxSums(self.log_rates, self.observed.copy(), self.second.copy())
        events = self.events
        used = (events > 0) & (self.expected > 0)
        sums.log_likelihood -= math.fsum(events[used] * reproducible.log(self.expected[used]))
        for count, expected, first in zip(events[used], self.expected[used], self.first[used], strict=True):
            sums.gradient -= count / expected * first
            sums.information -= np.multiply.outer(first, first) / expected
        return sums


@dataclass(frozen=True)
class Rates:
    """Of the baseline, as they were at the coefficients ``coef``."""

    coef: Floats
    rate: Floats  # (intervals,)
    mean: Floats  # (intervals, terms): of x in each interval's risk set

    @staticmethod
    def guessed(baseline: Baseline, shares: Floats, terms: int) -> "Rates":
        """``shares`` has each stratum's part of the cohort."""
        overall = baseline.overall.table.events
        expected = [
            shares[number] * sums_between(overall, np.arange(len(overall) + 1), grid.cuts)
            for number, grid in baseline.grids.items()
        ]
        rate = baseline.events / np.maximum(np.concatenate(expected), 1e-9)
        return Rates(np.zeros(terms), rate, np.zeros((len(rate), terms)))

    def at(self, coef: Floats) -> Floats:
        return np.asarray(self.rate * np.exp(np.clip(self.mean @ (self.coef - coef), -20, 20)))

    def after(self, coef: Floats, sums: IntervalSums) -> "Rates":
        expected = np.where(sums.expected > 0, sums.expected, np.inf)
        return Rates(coef, self.at(coef) * sums.events / expected, sums.first / expected[:, None])


@dataclass(frozen=True)
class IntervalBlock:
    """One stratum in one period."""

    rows: Ints
    period: int
    intervals: slice
    exposure: Exposure
    cases: Ints  # among ``rows``
    interval: Ints  # of each case
    weight: Floats  # of each row


def interval_blocks(
    baseline: Baseline, response: Response, stratum: Ints, ties: Ties, splits: Sequence[float]
) -> list[IntervalBlock]:
    """To first order, Efron's rule keeps each of d tied events at risk for (d + 1) / 2d of their time."""
    clock = baseline.overall
    events = np.maximum(clock.table.events, 1)
    tied = (events + 1) / (2 * events) if ties == "efron" else None
    blocks = []
    start = 0
    for number, grid in baseline.grids.items():
        rows = np.flatnonzero(stratum == number)
        own = response[rows]
        weight = np.ones(len(own)) if own.weight is None else own.weight
        intervals = slice(start, start := start + len(grid.events))
        for place, period in enumerate(periods_between(splits)):
            cases = np.flatnonzero(events_within(own, period))
            interval = interval_of(own.stop[cases], clock.edges[grid.cuts])
            exposure = Exposure(clock, own, grid.cuts, period, tied)
            blocks.append(IntervalBlock(rows, place, intervals, exposure, cases, interval, weight))
    return blocks


class IntervalData:
    """As ``CoxData``."""

    def __init__(self, features: Sequence[Floats], blocks: list[IntervalBlock], patient: Ints | None) -> None:
        self._shape = features[0].shape
        self._patient = patient
        self._blocks = [(block, features[block.period][block.rows]) for block in blocks]

    def sums(self, coef: Floats, rates: Rates) -> IntervalSums:
        total = IntervalSums.zeros(*rates.mean.shape)
        for block, x in self._blocks:
            rate = rates.at(coef)[block.intervals]
            risk = relative_risk(x @ coef)
            cases = block.weight[block.cases]
            total.log_rates += float(
                cases @ np.log(risk[block.cases] * np.maximum(rate[block.interval], 1e-300))
            )
            total.observed += cases @ x[block.cases]
            total.events[block.intervals] += np.bincount(block.interval, cases, len(rate))
            risk *= block.weight
            total.expected[block.intervals] += rate * block.exposure.sum_covering(risk)
            total.first[block.intervals] += rate[:, None] * block.exposure.sum_covering(risk[:, None] * x)
            total.second += (x.T * (risk * block.exposure.sum_within(rate))) @ x
        return total

    def diagnostics(self, coef: Floats, rates: Rates, when: Floats) -> CoxDiagnostics:
        """``rates`` must be at ``coef``, and ``when`` has each interval's transformed time."""
        total = CoxDiagnostics.zeros(len(coef))
        residuals = np.zeros(self._shape)
        for block, x in self._blocks:
            rate, mean, time = rates.rate[block.intervals], rates.mean[block.intervals], when[block.intervals]
            risk = block.weight * relative_risk(x @ coef)
            observed = block.weight[block.cases, None] * (x[block.cases] - mean[block.interval])
            squares = _squares(block.exposure, x, risk, mean)
            total.sums.gradient += observed.sum(axis=0)
            total.sums.information += squares(rate)
            total.time_gradient += time[block.interval] @ observed
            total.time_information += squares(rate * time)
            total.time_squared_information += squares(rate * time**2)
            own = (
                block.exposure.sum_within(rate[:, None] * mean) - x * block.exposure.sum_within(rate)[:, None]
            )
            own *= risk[:, None]
            own[block.cases] += observed
            residuals[block.rows] += own
        total.residual_products = products_by_patient(residuals, self._patient)
        return total


def interval_times(baseline: Baseline) -> Floats:
    """The mean of 1 - S(t-) over the cohort's events in each interval."""
    clock = baseline.overall
    running = running_totals(
        clock.table.events * np.array([1 - clock.survival[:-1], np.ones(len(clock.hazard))])
    )
    failed, events = np.hstack([np.diff(running[:, grid.cuts]) for grid in baseline.grids.values()])
    return np.asarray(failed / np.maximum(events, 1))


def _squares(exposure: Exposure, x: Floats, risk: Floats, mean: Floats) -> Callable[[Floats], Floats]:
    """From a factor per interval k to the sum of factor[k] risk exposure (x - mean[k]) (x - mean[k])'."""
    exposed = exposure.sum_covering(risk)
    first = exposure.sum_covering(risk[:, None] * x)

    def squares(factor: Floats) -> Floats:
        cross = (first.T * factor) @ mean
        second = (x.T * (risk * exposure.sum_within(factor))) @ x
        return np.asarray(second - cross - cross.T + (mean.T * (factor * exposed)) @ mean)

    return squares
