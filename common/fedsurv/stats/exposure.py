"""Time at risk in each interval of a grid, measured by the cohort's own cumulative hazard.

On that clock events come at an even rate, so sums over an interval stand in well for those at each event.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedsurv.arrays import Floats, Ints
from fedsurv.stats.life_table import ProductLimit
from fedsurv.stats.response import COMPETING, Response
from fedsurv.stats.risk_sets import ALWAYS, Period
from fedsurv.stats.spans import Prefixes, by_group, scale_rows
from fedsurv.stats.timegrid import interval_of, running_totals


@dataclass(frozen=True)
class Subdistribution(ProductLimit):
    """Of one cause, where patients with a competing event stay at risk (Fine and Gray 1999)."""

    any_cause: ProductLimit

    @cached_property
    def uncensored(self) -> Floats:
        """G in each cell, before its own censorings."""
        table = self.any_cause.table
        exposed = table.at_start - self.any_cause.order.censored_share * table.events
        leaving = np.divide(
            table.censored, exposed, out=np.zeros(len(exposed)), where=table.censored < exposed
        )
        return np.append(1.0, np.cumprod(1 - leaving)[:-1])

    @cached_property
    def at_risk(self) -> Floats:
        competing = self.any_cause.table.events - self.table.events
        lingering = running_totals(competing / self.uncensored)[:-1] * self.uncensored
        return ProductLimit(self.edges, self.table, self.order).at_risk + lingering


class Exposure:
    """The matrix (rows, intervals) of each row's time at risk, which is never formed.

    ``cuts`` are places among the fine edges. An event is at risk for the share ``tied`` of its own cell.
    """

    def __init__(
        self,
        clock: ProductLimit,
        response: Response,
        cuts: Ints,
        period: Period = ALWAYS,
        tied: Floats | None = None,
    ) -> None:
        cell = interval_of(response.stop, clock.edges)
        passed = np.where(response.event, 1 if tied is None else tied[cell], clock.order.censored_share)
        self._legs: list[_Leg] = []

        def add(rate: Floats, cell: Ints, passed: Floats | float, weight: Floats | float) -> None:
            running = running_totals(rate)
            until = np.clip(running[cell] + passed * rate[cell], *np.interp(period, clock.edges, running))
            self._legs.append(_Leg(until, running[cuts], np.broadcast_to(weight, cell.shape)))

        add(clock.hazard, cell, passed, 1)
        if response.start is not None:
            first = interval_of(response.start, clock.edges)
            entered = 1 - clock.order.entered_share
            add(clock.hazard, first, np.where(first == cell, np.minimum(entered, passed), entered), -1)
        elif period[0] > 0:
            add(clock.hazard, 0 * cell, 0, -1)
        if isinstance(clock, Subdistribution):
            own = (response.cause == COMPETING) / clock.uncensored[cell]
            add(clock.hazard * clock.uncensored, np.full(len(cell), len(clock.hazard) - 1), 1, own)
            add(clock.hazard * clock.uncensored, cell, 1, -own)

    def sum_covering(self, per_row: Floats) -> Floats:
        """From (rows, ...) to (intervals, ...)."""
        return np.asarray(sum(leg.sum_covering(per_row) for leg in self._legs))

    def sum_within(self, per_interval: Floats) -> Floats:
        """From (intervals, ...) to (rows, ...)."""
        return np.asarray(sum(leg.sum_within(per_interval) for leg in self._legs))


class _Leg:
    """``weight`` times the part of each interval that lies before ``until``."""

    def __init__(self, until: Floats, edges: Floats, weight: Floats) -> None:
        self._last = interval_of(until, edges)
        self._widths = np.diff(edges)
        self._whole = Prefixes(self._last, len(self._widths))
        self._weight = weight
        self._part = weight * (until - edges[self._last])

    def sum_covering(self, per_row: Floats) -> Floats:
        whole = scale_rows(self._whole.sum_covering(scale_rows(per_row, self._weight)), self._widths)
        return np.asarray(whole + by_group(self._last, len(self._widths)) @ scale_rows(per_row, self._part))

    def sum_within(self, per_interval: Floats) -> Floats:
        whole = scale_rows(self._whole.sum_within(scale_rows(per_interval, self._widths)), self._weight)
        return whole + scale_rows(per_interval[self._last], self._part)
