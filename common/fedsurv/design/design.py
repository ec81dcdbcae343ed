"""A model's design: all that is needed to make its design matrix again, from new rows."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, model_validator

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.design.moments import Moments
from fedsurv.design.terms import InPeriod, LeftOut, Term, expand, parts_of, term_bounds
from fedsurv.privacy.small_numbers import rounded_to
from fedsurv.schema import Schema
from fedsurv.study import Covariates


class Design(Schema):
    """It is stored with the model. Terms are standardised, and a missing value gets the mean."""

    terms: list[Term]
    centre: list[float]
    scale: list[PositiveFloat]
    clip: tuple[list[float], list[float]] | None = None
    genes: NonNegativeInt = 0  # these follow the terms, and come standardised
    dropped_genes: tuple[NonNegativeInt, ...] = ()
    left_out: LeftOut = {}  # noqa: RUF012  (pydantic copies it)

    @staticmethod
    def of(
        terms: Sequence[Term],
        moments: Moments,
        covariates: Covariates,
        shared_genes: Bools,
        *,
        clip: bool = False,
        left_out: LeftOut | None = None,
    ) -> "Design":
        low, high = term_bounds(covariates, terms)
        mean, sd = moments.mean_and_sd(covariates, terms)
        return Design(
            terms=list(terms),
            centre=mean.tolist(),
            scale=np.where(sd > 0, sd, high - low).tolist(),
            clip=(low.tolist(), high.tolist()) if clip else None,
            genes=len(shared_genes),
            dropped_genes=tuple(np.flatnonzero(~shared_genes).tolist()),
            left_out=left_out or {},
        )

    def rounded(self, least_steps: Floats) -> "Design":
        """With centres and scales to about two digits, and no finer than ``least_steps`` (terms,)."""
        steps = np.maximum(least_steps, np.divide(self.scale, 50)).tolist()
        return self.model_copy(
            update={
                "centre": list(map(rounded_to, self.centre, steps)),
                "scale": [
                    rounded_to(scale, step) or rounded_to(scale, scale / 2)
                    for scale, step in zip(self.scale, steps, strict=True)
                ],
            }
        )

    def restate(self, coef: Floats, fitted: "Design") -> tuple[Floats, float]:
        """The coefficients and the offset that give the same linear predictor as ``coef`` in ``fitted``."""
        terms = len(self.terms)
        per_unit = coef[:terms] / fitted.scale
        offset = per_unit @ np.subtract(self.centre, fitted.centre)
        return np.append(per_unit * self.scale, coef[terms:]), float(offset)

    @property
    def kept_genes(self) -> Ints:
        return np.delete(np.arange(self.genes), self.dropped_genes)

    @property
    def width(self) -> int:
        return len(self.terms) + self.genes - len(self.dropped_genes)

    def names(self, covariates: Covariates) -> list[str]:
        return [term.name(covariates) for term in self.terms]

    def matrix(self, values: Floats) -> Floats:
        """From a cohort's values to the features: (rows, width)."""
        features = expand(values, self.terms)
        if self.clip:
            np.clip(features, *self.clip, out=features)
        features -= self.centre
        features /= self.scale
        if self.genes:
            features = np.hstack([features, values[:, values.shape[1] - self.genes + self.kept_genes]])
        return features if np.isfinite(features).all() else np.nan_to_num(features, copy=False)

    @property
    def splits(self) -> list[float]:
        """The times at which an effect changes."""
        return sorted({term.stop for term in self.terms if isinstance(term, InPeriod) and term.stop})

    def places_of(self, covariate: int | None) -> list[int]:
        """Those of the terms that it is part of."""
        return [
            place
            for place, term in enumerate(self.terms)
            if any(part.covariate == covariate for part in parts_of(term))
        ]

    def by_period(self, values: Floats) -> list[Floats]:
        """The features up to each of the ``splits``, and after the last."""
        features = self.matrix(values)
        if not self.splits:
            return [features]
        return [
            features * [not isinstance(term, InPeriod) or term.holds_until(end) for term in self.terms]
            for end in [*self.splits, np.inf]
        ]

    def per(self, covariates: Covariates) -> Floats:
        """What turns each term's coefficient into the one that results give."""
        return np.asarray(np.divide([term.per(covariates) for term in self.terms], self.scale))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(len(part) != len(self.terms) for part in (self.centre, self.scale, *(self.clip or ()))):
            raise ValueError("each term needs one centre and one scale")
        if list(self.dropped_genes) != sorted({gene for gene in self.dropped_genes if gene < self.genes}):
            raise ValueError("the dropped genes are not among the genes")
        return self
