"""From a cohort's values to the standardised features that every model sees."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, model_validator

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.schema import Schema
from fedsurv.study import Covariates, Numeric, Study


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


def model_terms(study: Study) -> list[Term]:
    strata = study.strata
    return [term for term in all_terms(study.covariates) if term.covariate not in strata]


def stratum_of(study: Study, values: Floats) -> Ints:
    stratum = np.zeros(len(values), dtype=np.int64)
    for position, levels in study.strata.items():
        stratum = stratum * levels + np.nan_to_num(values[:, position]).astype(np.int64)
    return stratum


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
    low, high = np.array([bounds[term.covariate] for term in terms], dtype=np.float64).reshape(-1, 2).T
    return low, high


@dataclass(frozen=True)
class Moments:
    """Sums per term, which add across sites. Values are scaled by public bounds to keep precision."""

    observed: Floats
    total: Floats
    squares: Floats

    @staticmethod
    def of(values: Floats, covariates: Covariates, terms: list[Term]) -> "Moments":
        low, high = term_bounds(covariates, terms)
        shifted = (expand(values, terms) - low) / (high - low)
        observed = np.asarray(np.sum(~np.isnan(shifted), axis=0), dtype=np.float64)
        return Moments(observed, np.nansum(shifted, axis=0), np.nansum(shifted**2, axis=0))

    def mean_and_spread(self, covariates: Covariates, terms: list[Term]) -> tuple[Floats, Floats]:
        """On each term's own scale. The spread divides by n."""
        low, high = term_bounds(covariates, terms)
        observed = np.maximum(self.observed, 1)
        mean, mean_square = self.total / observed, self.squares / observed
        variance = mean_square - mean**2
        # What is left of a constant column is rounding error, which scaling would blow up.
        varies = variance > 1e-12 * mean_square + 1e-18
        return low + mean * (high - low), np.sqrt(np.where(varies, variance, 0)) * (high - low)


class Encoder(Schema):
    """Standardises terms, and fills a missing value with the mean."""

    terms: list[Term]
    centre: list[float]
    scale: list[PositiveFloat]
    clip: tuple[list[float], list[float]] | None = None
    genes: NonNegativeInt = 0  # these follow the terms, and come standardised
    dropped_genes: tuple[NonNegativeInt, ...] = ()

    @property
    def kept_genes(self) -> Ints:
        return np.delete(np.arange(self.genes), self.dropped_genes)

    @property
    def width(self) -> int:
        return len(self.terms) + self.genes - len(self.dropped_genes)

    def with_genes(self, is_shared: Bools) -> "Encoder":
        return self.model_copy(
            update={"genes": len(is_shared), "dropped_genes": tuple(np.flatnonzero(~is_shared).tolist())}
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(len(part) != len(self.terms) for part in (self.centre, self.scale, *(self.clip or ()))):
            raise ValueError("each term needs one centre and one scale")
        if list(self.dropped_genes) != sorted({gene for gene in self.dropped_genes if gene < self.genes}):
            raise ValueError("the dropped genes are not among the genes")
        return self

    @staticmethod
    def from_moments(
        moments: Moments, covariates: Covariates, terms: list[Term], *, clip: bool = False
    ) -> "Encoder":
        low, high = term_bounds(covariates, terms)
        mean, spread = moments.mean_and_spread(covariates, terms)
        return Encoder(
            terms=terms,
            centre=mean.tolist(),
            scale=np.where(spread > 0, spread, high - low).tolist(),
            clip=(low.tolist(), high.tolist()) if clip else None,
        )

    def __call__(self, values: Floats) -> Floats:
        columns = expand(values, self.terms)
        if self.clip:
            columns = np.clip(columns, *self.clip)
        features = (columns - self.centre) / self.scale
        if self.genes:
            features = np.hstack([features, values[:, values.shape[1] - self.genes + self.kept_genes]])
        return np.nan_to_num(features, copy=False)
