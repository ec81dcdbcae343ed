"""The estimating equations: the released scores, minus those that drawn patients would give.

Drawn patients are probed as the real ones were. That undoes the bias from shortening rows and bounding
scores. Their censoring follows their covariates, so it is no source of bias either.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats, Ints
from fedsurv.synthesis.labeller import Labeller
from fedsurv.synthesis.life_table import INTERVALS, PARTS, LifeTable
from fedsurv.synthesis.margins import Margins
from fedsurv.synthesis.network import Dependence
from fedsurv.synthesis.statistics import Catalogue, Released, ScoreName, unpack_symmetric

# The relative error in an expected score that comes from the shape of the drawn covariates.
MODEL_ERROR = 0.03
CENSORING_ERROR = 0.005
LARGEST_HAZARD_ERROR = 0.3  # in an interval's log hazard, which is smoothed
UNSEEN_CORRELATION = 0.15  # the standard deviation of one that nothing was released about

Key = tuple[ScoreName, int]  # a probe, and which of its scores


@dataclass(frozen=True)
class _Column:
    """One score of one probe, as it would see the drawn patients."""

    rows: Floats  # (patients, width)
    scores: Floats  # (patients or 1, outcome nodes)
    on_moments: Floats  # (terms, width): the regression of its rows on those of the second moments
    released: Floats  # (width,)
    noise: float


@dataclass(frozen=True)
class Equations:
    residual: Floats  # (scores,)
    jacobian: Floats  # of the expected scores, (scores, effects)
    variance: Floats  # of the residual, (scores, scores)


class Population:
    """The patients drawn for one set of releases. ``seen`` is their units with some values missing."""

    def __init__(
        self, catalogue: Catalogue, released: Released, margins: Margins, units: Floats, seen: Floats
    ) -> None:
        self.released = released
        self.margins = margins
        self.scale = catalogue.scale
        self.units = units
        self._per_row = margins.size / len(units)
        projected = released.projection(seen)
        self._centred = projected - projected.mean(axis=0)
        gram = self._centred.T @ self._centred
        self._inverse = np.linalg.inv(gram + 1e-6 * len(units) * np.eye(len(gram)))
        self.drawn_moments = self._per_row * np.diag(gram)
        self.excess_moments = np.zeros_like(gram)
        if moments := released.second_moments:
            expected = self._per_row * projected.T @ projected
            self.excess_moments = unpack_symmetric(np.array(moments.values), len(gram)) - expected
        self.columns: dict[Key, _Column] = {}
        for name, score in released.scores.items():
            rows = score.probe.rows(seen, catalogue.scale)
            on_moments = self._regress(rows)
            scores = score.probe.scores(seen, *margins.outcomes.nodes(catalogue.edges), catalogue.edges)
            for number, sums in enumerate(np.reshape(score.sums.values, (len(scores), -1))):
                self.columns[name, number] = _Column(rows, scores[number], on_moments, sums, score.sums.noise)

    def equations(
        self, labeller: Labeller, keys: Sequence[Key], correlation_error: float | None
    ) -> tuple[Equations, Floats]:
        """Return the equations of these scores, and their expected values.

        Errors in the drawn correlations add to the variance. ``correlation_error`` is their variance, for
        this population's share. With None they are corrected by the released moments, which has no bias.
        """
        columns = [self.columns[key] for key in keys]
        features = labeller.features(self.units)
        tables = labeller.life_tables(features, self.margins.outcomes).refined()
        shares = tables.cell_shares()
        means = [np.vecdot(shares, column.scores) for column in columns]
        expected = self._per_row * np.concatenate([m @ c.rows for m, c in zip(means, columns, strict=True)])
        residual = np.concatenate([column.released for column in columns]) - expected

        exits = [_by_interval(part) + 1e-12 for part in np.split(shares[:, :-1], 2, axis=1)]
        # The baselines absorb any change that is common to those who exit in an interval.
        typical = {
            effect: exits[effect == "censoring"].T @ each / exits[effect == "censoring"].sum(axis=0)[:, None]
            for effect, each in features.items()
        }
        jacobian = []
        by_hazard = []
        slopes_of = _slopes(tables)
        for column in columns:
            slopes = slopes_of(shares * column.scores)
            by_rate = [column.rows.T @ slope for slope in slopes]
            blocks = []
            for effect, values in features.items():
                shape = labeller.time_shape(effect)
                rate = effect == "censoring"
                own = (column.rows.T * (slopes[rate] @ shape)) @ values
                blocks.append(own - (by_rate[rate] * shape) @ typical[effect])
            jacobian.append(self._per_row * np.hstack(blocks))
            by_hazard.append(self._per_row * by_rate[0])

        trends = [self._regress(mean) for mean in means]
        if correlation_error is None:
            residual -= np.concatenate(
                [c.on_moments.T @ (self.excess_moments @ t) for c, t in zip(columns, trends, strict=True)]
            )
        variance = (
            self._sampling_variance(columns, shares, means, trends)
            + self._moment_variance(correlation_error) * _leak(columns, trends)
            + self._margin_variance(np.vstack(by_hazard), expected)
            + np.diag(np.concatenate([np.full(len(c.released), c.noise**2) for c in columns]))
        )
        return Equations(residual, np.vstack(jacobian), variance), expected

    def _regress(self, values: Floats) -> Floats:
        return np.asarray(self._inverse @ (self._centred.T @ values))

    def _sampling_variance(
        self, columns: list[_Column], shares: Floats, means: list[Floats], trends: list[Floats]
    ) -> Floats:
        """Given the covariates' first two moments. All scores are of the same patients, so they covary."""
        levels = [mean.mean() for mean in means]
        rests = [m - level - self._centred @ t for m, level, t in zip(means, levels, trends, strict=True)]
        # An error in the covariates' means shifts every row, and so counts as far as a mean score is not 0.
        shift = self.margins.size * self.margins.mean_error
        blocks: dict[tuple[int, int], Floats] = {}
        for a, first in enumerate(columns):
            weighted = shares * first.scores
            for b, second in enumerate(columns[: a + 1]):
                covariance = np.vecdot(weighted, second.scores) - means[a] * means[b]
                covariance += rests[a] * rests[b] + shift * levels[a] * levels[b]
                blocks[a, b] = self._per_row * (first.rows.T * covariance) @ second.rows
                blocks[b, a] = blocks[a, b].T
        return np.block([[blocks[a, b] for b in range(len(columns))] for a in range(len(columns))])

    def _moment_variance(self, correlation_error: float | None) -> float:
        """Of one second moment off the diagonal."""
        moments = self.released.second_moments
        if correlation_error is not None:
            return float(correlation_error * self.drawn_moments.mean() ** 2)
        return (
            moments.noise**2 / 2 if moments else float((UNSEEN_CORRELATION * self.drawn_moments.mean()) ** 2)
        )

    def _margin_variance(self, by_hazard: Floats, expected: Floats) -> Floats:
        """From the noise in the life table and in the number of patients."""
        events = self.margins.size * self.margins.outcomes.cell_shares()[:INTERVALS]
        hazard_variance = 1 / ((events / self.released.life_table.noise) ** 2 + LARGEST_HAZARD_ERROR**-2)
        from_size = self.margins.size_error * np.outer(expected, expected)
        return np.asarray((by_hazard * hazard_variance) @ by_hazard.T + from_size)


