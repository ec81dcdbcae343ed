"""The terms of a model. Each makes one column from a cohort's values, and names covariates by position."""

from abc import abstractmethod

import numpy as np

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.schema import Schema
from fedsurv.study import Categorical, Covariates, Numeric, Study


class _Term(Schema):
    covariate: int

    @abstractmethod
    def name(self, covariates: Covariates) -> str:
        """As tables and plots show it."""

    @abstractmethod
    def column(self, values: Floats) -> Floats:
        """From (rows, covariates) to (rows,), with NaN where its covariate is missing."""

    @abstractmethod
    def bounds(self, covariates: Covariates) -> Numeric:
        """The range and the typical bounds of its column."""


class Number(_Term):
    level: None = None  # in a stored design, this tells it from an indicator

    def name(self, covariates: Covariates) -> str:
        return list(covariates)[self.covariate]

    def column(self, values: Floats) -> Floats:
        return values[:, self.covariate]

    def bounds(self, covariates: Covariates) -> Numeric:
        covariate = list(covariates.values())[self.covariate]
        assert isinstance(covariate, Numeric)
        return covariate


class Indicator(_Term):
    level: int

    def name(self, covariates: Covariates) -> str:
        column, covariate = list(covariates.items())[self.covariate]
        assert isinstance(covariate, Categorical)
        return f"{column}={covariate.levels[self.level]}"

    def column(self, values: Floats) -> Floats:
        codes = values[:, self.covariate]
        return np.where(np.isnan(codes), np.nan, codes == self.level)

    def bounds(self, covariates: Covariates) -> Numeric:
        return _ZERO_OR_ONE


Term = Number | Indicator
LeftOut = dict[int, tuple[int, ...]]  # by covariate, the levels that had too few patients for an estimate
_ZERO_OR_ONE = Numeric(range=(0.0, 1.0))


def all_terms(covariates: Covariates) -> list[Term]:
    """Treatment coding, as in R: the first level is the reference and has no term."""
    terms: list[Term] = []
    for position, covariate in enumerate(covariates.values()):
        if isinstance(covariate, Numeric):
            terms.append(Number(covariate=position))
        else:
            terms += [Indicator(covariate=position, level=level) for level in range(1, len(covariate.levels))]
    return terms


def model_terms(study: Study) -> list[Term]:
    strata = study.strata
    return [term for term in all_terms(study.covariates) if term.covariate not in strata]


def expand(values: Floats, terms: list[Term]) -> Floats:
    """From (rows, covariates) to (rows, terms)."""
    columns = np.empty((len(values), len(terms)), order="F")
    for position, term in enumerate(terms):
        columns[:, position] = term.column(values)
    return columns


def term_bounds(covariates: Covariates, terms: list[Term]) -> tuple[Floats, Floats]:
    """The typical low and high of each term."""
    bounds = [term.bounds(covariates).typical_range for term in terms]
    low, high = np.array(bounds, dtype=np.float64).reshape(-1, 2).T
    return low, high


def has_level(values: Floats, levels: LeftOut) -> Bools:
    """For each row of ``values``, whether it has any of these levels."""
    found = np.zeros(len(values), dtype=bool)
    for covariate, codes in levels.items():
        found |= np.isin(values[:, covariate], codes)
    return found


def stratum_of(study: Study, values: Floats) -> Ints:
    stratum = np.zeros(len(values), dtype=np.int64)
    for position, levels in study.strata.items():
        stratum = stratum * levels + np.nan_to_num(values[:, position]).astype(np.int64)
    return stratum
