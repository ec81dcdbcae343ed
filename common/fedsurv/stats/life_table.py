"""The product-limit estimate (Kaplan and Meier 1958), from counts on a fine grid that add across sites.

It is the one estimator behind curves, baselines, censoring weights and the time grid. Where each cell holds
one distinct time it is Kaplan-Meier's exactly. Elsewhere only the order within a cell is unknown.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from fedsurv.arrays import Floats, Ints
from fedsurv.stats.response import Response
from fedsurv.stats.timegrid import interval_of, running_totals, sum_by_interval

Z_95 = float(ndtri(0.975))
TIED_SHARE = 0.75  # the ``censored_share`` that divides tied times from continuous ones


@dataclass(frozen=True)
class LifeTable:
    """Each has shape (intervals,). ``entered`` is empty without delayed entry."""

    events: Floats
    censored: Floats
    entered: Floats

    @staticmethod
    def zeros(intervals: int, *, delayed: bool) -> "LifeTable":
        return LifeTable(np.zeros(intervals), np.zeros(intervals), np.zeros(intervals * delayed))

    @staticmethod
    def of(response: Response, edges: Floats, *, delayed: bool) -> "LifeTable":
        interval = interval_of(response.stop, edges)
        events = np.bincount(interval[response.event], minlength=len(edges) - 1).astype(np.float64)
        censored = np.bincount(interval, minlength=len(edges) - 1) - events
        entered = sum_by_interval(response.entered, np.ones(len(response)), edges) if delayed else np.zeros(0)
        return LifeTable(events, censored, entered)

    @staticmethod
    def before(response: Response, times: Floats, *, delayed: bool) -> "LifeTable":
        """Running counts, up to just before each of the sorted ``times``."""
        parts = response.stop[response.event], response.stop[~response.event], response.entered
        events, censored, entered = (np.searchsorted(np.sort(part), times).astype(float) for part in parts)
        return LifeTable(events, censored, entered if delayed else np.zeros(0))

    @property
    def patients(self) -> int:
        return round(float(self.events.sum() + self.censored.sum()))

    @property
    def entering(self) -> Floats:
        return self.entered if len(self.entered) else np.zeros(len(self.events))

    @property
    def at_start(self) -> Floats:
        """Those at risk just after each interval's start."""
        change = self.entering - self.events - self.censored
        return np.asarray(np.cumsum(change) - change + (0 if len(self.entered) else self.patients))


@dataclass(frozen=True)
class CellOrder:
    """How events lie among the censorings and entries of their own cell, as seen within each site.

    At a tied time the censored are still at risk, and those who enter are not yet. In continuous time half
    of each are. These sums over events tell which holds, and add across sites.
    """

    beside_censoring: float = 0.0  # the events that share a cell with a censoring
    censored_at_risk: float = 0.0  # the sum, over those, of the share of the cell's censored who are at risk
    beside_entry: float = 0.0
    entered_at_risk: float = 0.0

    @staticmethod
    def of(response: Response, edges: Floats) -> "CellOrder":
        times = np.sort(response.stop[response.event])
        cell = interval_of(times, edges)

        def shares_earlier(others: Floats) -> Floats:
            others = np.sort(others)
            before_cell = np.append(0, np.searchsorted(others, edges[1:], "right"))
            in_cell = np.diff(before_cell)[cell]
            return np.asarray(
                (np.searchsorted(others, times) - before_cell[cell])[in_cell > 0] / in_cell[in_cell > 0]
            )

        censored = shares_earlier(response.stop[~response.event])
        entered = shares_earlier(np.zeros(0) if response.start is None else response.start)
        return CellOrder(len(censored), len(censored) - censored.sum(), len(entered), entered.sum())

    @property
    def censored_share(self) -> float:
        return self.censored_at_risk / self.beside_censoring if self.beside_censoring else 1.0

    @property
    def entered_share(self) -> float:
        return self.entered_at_risk / self.beside_entry if self.beside_entry else 0.0


@dataclass(frozen=True)
class FineCounts:
    table: LifeTable
    order: CellOrder

    @staticmethod
    def zeros(edges: Floats, *, delayed: bool) -> "FineCounts":
        return FineCounts(LifeTable.zeros(len(edges) - 1, delayed=delayed), CellOrder())

    @staticmethod
    def of(response: Response, edges: Floats, *, delayed: bool) -> "FineCounts":
        return FineCounts(LifeTable.of(response, edges, delayed=delayed), CellOrder.of(response, edges))