def pooled_equations(
    labeller: Labeller,
    populations: Sequence[Population],
    names: Sequence[ScoreName],
    dependence: Dependence,
    *,
    unshrunk: bool = False,
) -> Equations:
    """Add up the sites' equations for these probes, each site weighted by its precision."""
    places: dict[Key, Ints] = {}
    size = 0
    for population in populations:
        for key, column in population.columns.items():
            if key[0] in names and key not in places:
                places[key] = np.arange(size, size := size + len(column.released))
    residual = np.zeros(size)
    expected = np.zeros(size)
    jacobian = np.zeros((size, len(labeller.coefficients)))
    variance = np.zeros((size, size))
    # An error that all sites share weighs as much as this many times its variance at each.
    sizes = np.array([population.margins.size for population in populations])
    shared = None if unshrunk else dependence.error * sizes.sum() ** 2 / (sizes @ sizes)
    for population in populations:
        keys = [key for key in population.columns if key in places]
        own, own_expected = population.equations(labeller, keys, shared)
        at = np.concatenate([places[key] for key in keys])
        weights = _weights(own, [len(places[key]) for key in keys])
        residual[at] += weights * own.residual
        expected[at] += weights * own_expected
        jacobian[at] += weights[:, None] * own.jacobian
        variance[np.ix_(at, at)] += np.outer(weights, weights) * own.variance
    for (_, is_of_censoring), at in places.items():
        # Whether the last few of a group are still followed decides much, so this score is matched closely.
        expected[at] *= CENSORING_ERROR / MODEL_ERROR if is_of_censoring else 1
    # An error that scales all effects widens an interval, but is no reason to shrink them further.
    variance += (MODEL_ERROR**2 + unshrunk * dependence.sd_error) * np.outer(expected, expected)
    variance += MODEL_ERROR**2 * np.diag(expected**2)
    return Equations(residual, jacobian, variance)


