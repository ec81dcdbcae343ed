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
    """Never leaves a site."""

    values: Floats
    sensitivity: float


class Noisy(Schema):
    values: list[Sum]
    noise: Width  # the standard deviation of what was added to each value


class Projection(Schema):
    """Centres and scales rows, then shortens those longer than ``radius``. A missing value becomes 0."""

    centre: list[Share]
    spread: list[Width]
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
        probe, width = score.probe, numbers if effect == "curved" else terms
        expected += [
            (part, width) for part in (score.sums.values, probe.projection.centre, probe.projection.spread)
        ]
        expected += [(probe.cell_scores, CELLS), (probe.fold_at or [], numbers if effect == "curved" else 0)]
    if "linear" not in site.scores or any(len(part) != length for part, length in expected):
        raise ValueError("its statistics do not fit the study's covariates")


def life_table(cells: Ints) -> Exact:
    return Exact(np.bincount(cells, minlength=CELLS).astype(np.float64), 1.0)


def means(units: Floats, scale: UnitScale, *, with_missing: bool) -> Exact:
    """The patient count, each term's sum about its middle, and how often each covariate is missing.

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
    """Each number is shared between its two nearest points, which keeps the mean."""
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
    rows = projection(units)
    return Exact(pack_symmetric(rows.T @ rows), projection.radius**2)


def score(units: Floats, cells: Ints, probe: Probe, scale: UnitScale) -> Exact:
    weights = np.clip(probe.cell_scores, -1, 1)[cells]
    return Exact(weights @ probe.rows(units, scale), probe.projection.radius)


def pack_symmetric(matrix: Floats) -> Floats:
    """The upper triangle, weighted to keep the matrix's norm, which halves the off-diagonal variance."""
    row, column = np.triu_indices(len(matrix))
    return np.asarray(matrix[row, column] * np.where(row == column, 1, np.sqrt(2)))


def unpack_symmetric(packed: Floats, size: int) -> Floats:
    row, column = np.triu_indices(size)
    matrix = np.empty((size, size))
    matrix[row, column] = matrix[column, row] = packed / np.where(row == column, 1, np.sqrt(2))
    return matrix
