"""Wald tests and intervals, for one fit or pooled over imputations by Rubin's rules (1987)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from fedsurv.arrays import Bools, Floats

LARGE_DF = 1e15  # with which Student's distribution is the normal one


@dataclass(frozen=True)
class ChiSquare:
    chi_square: float
    df: int
    p: float

    @staticmethod
    def of(chi_square: float, df: int) -> "ChiSquare":
        return ChiSquare(chi_square, df, float(chdtrc(df, chi_square)) if df else np.nan)

    @staticmethod
    def quadratic(estimate: Floats, variance: Floats) -> "ChiSquare":
        """estimate' variance^+ estimate, for (n,) and (n, n). The degrees of freedom are the rank."""
        root = _inverse_root(variance)
        return ChiSquare.of(float(np.sum((estimate @ root) ** 2)), root.shape[1])

    @staticmethod
    def pooled(tests: Sequence["ChiSquare"]) -> "ChiSquare":
        """Over imputations, by the rule D2 of Li et al. (1991). It is df times their F."""
        count, df = len(tests), tests[0].df
        if count == 1 or not df:
            return tests[0]
        values = np.array([test.chi_square for test in tests])
        rise = max((1 + 1 / count) * np.sqrt(values).var(ddof=1), 1e-9)
        ratio = max((values.mean() / df - (count + 1) / (count - 1) * rise) / (1 + rise), 0)
        return ChiSquare._of_f(ratio, df, df ** (-3 / count) * (count - 1) * (1 + 1 / rise) ** 2)

    @staticmethod
    def _of_f(ratio: float, df: int, below: float) -> "ChiSquare":
        return ChiSquare(float(df * ratio), df, float(fdtrc(df, min(below, 1e9), ratio)))


@dataclass(frozen=True)
class Intervals:
    """Each has shape (estimates,). The intervals are 95%."""

    estimate: Floats
    se: Floats
    lower: Floats
    upper: Floats
    p: Floats

    @staticmethod
    def of(estimate: Floats, se: Floats, df: Floats | float = LARGE_DF) -> "Intervals":
        margin = stdtrit(df, 0.975) * se
        with np.errstate(divide="ignore", invalid="ignore"):
            p = 2 * stdtr(df, -abs(estimate / se))
        return Intervals(estimate, se, estimate - margin, estimate + margin, p)

    def withheld(self, where: Bools) -> "Intervals":
        return Intervals(*(np.where(where, np.nan, own) for own in vars(self).values()))


@dataclass(frozen=True)
class Coefficients:
    """``coef`` has shape (terms,). A term without a valid estimate has a variance of zero."""

    coef: Floats
    within: Floats  # (terms, terms): the covariance in one complete table
    between: Floats  # what the missing values add to it: (1 + 1 / m) B
    imputations: int = 1
    complete_df: float = LARGE_DF

    @staticmethod
    def pooled(coef: Floats, covariance: Floats, complete_df: float) -> "Coefficients":
        """From (imputations, terms) and (imputations, terms, terms)."""
        count = len(coef)
        valid = (np.diagonal(covariance, axis1=1, axis2=2) > 0).all(axis=0)
        within = covariance.mean(axis=0) * np.outer(valid, valid)
        if count == 1:
            return Coefficients(coef[0], within, np.zeros(within.shape))
        between = (1 + 1 / count) * np.cov((coef * valid).T).reshape(within.shape)
        return Coefficients(coef.mean(axis=0), within, between, count, max(complete_df, 1))

    @property
    def covariance(self) -> Floats:
        return self.within + self.between

    @property
    def valid(self) -> Bools:
        return np.diag(self.within) > 0

    def combined(self, weights: Floats) -> "Coefficients":
        """The linear combinations in the rows of ``weights``. One that needs an invalid term is invalid."""
        usable = weights * ~(weights[:, ~self.valid] != 0).any(axis=1, keepdims=True)
        within, between = (usable @ matrix @ usable.T for matrix in (self.within, self.between))
        return replace(self, coef=weights @ self.coef, within=within, between=between)

    def scaled(self, factors: Floats) -> "Coefficients":
        both = np.outer(factors, factors)
        return replace(self, coef=self.coef * factors, within=self.within * both, between=self.between * both)

    @property
    def missing_share(self) -> Floats:
        """Of each variance."""
        return np.asarray(np.diag(self.between) / np.where(self.valid, np.diag(self.covariance), np.nan))

    def intervals(self) -> Intervals:
        """Under imputation, with the degrees of freedom of Barnard and Rubin (1999)."""
        se = np.where(self.valid, np.sqrt(abs(np.diag(self.covariance))), np.nan)
        if self.imputations == 1:
            return Intervals.of(self.coef, se)
        share = self.missing_share
        observed = (self.complete_df + 1) / (self.complete_df + 3) * self.complete_df * (1 - share)
        return Intervals.of(self.coef, se, 1 / (share**2 / (self.imputations - 1) + 1 / observed))

    def test(self) -> ChiSquare:
        """That all valid ones are zero. Under imputation it is the rule D1 of Li et al. (1991)."""
        units = self.scaled(self.valid / np.sqrt(np.where(self.valid, np.diag(self.within), 1)))
        complete = ChiSquare.quadratic(units.coef, units.within)
        df = complete.df
        if self.imputations == 1 or not df:
            return complete
        root = _inverse_root(units.within)
        rise = max(np.trace(root.T @ units.between @ root) / df, 1e-9)
        both = df * (self.imputations - 1)
        below = both * (1 + 1 / df) * (1 + 1 / rise) ** 2 / 2
        if both > 4:
            below = 4 + (both - 4) * (1 + (1 - 2 / both) / rise) ** 2
        return ChiSquare._of_f(complete.chi_square / df / (1 + rise), df, below)


def _inverse_root(variance: Floats) -> Floats:
    """R with R R' the pseudo-inverse: (n, rank)."""
    values, vectors = np.linalg.eigh(variance)
    kept = values > max(1e-10 * values.max(initial=0), 1e-13)
    return np.asarray(vectors[:, kept] / np.sqrt(values[kept]))