def _weights(equations: Equations, widths: list[int]) -> Floats:
    """Return each score's slope over its variance, as means within columns of these ``widths``."""
    column = np.repeat(np.arange(len(widths)), widths)
    slope = np.sqrt(np.bincount(column, (equations.jacobian**2).sum(axis=1)) / widths)
    return np.asarray((slope * widths / np.bincount(column, np.diag(equations.variance)))[column] + 1e-12)


def variance_ratios(populations: Sequence[Population]) -> tuple[Floats, Floats]:
    """Return each term's real variance over its drawn one, and the error in that, both (terms,).

    The evidence is the released second moments, weighed against how well the margins fix the variance.
    """
    information = np.zeros(populations[0].units.shape[1])
    evidence = np.zeros_like(information)
    for population in populations:
        if moments := population.released.second_moments:
            information += (population.drawn_moments / moments.noise) ** 2
            evidence += population.drawn_moments * np.diag(population.excess_moments) / moments.noise**2
    # An indicator's variance follows from its share.
    margins = [population.margins for population in populations]
    share = np.average([each.means for each in margins], axis=0, weights=[each.size for each in margins])
    share_variance = 1 / sum(
        (each.size / p.released.means.noise) ** 2 for each, p in zip(margins, populations, strict=True)
    )
    prior_variance = share_variance * ((1 - 2 * share) / (share * (1 - share))) ** 2 + 1e-4
    prior_variance[populations[0].scale.numeric] = 1.0
    variance = 1 / (information + 1 / prior_variance)
    return 1 + variance * evidence, np.sqrt(variance)


def events_error(populations: Sequence[Population]) -> float:
    """Return the relative standard error in the number of events, which every slope is proportional to."""
    tables = [population.released.life_table for population in populations]
    events = sum(sum(table.values[:INTERVALS]) for table in tables)
    return float(np.sqrt(INTERVALS * sum(table.noise**2 for table in tables)) / max(events, 1e-9))


def _by_interval(parts: Floats) -> Floats:
    """From (patients, INTERVALS * PARTS) to sums (patients, INTERVALS)."""
    return np.asarray(parts @ np.repeat(np.eye(INTERVALS), PARTS, axis=0))


def _slopes(refined: LifeTable) -> Callable[[Floats], list[Floats]]:
    """Return what gives the derivatives of each patient's mean score in the log rates of both exits.

    It takes each outcome's probability times its score. Its results, for events and for censoring, have
    shape (patients, INTERVALS). A derivative is the mean of the score times that of the outcome's log
    probability. In a part with the rate r that is r / (exp(r) - 1) for an exit, -r for passing it, and a
    fraction of -r for the other exit.
    """
    hazard = np.clip(refined.hazard, 1e-9, 30)
    censoring = np.clip(-np.log1p(-np.minimum(refined.censoring, 1 - 1e-12)), 1e-9, 30)
    own_exit = [rate / np.expm1(rate) for rate in (hazard, censoring)]
    other_exit = [hazard * refined.timing, np.minimum(censoring, 2) / 2]

    def slopes(weighted: Floats) -> list[Floats]:
        events, censorings = np.split(weighted[:, :-1], 2, axis=1)
        passing = weighted.sum(axis=1, keepdims=True) - np.cumsum(events + censorings, axis=1)
        return [
            _by_interval(events * own_exit[0] - hazard * passing - censorings * other_exit[0]),
            _by_interval(censorings * own_exit[1] - censoring * passing - events * other_exit[1]),
        ]

    return slopes


def _leak(columns: list[_Column], trends: list[Floats]) -> Floats:
    """Return the scores' covariance per unit of variance in the second moments.

    A wrong correlation lends one covariate's effect to another. With rows A'z and a mean score t'z, a
    symmetric error E in sum z z' moves the score by A'E t.
    """
    return np.block(
        [
            [
                (t @ u) * first.on_moments.T @ second.on_moments
                + np.outer(u @ first.on_moments, t @ second.on_moments)
                for second, u in zip(columns, trends, strict=True)
            ]
            for first, t in zip(columns, trends, strict=True)
        ]
    )
