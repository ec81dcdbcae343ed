"""The sums that are released, each with the most that one patient can move it (in L2 norm).

Every statistic is a sum of one bounded vector per patient, given public or already released values.
docs/privacy.md has the argument in full.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedsurv.arrays import Bools, Floats
from fedsurv.schema import Schema
from fedsurv.stats.timegrid import interval_of
from fedsurv.study import Study
from fedsurv.synthesis.life_table import CELLS, INTERVALS, cell_of, life_table_edges, timing_scores
from fedsurv.synthesis.probes import Probe, Projection, Sum, Width
from fedsurv.synthesis.unit_scale import UnitScale
from fedsurv.tables.cohort import Cohort

HISTOGRAM_POINTS = 13
MISSING_WEIGHT = 0.5
COUNT_WEIGHT = 0.7

# The first three ask about linear effects: at no effect, and then at the fit so far.
ScoreName = Literal["linear", "refined", "final", "curved", "drifting", "interacting"]
LINEAR_SCORES: tuple[ScoreName, ...] = ("linear", "refined", "final")


@dataclass(frozen=True)
class Patients:
    """Real rows, as the statistics read them. They never leave a site."""

    units: Floats  # (patients, terms)
    time: Floats
    event: Bools

    @staticmethod
    def of(study: Study, cohort: Cohort) -> "Patients":
        return Patients(UnitScale(study.covariates).to_units(cohort.values), cohort.time, cohort.event)


@dataclass(frozen=True)
class Statistic:
    size: int
    sensitivity: float
    exact: Callable[[Patients], Floats]  # (size,)


class Noisy(Schema):
    values: list[Sum]
    noise: Width  # the standard deviation of what was added to each value

    def averaged_with(self, other: "Noisy") -> "Noisy":
        """Two releases of one statistic are as good as one that spends the shares of both."""
        precisions = np.array([self.noise, other.noise]) ** -2.0
        values = np.average([self.values, other.values], axis=0, weights=precisions)
        return Noisy(values=values.tolist(), noise=float(precisions.sum() ** -0.5))


class Score(Schema):
    probe: Probe
    sums: Noisy


class Marginals(Schema):
    """The first releases, each about one thing at a time."""

    life_table: Noisy
    timing: Noisy | None = None
    means: Noisy
    histograms: Noisy | None = None


class Released(Marginals):
    """All that synthetic patients are drawn from: of one site, or under the joint method of all."""

    projection: Projection
    lengths: Noisy | None = None
    second_moments: Noisy | None
    scores: dict[ScoreName, Score]


class Catalogue:
    """The statistics that can be asked of a study's patients."""

    def __init__(self, study: Study) -> None:
        self.scale = UnitScale(study.covariates)
        self.edges = life_table_edges(study.outcome)
        self._with_missing = study.missing == "impute"

    def life_table(self) -> Statistic:
        """The patients in each cell. A patient adds 1 to one cell."""

        def exact(patients: Patients) -> Floats:
            cells = cell_of(patients.time, patients.event, self.edges)
            return np.bincount(cells, minlength=CELLS).astype(np.float64)

        return Statistic(CELLS, 1.0, exact)

    def timing(self) -> Statistic:
        """The sum of ``timing_scores`` in each interval. With the life table it gives the time at risk."""

        def exact(patients: Patients) -> Floats:
            scores = timing_scores(patients.time, patients.event, self.edges)
            return np.bincount(interval_of(patients.time, self.edges), scores, INTERVALS).astype(np.float64)

        return Statistic(INTERVALS, 1.0, exact)

    def means(self) -> Statistic:
        """The patient count, each term's sum about its middle, and if imputed each covariate's missing count.

        The counts are scaled by ``COUNT_WEIGHT`` and ``MISSING_WEIGHT``. A missing value adds to its own
        count instead of to the sum, so it needs no further budget.
        """
        scale = self.scale
        counted = [block[0] for block in scale.blocks if self._with_missing]

        def exact(patients: Patients) -> Floats:
            units = patients.units
            missing = MISSING_WEIGHT * np.isnan(units[:, counted]).sum(axis=0)
            sums = np.nansum(units - scale.middle, axis=0)
            return np.concatenate([[COUNT_WEIGHT * len(units)], sums, missing])

        # A block of k terms is farthest from its middle, 1 / (k + 1) each, when one of them is 1.
        terms = np.bincount(scale.owner)
        farthest = np.maximum((terms**2 + terms - 1) / (terms + 1) ** 2, MISSING_WEIGHT**2)
        sensitivity = float(np.sqrt(COUNT_WEIGHT**2 + farthest.sum()))
        return Statistic(1 + len(scale) + len(counted), sensitivity, exact)

    def histograms(self) -> Statistic:
        """Those of the m numeric terms, end to end.

        Each value is shared between its two nearest points, which keeps the mean. The sensitivity is sqrt(m).
        """
        numeric = self.scale.numeric

        def exact(patients: Patients) -> Floats:
            counts = []
            for column in patients.units[:, numeric].T:
                place = column[~np.isnan(column)] * (HISTOGRAM_POINTS - 1)
                below = np.minimum(place.astype(int), HISTOGRAM_POINTS - 2)
                upper_share = place - below
                counts.append(
                    np.bincount(below, 1 - upper_share, HISTOGRAM_POINTS)
                    + np.bincount(below + 1, upper_share, HISTOGRAM_POINTS)
                )
            return np.concatenate(counts)

        return Statistic(len(numeric) * HISTOGRAM_POINTS, float(np.sqrt(len(numeric))), exact)

    def lengths(self, projection: Projection) -> Statistic:
        """The sum of ``length_scores``, which tells the spread that shortening the rows hides."""

        def exact(patients: Patients) -> Floats:
            return np.array([length_scores(patients.units, projection, self.scale).sum()])

        return Statistic(1, 1.0, exact)

    def second_moments(self, projection: Projection) -> Statistic:
        """sum_i z_i z_i' over the projected rows z_i, packed. The sensitivity is radius^2."""

        def exact(patients: Patients) -> Floats:
            rows = projection(patients.units)
            return pack_symmetric(rows.T @ rows)

        terms = len(self.scale)
        return Statistic(terms * (terms + 1) // 2, projection.radius**2, exact)

    def score(self, probe: Probe) -> Statistic:
        """sum_i s_i z_i over the probe's rows z_i, for each of its scores s_i in turn.

        A patient's scores have a length of at most 1, so the sensitivity is the radius.
        """

        def exact(patients: Patients) -> Floats:
            rows = probe.rows(patients.units, self.scale)
            scores = probe.scores(patients.units, patients.time[:, None], patients.event[:, None], self.edges)
            return np.concatenate([score[:, 0] @ rows for score in scores])

        size = len(probe.projection.centre) * (2 if probe.censoring_scores else 1)
        return Statistic(size, probe.projection.radius, exact)

    def behind(self, released: Released) -> list[tuple[Statistic, Noisy]]:
        """Pair each release with its statistic."""
        pairs = [
            (self.life_table(), released.life_table),
            (self.timing(), released.timing),
            (self.means(), released.means),
            (self.histograms(), released.histograms),
            (self.lengths(released.projection), released.lengths),
            (self.second_moments(released.projection), released.second_moments),
            *((self.score(score.probe), score.sums) for score in released.scores.values()),
        ]
        return [(statistic, noisy) for statistic, noisy in pairs if noisy]

    def check(self, released: Released) -> None:
        """Raise ValueError unless every statistic has the shape that the study's covariates give it."""
        probes = {name: score.probe for name, score in released.scores.items()}
        if not (
            "linear" in probes
            and len(released.projection.centre) == len(self.scale)
            and all(
                probe.fits(self.scale)
                and (bool(probe.fold_at), bool(probe.pairs)) == (name == "curved", name == "interacting")
                for name, probe in probes.items()
            )
            and all(len(noisy.values) == statistic.size for statistic, noisy in self.behind(released))
        ):
            raise ValueError("its statistics do not fit the study's covariates")


def length_scores(units: Floats, projection: Projection, scale: UnitScale) -> Floats:
    """Return (r - 1) / (r + 1) for each patient, where r is the mean square of their standardised numbers."""
    standardised = np.nan_to_num((units - projection.centre) / projection.spread)[:, scale.numeric]
    mean_square = (standardised**2).sum(axis=1) / max(len(scale.numeric), 1)
    return np.asarray((mean_square - 1) / (mean_square + 1))


def pack_symmetric(matrix: Floats) -> Floats:
    """Return the upper triangle of a matrix (n, n), with shape (n (n + 1) / 2,).

    Entries off the diagonal are multiplied by sqrt(2). That keeps the Frobenius norm, and halves the variance
    of their noise once they are unpacked.
    """
    row, column = np.triu_indices(len(matrix))
    return np.asarray(matrix[row, column] * np.where(row == column, 1, np.sqrt(2)))


def unpack_symmetric(packed: Floats, size: int) -> Floats:
    """Invert ``pack_symmetric``."""
    row, column = np.triu_indices(size)
    matrix = np.empty((size, size))
    matrix[row, column] = matrix[column, row] = packed / np.where(row == column, 1, np.sqrt(2))
    return matrix
