"""Outcomes as cells of a life table on public intervals.

The cells are: an event in each interval, a censoring in each interval, and event-free at ``max_time``.
Within an interval the hazard is constant and censoring is uniform.
"""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.stats.timegrid import interval_of
from fedsurv.study import Outcome

INTERVALS = 8
CELLS = 2 * INTERVALS + 1
# How far the log rates may stray where the counts do not say: step by step, in trend, and overall.
EVENT_ROUGHNESS = 0.5
CENSORING_ROUGHNESS = 1.2
TREND_SPREAD = 0.35
LEVEL_SPREAD = 2.0


def life_table_edges(outcome: Outcome) -> Floats:
    """Narrow at first, where hazards change fastest, and with the horizon on an edge."""
    edges = outcome.max_time * np.linspace(0, 1, INTERVALS + 1) ** 2
    if outcome.horizon < outcome.max_time:
        edges[1 + np.argmin(abs(edges[1:-1] - outcome.horizon))] = outcome.horizon
    return edges


def cell_of(time: Floats, event: Bools, edges: Floats) -> Ints:
    censored = np.where(time >= edges[-1], CELLS - 1, INTERVALS + interval_of(time, edges))
    return np.where(event, interval_of(time, edges), censored)


@dataclass(frozen=True)
class LifeTable:
    """Per interval: the cumulative hazard, maybe with a row per patient, and the chance of censoring."""

    hazard: Floats
    censoring: Floats

    @staticmethod
    def smooth(shares: Floats, error: Floats, edges: Floats) -> "LifeTable":
        """The most probable table given noisy cell shares, which may be negative."""
        from scipy.optimize import least_squares

        widths = np.diff(edges) / edges[-1]

        def table(log_rates: Floats) -> LifeTable:
            events, censorings = np.exp(log_rates.reshape(2, INTERVALS)) * widths
            return LifeTable(events, -np.expm1(-censorings))

        def misfit(log_rates: Floats) -> Floats:
            events, censorings = log_rates.reshape(2, INTERVALS)
            return np.concatenate(
                [
                    (table(log_rates).cell_shares() - shares) / error,
                    _surprise(events, EVENT_ROUGHNESS),
                    _surprise(censorings, CENSORING_ROUGHNESS),
                ]
            )

        return table(least_squares(misfit, np.zeros(2 * INTERVALS), bounds=(-15, 15), ftol=1e-4).x)

    def cell_shares(self) -> Floats:
        hazard = np.maximum(self.hazard, 1e-12)
        censored = self.censoring * -np.expm1(-hazard) / hazard
        passing = (1 - self.censoring) * np.exp(-hazard)
        past = np.cumprod(passing, axis=-1)
        entering = np.concatenate([np.ones_like(past[..., :1]), past[..., :-1]], axis=-1)
        events = np.maximum(1 - passing - censored, 0)
        return np.concatenate([entering * events, entering * censored, past[..., -1:]], axis=-1)

    def martingale_residuals(self, weights: Floats) -> Floats:
        """Observed minus expected events for a patient in each cell, with a weight for each interval.

        Their mean is zero however long a patient can be followed. So a covariate that only goes with
        the length of follow-up, such as the year of diagnosis, shows no effect.
        """
        hazard = np.maximum(self.hazard, 1e-12)
        failing = -np.expm1(-hazard)
        passed = -np.cumsum(failing * weights)
        entered, event = passed + failing * weights, passed + weights
        reaching_censoring = failing / hazard
        censored = event + (entered - event) / reaching_censoring
        return np.concatenate([event, censored, passed[-1:]])

    def bounded_weights(self, steepness: float) -> Floats:
        """Weights that keep the residuals within -1 and 1. A steepness of 1 gives Peto's Wilcoxon test."""
        weights, expected = [], 0.0
        for failing in np.clip(-np.expm1(-self.hazard), 1e-9, 1 - 1e-9):
            weights.append(min((1 + expected) / (1 - failing), (1 - expected) * min(steepness, 1 / failing)))
            expected += failing * weights[-1]
        return np.array(weights)

    def lateness(self) -> Floats:
        """Where each interval lies among the events, from -1 (first) to 1 (last)."""
        events = self.cell_shares()[:INTERVALS] + 1e-12
        return np.asarray((2 * np.cumsum(events) - events) / events.sum() - 1)

    def draw(self, edges: Floats, random: np.random.Generator) -> tuple[Floats, Bools]:
        """A time and an event flag for each row of ``hazard``."""
        shape, starts, widths = self.hazard.shape, edges[:-1], np.diff(edges)
        wait = random.exponential(size=shape) / np.maximum(self.hazard, 1e-12)
        event_time = np.where(wait < 1, starts + wait * widths, np.inf).min(axis=1)
        leaves = random.random(shape) < self.censoring
        censoring_time = np.where(leaves, starts + random.random(shape) * widths, edges[-1]).min(axis=1)
        return np.minimum(event_time, censoring_time), event_time <= censoring_time


def _surprise(log_rates: Floats, roughness: float) -> Floats:
    """Standardised departures from a random walk with a trend."""
    steps = np.diff(log_rates)
    overall = [steps.mean() / TREND_SPREAD, log_rates.mean() / LEVEL_SPREAD]
    return np.concatenate([(steps - steps.mean()) / roughness, overall])
