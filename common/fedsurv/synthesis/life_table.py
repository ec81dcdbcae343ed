"""Outcomes as cells of a life table on public intervals.

The cells are: an event in each interval, a censoring in each interval, and event-free at ``max_time``.
Within an interval the hazard is constant, and the share of its censorings that come before the fraction u of
it is u^a. So follow-up can end early or late in an interval, as it does at a fixed date.
"""

from dataclasses import dataclass, field

import numpy as np

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.stats.timegrid import interval_of
from fedsurv.study import Outcome

INTERVALS = 8
CELLS = 2 * INTERVALS + 1
PARTS = 3  # of an interval, for taking means over outcomes
# The prior standard deviations of the log rates: of each step, of their trend, and of their level.
EVENT_STEP_SD = 0.5
CENSORING_STEP_SD = 1.2
TREND_SD = 0.35
LEVEL_SD = 2.0


def life_table_edges(outcome: Outcome) -> Floats:
    """Return public edges that are closest at first, where hazards change fastest. One is the horizon."""
    edges = outcome.max_time * np.linspace(0, 1, INTERVALS + 1) ** 2
    if outcome.horizon < outcome.max_time:
        edges[1 + np.argmin(abs(edges[1:-1] - outcome.horizon))] = outcome.horizon
    return edges


def cell_of(time: Floats, event: Bools, edges: Floats) -> Ints:
    """Return each patient's cell, from 0 to CELLS - 1."""
    censored = np.where(time >= edges[-1], CELLS - 1, INTERVALS + interval_of(time, edges))
    return np.where(event, interval_of(time, edges), censored)


def timing_scores(time: Floats, event: Bools, edges: Floats) -> Floats:
    """Return where in its interval each patient was censored, from -1 to 1, and 0 for all other patients."""
    place = np.interp(time, edges, np.arange(len(edges))) - interval_of(time, edges)
    return np.where(event | (time >= edges[-1]), 0, 2 * place - 1)


