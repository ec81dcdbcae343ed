"""Covariates on a public scale from 0 to 1, so that one patient's influence has a known bound."""

import numpy as np

from fedsurv.arrays import Floats, Ints
from fedsurv.design.terms import all_terms, expand, term_bounds
from fedsurv.study import Covariates, Numeric

# The standard deviation that is assumed of a term before any statistic is seen.
NUMERIC_SD = 0.22
INDICATOR_SD = 0.45


class UnitScale:
    """A column per term: a number's place within its typical bounds, or a level's indicator.

    ``owner`` gives each term's covariate, and ``blocks`` each covariate's terms. ``middle`` is the mean that
    a term would have if its covariate were uniformly distributed.
    """

    def __init__(self, covariates: Covariates) -> None:
        self._terms = all_terms(covariates)
        self._low, self._high = term_bounds(covariates, self._terms)
        self.span: Floats = self._high - self._low
        self.owner = np.array([term.covariate for term in self._terms])
        self.blocks: list[Ints] = [np.flatnonzero(self.owner == index) for index in range(len(covariates))]
        self.is_numeric = np.array([isinstance(spec, Numeric) for spec in covariates.values()])[self.owner]
        self._is_integer = [isinstance(spec, Numeric) and spec.integer for spec in covariates.values()]
        self.numeric: Ints = np.flatnonzero(self.is_numeric)
        self.middle: Floats = 1 / (1 + np.bincount(self.owner)[self.owner])
        self.prior_sd: Floats = np.where(self.is_numeric, NUMERIC_SD, INDICATOR_SD)

    def __len__(self) -> int:
        return len(self._terms)

    def to_units(self, values: Floats) -> Floats:
        """Map values (patients, covariates) to units (patients, terms), clipped to [0, 1]. NaN stays NaN."""
        return np.clip((expand(values, self._terms) - self._low) / self.span, 0, 1)

    def to_values(self, units: Floats) -> Floats:
        """Map units (patients, terms) back to rounded values (patients, covariates)."""
        values = np.empty((len(units), len(self.blocks)))
        for position, block in enumerate(self.blocks):
            if self.is_numeric[block[0]]:
                low, high = self._low[block[0]], self._high[block[0]]
                numbers = low + units[:, block[0]] * (high - low)
                whole = self._is_integer[position]
                values[:, position] = numbers.round() if whole else round_within(numbers, low, high)
            else:
                values[:, position] = units[:, block] @ np.arange(1, len(block) + 1)
        return values

    def feasible(self, means: Floats, margin: float) -> Floats:
        """Adjust means (terms,) so that every level, the reference too, has about ``margin`` or more."""
        means = np.maximum(means, margin)
        return np.asarray(means / np.maximum(1, np.bincount(self.owner, means) + margin)[self.owner])


def round_within(values: Floats, low: float, high: float) -> Floats:
    """Keep about five digits of the span, which makes an upload small and readable."""
    return np.clip(np.round(values, 5 - int(np.ceil(np.log10(high - low)))), low, high)
