"""The mean and standard deviation of each term, from sums that add across sites."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.design.terms import Term, expand, term_bounds
from fedsurv.study import Covariates


@dataclass(frozen=True)
class Moments:
    """Each has shape (terms,). They are of u = (x - low) / (high - low), which keeps their precision."""

    observed: Floats
    total: Floats
    squares: Floats

    @staticmethod
    def zeros(terms: int) -> "Moments":
        return Moments(*np.zeros((3, terms)))

    @staticmethod
    def of(values: Floats, covariates: Covariates, terms: Sequence[Term]) -> "Moments":
        low, high = term_bounds(covariates, terms)
        units = (expand(values, terms) - low) / (high - low)
        observed = np.asarray(np.sum(~np.isnan(units), axis=0), dtype=np.float64)
        return Moments(observed, np.nansum(units, axis=0), np.nansum(units**2, axis=0))

    def beside(self, other: "Moments", places: list[int]) -> "Moments":
        """Some of the terms of both."""
        return Moments(*np.hstack([list(vars(each).values()) for each in (self, other)])[:, places])

    def mean_and_sd(self, covariates: Covariates, terms: Sequence[Term]) -> tuple[Floats, Floats]:
        """On each term's own scale. The variance divides by n."""
        low, high = term_bounds(covariates, terms)
        observed = np.maximum(self.observed, 1)
        mean = self.total / observed
        mean_square = self.squares / observed
        variance = mean_square - mean * mean
        # What is left of a constant column is rounding error, which scaling would blow up.
        varies = variance > 1e-12 * mean_square + 1e-18
        return low + mean * (high - low), np.sqrt(np.where(varies, variance, 0)) * (high - low)