@dataclass(frozen=True)
class LifeTable:
    """The distribution of outcomes, as each interval's cumulative hazard and probability of censoring.

    Both have shape (INTERVALS,), or (patients, INTERVALS).
    """

    hazard: Floats
    censoring: Floats
    # The mean fraction of each interval at which its censorings come. All patients share it.
    timing: Floats = field(default_factory=lambda: np.full(INTERVALS, 0.5))

    @staticmethod
    def smooth(shares: Floats, standard_error: Floats, timing: Floats, edges: Floats) -> "LifeTable":
        """Return the posterior mode given noisy shares of the cells (CELLS,), which may be negative.

        It minimises |(cell_shares - shares) / standard_error|^2 plus the squared ``_prior_residuals`` of the
        log rates of events and of censoring.
        """
        from scipy.optimize import least_squares

        widths = np.diff(edges) / edges[-1]

        def table(log_rates: Floats) -> LifeTable:
            events, censorings = np.exp(log_rates.reshape(2, INTERVALS)) * widths
            return LifeTable(events, -np.expm1(-censorings), timing)

        def residuals(log_rates: Floats) -> Floats:
            events, censorings = log_rates.reshape(2, INTERVALS)
            return np.concatenate(
                [
                    (table(log_rates).cell_shares() - shares) / standard_error,
                    _prior_residuals(events, EVENT_STEP_SD),
                    _prior_residuals(censorings, CENSORING_STEP_SD),
                ]
            )

        return table(least_squares(residuals, np.zeros(2 * INTERVALS), bounds=(-15, 15), ftol=1e-4).x)

    def cell_shares(self) -> Floats:
        """Return the probability of each cell, with shape (CELLS,) or (patients, CELLS).

        A patient who enters an interval with the hazard h and the censoring c has the event, unless they

            pass it, with probability (1 - c) exp(-h)
            or are censored, with probability about c ((1 - exp(-h)) / h)^(2 timing)
        """
        hazard = np.maximum(self.hazard, 1e-12)
        censored = self.censoring * (-np.expm1(-hazard) / hazard) ** (2 * self.timing)
        passing = (1 - self.censoring) * np.exp(-hazard)
        surviving = np.cumprod(passing, axis=-1)
        entering = np.concatenate([np.ones_like(surviving[..., :1]), surviving[..., :-1]], axis=-1)
        events = np.maximum(1 - passing - censored, 0)
        return np.concatenate([entering * events, entering * censored, surviving[..., -1:]], axis=-1)

    def refined(self) -> "LifeTable":
        """Return the same distribution, with each interval cut into PARTS."""
        power = self._power()[:, None]
        ends = np.linspace(0, 1, PARTS + 1)
        reached = ends**power
        shares = np.diff(reached)
        places = power / (power + 1) * np.diff(ends * reached) / shares
        censoring = np.repeat(self.censoring, PARTS, axis=-1)
        return LifeTable(
            np.repeat(self.hazard, PARTS, axis=-1) / PARTS,
            censoring * shares.ravel() / np.maximum(1 - censoring * reached[:, :-1].ravel(), 1e-12),
            ((places - ends[:-1]) * PARTS).ravel(),
        )

    def nodes(self, edges: Floats) -> tuple[Floats, Bools]:
        """Return a time and an event flag for each cell of the ``refined`` table, both (1, cells)."""
        parts = np.arange(INTERVALS * PARTS)
        places = np.concatenate([parts + 0.5, parts + self.refined().timing, [len(parts)]]) / PARTS
        time = np.interp(places, np.arange(len(edges)), edges)
        event = np.arange(len(places)) < len(parts)
        return time[None], event[None]

    def _power(self) -> Floats:
        return self.timing / (1 - self.timing)

    def censoring_residuals(self) -> Floats:
        """Return a score in [-1, 1] for each cell: high if censored early, and low if not censored for long.

        It is censored * G - (1 - G), for the chance G of not being censored by the interval's middle.
        """
        followed = np.cumprod(np.append(1, 1 - self.censoring))
        middle = (followed[:-1] + followed[1:]) / 2
        return np.concatenate([middle - 1, 2 * middle - 1, followed[-1:] - 1])

    def martingale_residuals(self, weights: Floats) -> Floats:
        """Return observed minus expected events for a patient in each cell, with shape (CELLS,).

        With weights w (INTERVALS,) and q_j = 1 - exp(-hazard_j), an event in interval k has the residual
        w_k - sum_{j <= k} w_j q_j, and passing all intervals has -sum_j w_j q_j. A censoring has the value
        that makes the expected gain within its interval zero.
        """
        hazard = np.maximum(self.hazard, 1e-12)
        failing = -np.expm1(-hazard)
        passed = -np.cumsum(failing * weights)
        entered = passed + failing * weights
        event = passed + weights
        reaching_censoring = failing / hazard
        censored = event + (entered - event) / reaching_censoring
        return np.concatenate([event, censored, passed[-1:]])

    def bounded_weights(self, steepness: float) -> Floats:
        """Return weights (INTERVALS,) that keep the martingale residuals within -1 and 1.

        A steepness of 1 gives the weights of Peto's Wilcoxon test.
        """
        weights = []
        expected = 0.0
        for failing in np.clip(-np.expm1(-self.hazard), 1e-9, 1 - 1e-9):
            weights.append(min((1 + expected) / (1 - failing), (1 - expected) * min(steepness, 1 / failing)))
            expected += failing * weights[-1]
        return np.array(weights)

    def lateness(self) -> Floats:
        """Return where each interval lies among the events, from -1 (first) to 1 (last)."""
        events = self.cell_shares()[:INTERVALS] + 1e-12
        return np.asarray((2 * np.cumsum(events) - events) / events.sum() - 1)

    def draw(self, edges: Floats, thresholds: Floats, random: np.random.Generator) -> tuple[Floats, Bools]:
        """Draw a time and an event flag for each row, whose event comes when its hazard hits a threshold."""
        shape = self.hazard.shape
        starts = edges[:-1]
        widths = np.diff(edges)
        before = np.cumsum(self.hazard, axis=1) - self.hazard
        wait = (thresholds[:, None] - before) / np.maximum(self.hazard, 1e-12)
        event_time = np.where(wait < 1, starts + wait * widths, np.inf)
        event_time = event_time[np.arange(len(wait)), (wait < 1).argmax(axis=1)]
        leaves = random.random(shape) < self.censoring
        censoring_time = np.where(
            leaves, starts + random.random(shape) ** (1 / self._power()) * widths, edges[-1]
        ).min(axis=1)
        return np.minimum(event_time, censoring_time), event_time <= censoring_time


def _prior_residuals(log_rates: Floats, step_sd: float) -> Floats:
    """Standardise the log rates' steps, trend and level under the prior, a random walk with a trend."""
    steps = np.diff(log_rates)
    overall = [steps.mean() / TREND_SD, log_rates.mean() / LEVEL_SD]
    return np.concatenate([(steps - steps.mean()) / step_sd, overall])
