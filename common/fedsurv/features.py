"""From a cohort's values to the standardised features that every model sees."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import PositiveFloat, model_validator

from fedsurv.arrays import Floats
from fedsurv.schema import Schema
from fedsurv.study import Covariates, Numeric


class Term(Schema):
    """One feature: a numeric covariate, or the indicator of one level. Both are given by position."""

    covariate: int
    level: int | None = None

    def name(self, covariates: Covariates) -> str:
        column, covariate = list(covariates.items())[self.covariate]
        if isinstance(covariate, Numeric) or self.level is None:
            return column
        return f"{column}={covariate.levels[self.level]}"


def all_terms(covariates: Covariates) -> list[Term]:
    """Treatment coding, as in R: the first level is the reference and has no term."""
    terms = []
    for position, covariate in enumerate(covariates.values()):
        levels = [None] if isinstance(covariate, Numeric) else range(1, len(covariate.levels))
        terms += [Term(covariate=position, level=level) for level in levels]
    return terms


def expand(values: Floats, terms: list[Term]) -> Floats:
    """A column per term, NaN where its covariate is missing."""
    columns = values[:, [term.covariate for term in terms]]
    for position, term in enumerate(terms):
        if term.level is not None:
            cells = columns[:, position]
            columns[:, position] = np.where(np.isnan(cells), np.nan, cells == term.level)
    return columns


def term_bounds(covariates: Covariates, terms: list[Term]) -> tuple[Floats, Floats]:
    """The typical low and high of each term."""
    bounds = [spec.typical_range if isinstance(spec, Numeric) else (0, 1) for spec in covariates.values()]
    low, high = np.array([bounds[term.covariate] for term in terms], dtype=np.float64).T
    return low, high


@dataclass(frozen=True)
class Moments:
    """Sums per term, which add across sites. Values are shifted by a public bound to keep precision."""

    observed: Floats
    total: Floats
    squares: Floats

    @staticmethod
    def of(values: Floats, covariates: Covariates, terms: list[Term]) -> "Moments":
        shifted = expand(values, terms) - term_bounds(covariates, terms)[0]
        observed = np.asarray(np.sum(~np.isnan(shifted), axis=0), dtype=np.float64)
        return Moments(observed, np.nansum(shifted, axis=0), np.nansum(shifted**2, axis=0))


class Encoder(Schema):
    """Standardises terms, and fills a missing value with the mean."""

    terms: list[Term]
    centre: list[float]
    scale: list[PositiveFloat]
    clip: tuple[list[float], list[float]] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(len(part) != len(self.terms) for part in (self.centre, self.scale, *(self.clip or ()))):
            raise ValueError("each term needs one centre and one scale")
        return self

    @staticmethod
    def from_moments(
        moments: Moments, covariates: Covariates, terms: list[Term], *, clip: bool = False
    ) -> "Encoder":
        low, high = term_bounds(covariates, terms)
        observed = np.maximum(moments.observed, 1)
        mean, mean_square = moments.total / observed, moments.squares / observed
        variance = mean_square - mean**2
        # What is left of a constant column is rounding error, which scaling would blow up.
        varies = variance > 1e-12 * mean_square
        return Encoder(
            terms=terms,
            centre=(low + mean).tolist(),
            scale=np.sqrt(np.where(varies, variance, (high - low) ** 2)).tolist(),
            clip=(low.tolist(), high.tolist()) if clip else None,
        )

    def __call__(self, values: Floats) -> Floats:
        columns = expand(values, self.terms)
        if self.clip:
            columns = np.clip(columns, *self.clip)
        return np.nan_to_num((columns - self.centre) / self.scale, copy=False)
