"""Questions about how covariates go with outcomes: a bounded row for each patient, times a bounded score."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from fedsurv.arrays import Bools, Floats
from fedsurv.schema import Schema
from fedsurv.stats.timegrid import interval_of
from fedsurv.synthesis.life_table import CELLS, INTERVALS, cell_of
from fedsurv.synthesis.unit_scale import UnitScale

# Wide bounds, which no honest site reaches, so that a damaged upload cannot overflow the fit.
LARGEST = 1e12
STEEPEST_INTERVAL = 1.5  # its cumulative hazard
Sum = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]
Share = Annotated[float, Field(ge=-1, le=1)]
Width = Annotated[float, Field(ge=1e-3, le=LARGEST)]
CellScores = Annotated[list[Share], Field(min_length=CELLS, max_length=CELLS)]
Hazard = Annotated[float, Field(ge=0, le=LARGEST)]


class Projection(Schema):
    """A map of rows (patients, terms) into a ball, which bounds each patient's contribution.

    A row x becomes z = (x - centre) / spread, with 0 for a missing value, then z @ whitening if there is
    one, and then z * min(1, radius / |z|).
    """

    centre: list[Share]
    spread: list[Width]  # the standard deviation that each term is divided by
    radius: Width
    whitening: list[list[Sum]] | None = None

    def __call__(self, columns: Floats) -> Floats:
        rows = np.nan_to_num((columns - self.centre) / self.spread, copy=False)
        if self.whitening:
            rows = rows @ np.array(self.whitening)
        length = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
        return np.asarray(rows * (self.radius / np.maximum(length, self.radius)))

    @model_validator(mode="after")
    def _check(self) -> Self:
        square = [len(self.whitening), *map(len, self.whitening)] if self.whitening else []
        if {len(self.spread), *square} != {len(self.centre)}:
            raise ValueError("the parts of a projection differ in length")
        return self


class WorkingFit(Schema):
    """A Cox model from the releases so far, with a constant hazard within each interval of the life table."""

    centre: list[Share]
    coef: list[Sum]  # on the unit scale
    hazard: Annotated[list[Hazard], Field(min_length=INTERVALS, max_length=INTERVALS)]  # at the centre
    steepness: Annotated[float, Field(ge=0.01, le=100)]

    def residuals(self, units: Floats, time: Floats, event: Bools, edges: Floats) -> Floats:
        """Return ``bounded_residuals``. The outcomes broadcast against (patients, 1)."""
        reached = np.append(0, np.cumsum(self.hazard))
        interval = interval_of(time, edges)
        # Where most who enter an interval have the event, the life table does not tell how soon they have it.
        coarse = np.array(self.hazard)[interval] > STEEPEST_INTERVAL
        cumulative = np.where(coarse, reached[interval] + 1, np.interp(time, edges, reached))
        if any(self.coef):
            log_risk = np.nan_to_num(units - self.centre) @ self.coef
            cumulative = cumulative * np.exp(np.clip(log_risk, -20, 20))[:, None]
        return bounded_residuals(cumulative, event, self.steepness)


def bounded_residuals(cumulative_hazard: Floats, event: Bools, steepness: float) -> Floats:
    """Return weighted martingale residuals in [-1, 1], with the shape that the two arrays broadcast to.

    For a patient's own cumulative hazard H at exit, and the steepness k,

        residual = event * w(H) - W(H),    where W' = w = min(1 + W, k (1 - W)) and W(0) = 0

    If H is right, the residual has mean zero given the covariates, however long the patient can be followed
    (Fleming and Harrington 1991, chapter 7). A steepness of 1 gives event * S - (1 - S), for S = exp(-H).
    A smaller one is closer to Cox's score, and a larger one stands out further from privacy noise.
    """
    turn = max(0.0, (steepness - 1) / (steepness + 1))
    beyond = cumulative_hazard - np.log1p(turn)
    expected = np.where(
        beyond < 0,
        np.expm1(np.minimum(cumulative_hazard, 1)),
        1 - (1 - turn) * np.exp(-steepness * np.maximum(beyond, 0)),
    )
    return np.asarray(event * np.minimum(1 + expected, steepness * (1 - expected)) - expected)


class Probe(Schema):
    projection: Projection
    # Rows hold the terms, or each number's distance from ``fold_at``, or the products of pairs of terms.
    fold_at: Annotated[list[Share], Field(min_length=1)] | None = None
    pairs: list[tuple[NonNegativeInt, NonNegativeInt]] | None = None
    # A patient is scored by the residual from a fit, or else by their cell of the life table.
    fit: WorkingFit | None = None
    cell_scores: CellScores | None = None
    # A second score, for how soon they were censored. It takes only the room that the first leaves.
    censoring_scores: CellScores | None = None

    def rows(self, units: Floats, scale: UnitScale) -> Floats:
        if self.fold_at:
            return self.projection(abs(units[:, scale.numeric] - self.fold_at))
        if self.pairs and self.fit:
            return self.projection(products(units - self.fit.centre, self.pairs))
        return self.projection(units)

    def scores(self, units: Floats, time: Floats, event: Bools, edges: Floats) -> list[Floats]:
        """Return one or two arrays, whose squares add up to at most one.

        The outcomes have shape (patients, 1), or (1, outcomes) to score each patient at each of them.
        """
        cells = cell_of(time, event, edges)
        if self.fit:
            first = np.clip(self.fit.residuals(units, time, event, edges), -1, 1)
        else:
            first = np.array(self.cell_scores)[cells]
        if not self.censoring_scores:
            return [first]
        return [first, np.array(self.censoring_scores)[cells] * np.sqrt(1 - first**2)]

    def fits(self, scale: UnitScale) -> bool:
        """Whether its parts have the lengths that the study's covariates give them."""
        terms = len(scale)
        lengths = [(self.projection.centre, len(self.fold_at or self.pairs or scale))]
        if self.fold_at:
            lengths.append((self.fold_at, len(scale.numeric)))
        if self.fit:
            lengths += [(self.fit.centre, terms), (self.fit.coef, terms)]
        scored = (self.fit is None) != (self.cell_scores is None)
        paired = not self.pairs or (self.fit is not None and np.max(self.pairs) < terms)
        return bool(scored and paired and all(len(part) == length for part, length in lengths))


def products(columns: Floats, pairs: list[tuple[int, int]]) -> Floats:
    """From (patients, terms) to (patients, pairs)."""
    first, second = np.transpose(pairs)
    return np.asarray(columns[:, first] * columns[:, second])
