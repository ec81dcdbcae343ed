"""The sums that a site releases, each with the most that one patient can move it (in L2 norm).

Every statistic is a sum of one bounded vector per patient, given public or already released values.
docs/privacy.md has the argument in full.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from fedsurv.arrays import Floats, Ints
from fedsurv.schema import Schema
from fedsurv.synthesis.life_table import CELLS
from fedsurv.synthesis.unit_scale import UnitScale

HISTOGRAM_POINTS = 13
MISSING_WEIGHT = 0.5
COUNT_WEIGHT = 0.7

Effect = Literal["linear", "curved", "drifting"]
# Wide bounds, which no honest site reaches, so that a damaged upload cannot overflow the fit.
Sum = Annotated[float, Field(ge=-1e12, le=1e12)]
Share = Annotated[float, Field(ge=-1, le=1)]
Width = Annotated[float, Field(ge=1e-3, le=1e12)]


@dataclass(frozen=True)
class Exact:
    """A statistic before its noise, with its L2 sensitivity. It never leaves a site."""

    values: Floats
    sensitivity: float


class Noisy(Schema):
    values: list[Sum]
    noise: Width  # the standard deviation of what was added to each value


class Projection(Schema):
    """A map of rows (patients, terms) into a ball, which bounds each patient's contribution.

    A row x becomes z = (x - centre) / spread, with 0 for a missing value, and then z * min(1, radius / |z|).
    """

    centre: list[Share]
    spread: list[Width]  # the standard deviation that each term is divided by
    radius: Width

    def __call__(self, columns: Floats) -> Floats:
        rows = np.nan_to_num((columns - self.centre) / self.spread)
        length = np.linalg.norm(rows, axis=1, keepdims=True)
        return np.asarray(rows * (self.radius / np.maximum(length, self.radius)))


class Probe(Schema):
    """A question about how covariates go with outcomes: projected rows times a score for each cell."""

    projection: Projection
    cell_scores: list[Share]
    # If set, rows hold each number's distance from this point.
    fold_at: Annotated[list[Share], Field(min_length=1)] | None = None

    def rows(self, units: Floats, scale: UnitScale) -> Floats:
        return self.projection(units if self.fold_at is None else abs(units[:, scale.numeric] - self.fold_at))


class Score(Schema):
    probe: Probe
    sums: Noisy


class SiteStatistics(Schema):
    """All that a site's upload is made from."""

    life_table: Noisy
    means: Noisy
    histograms: Noisy | None
    projection: Projection
    second_moments: Noisy
    scores: dict[Effect, Score]


def check_statistics(site: SiteStatistics, scale: UnitScale, *, with_missing: bool) -> None:
    """Raise ValueError unless every statistic has the length that the study's covariates give it."""
    terms, numbers = len(scale), len(scale.numeric)
    expected = [
        (site.life_table.values, CELLS),
        (site.means.values, 1 + terms + with_missing * len(scale.blocks)),
        (site.projection.centre, terms),
        (site.projection.spread, terms),
        (site.second_moments.values, terms * (terms + 1) // 2),
    ]
    if site.histograms:
        expected.append((site.histograms.values, numbers * HISTOGRAM_POINTS))
    for effect, score in site.scores.items():
        probe = score.probe
        width = numbers if effect == "curved" else terms
        expected += [
            (part, width) for part in (score.sums.values, probe.projection.centre, probe.projection.spread)
        ]
        expected += [(probe.cell_scores, CELLS), (probe.fold_at or [], numbers if effect == "curved" else 0)]
    if "linear" not in site.scores or any(len(part) != length for part, length in expected):
        raise ValueError("its statistics do not fit the study's covariates")


def life_table(cells: Ints) -> Exact:
    """Count the patients in each cell, with shape (CELLS,). A patient adds 1 to one cell."""
    return Exact(np.bincount(cells, minlength=CELLS).astype(np.float64), 1.0)


def means(units: Floats, scale: UnitScale, *, with_missing: bool) -> Exact:
    """Return the patient count, each term's sum about its middle, and each covariate's missing count.

    The units have shape (patients, terms). The result has 1 + terms values, and ``with_missing`` one more
    per covariate. The counts are scaled by ``COUNT_WEIGHT`` and ``MISSING_WEIGHT``.

    A missing value adds to its own count instead of to the sum, so it needs no further budget.
    """
    parts = [[COUNT_WEIGHT * len(units)], np.nansum(units - scale.middle, axis=0)]
    if with_missing:
        parts.append(MISSING_WEIGHT * np.isnan(units[:, [block[0] for block in scale.blocks]]).sum(axis=0))
    # A block of k terms is farthest from its middle, 1 / (k + 1) each, when one of them is 1.
    terms = np.bincount(scale.owner)
    farthest = np.maximum((terms**2 + terms - 1) / (terms + 1) ** 2, MISSING_WEIGHT**2)
    return Exact(np.concatenate(parts), float(np.sqrt(COUNT_WEIGHT**2 + farthest.sum())))


def histograms(units: Floats, scale: UnitScale) -> Exact:
    """Return the histograms of the m numeric terms, end to end, with shape (m * HISTOGRAM_POINTS,).

    Each value is shared between its two nearest points, which keeps the mean. The sensitivity is sqrt(m).
    """
    counts = []
    for column in units[:, scale.numeric].T:
        place = column[~np.isnan(column)] * (HISTOGRAM_POINTS - 1)
        below = np.minimum(place.astype(int), HISTOGRAM_POINTS - 2)
        upper_share = place - below
        counts.append(
            np.bincount(below, 1 - upper_share, HISTOGRAM_POINTS)
            + np.bincount(below + 1, upper_share, HISTOGRAM_POINTS)
        )
    return Exact(np.concatenate(counts), float(np.sqrt(len(counts))))


def second_moments(units: Floats, projection: Projection) -> Exact:
    """Return sum_i z_i z_i' over the projected rows z_i, packed. The sensitivity is radius^2."""
    rows = projection(units)
    return Exact(pack_symmetric(rows.T @ rows), projection.radius**2)


def score(units: Floats, cells: Ints, probe: Probe, scale: UnitScale) -> Exact:
    """Return sum_i s_i z_i, with one value for each column of the probe's rows z_i.

    Here s_i, within [-1, 1], is the score of patient i's cell. So the sensitivity is the radius.
    """
    weights = np.clip(probe.cell_scores, -1, 1)[cells]
    return Exact(weights @ probe.rows(units, scale), probe.projection.radius)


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