@dataclass(frozen=True)
class SurvivalCurve:
    """Each has shape (times,). It is NaN once nobody is followed."""

    time: Floats
    survival: Floats
    lower: Floats
    upper: Floats


@dataclass(frozen=True)
class ProductLimit:
    """Arrays have shape (cells,), or (cells + 1,) where they are at the edges."""

    edges: Floats
    table: LifeTable
    order: CellOrder

    @staticmethod
    def of(counts: FineCounts, edges: Floats) -> "ProductLimit":
        return ProductLimit(edges, counts.table, counts.order)

    @cached_property
    def at_risk(self) -> Floats:
        """At each cell's events. The curve falls to zero only where it is certain that nobody is left."""
        table = self.table
        censored_gone = (1 - self.order.censored_share) * table.censored
        at_risk = table.at_start - censored_gone + self.order.entered_share * table.entering
        others = table.at_start + table.entering - table.events
        all_tied = self.order.censored_share == 1 and self.order.entered_share == 0
        certain = (abs(others) < 1e-9) | (all_tied & (at_risk == table.events))
        return np.asarray(np.where(certain, table.events, np.maximum(at_risk, table.events + 0.5)))

    @cached_property
    def hazard(self) -> Floats:
        """d / n, for d events among n at risk."""
        events = self.table.events
        return np.asarray(np.divide(events, self.at_risk, out=np.zeros(len(events)), where=events > 0))

    @cached_property
    def cumulative_hazard(self) -> Floats:
        return running_totals(self.hazard)

    @cached_property
    def survival(self) -> Floats:
        return np.append(1.0, np.cumprod(1 - self.hazard))

    def greenwood(self, weight: Floats | float = 1) -> Floats:
        """The variance of log S: the sum of d / (n (n - d)), each times ``weight``, until S is zero."""
        left = self.at_risk - self.table.events
        return running_totals(weight * np.divide(self.hazard, left, out=np.zeros(len(left)), where=left > 0))

    def median_follow_up(self) -> float:
        """By the reverse Kaplan-Meier estimate (Schemper and Smith 1996), or NaN if that stays over half."""
        table = self.table
        exposed = table.at_start + table.entering - self.order.censored_share * table.events
        leaving = np.divide(table.censored, exposed, out=np.zeros(len(exposed)), where=table.censored > 0)
        ends = self.edges[1:][np.cumprod(1 - leaving) <= 0.5]
        return float(ends[0]) if len(ends) else np.nan

    def time_at_risk(self) -> float:
        """Of all patients. An exit or entry is at its cell's end if times are tied, or else midway."""
        table = self.table
        times = self.edges[1:] - (1 - self.order.censored_share) * np.diff(self.edges)
        return float((table.events + table.censored - table.entering) @ times)

    def failed_before(self, times: Floats) -> Floats:
        """1 - S(t-), which is R's ``km`` transform of time."""
        return np.asarray(1 - self.survival[interval_of(times, self.edges)])

    def curve(self, cuts: Ints, power: Floats | float = 1, weight: Floats | float = 1) -> SurvivalCurve:
        """At some of the edges, with Greenwood's 95% band on the log-log scale.

        S is the product of 1 - d / n, with each cell's factor raised to ``power``.
        """
        table = self.table
        survival = np.append(1.0, np.cumprod((1 - self.hazard) ** power))[cuts]
        with np.errstate(divide="ignore", invalid="ignore"):
            variance = self.greenwood(weight)[cuts]
            log_log_se = np.nan_to_num(np.sqrt(variance) / -np.log(survival), nan=0, posinf=0, neginf=0)
        last_exit = np.flatnonzero(table.events + table.censored).max(initial=0)
        followed = np.append(0, cuts[:-1]) <= last_exit

        def shifted(z: float) -> Floats:
            with np.errstate(over="ignore"):
                return np.where(followed, survival ** np.exp(z * log_log_se), np.nan)

        times = np.where(cuts > 1, self.edges[cuts], 0)  # the first cell is the instant of time zero
        return SurvivalCurve(times, shifted(0), shifted(Z_95), shifted(-Z_95))
