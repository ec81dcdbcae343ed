"""The closed set of things that a formula can make of one covariate, which each names by position."""

import itertools
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.schema import Schema
from fedsurv.study.columns import Categorical, Covariates

Function = Literal["log", "log2", "log10", "sqrt"]


class Quantity(Schema):
    """function(x + shift), or x to a power."""

    covariate: int
    function: Function | None = None
    shift: float = 0.0
    power: float = 1.0

    @property
    def is_plain(self) -> bool:
        return not self.function and self.power == 1

    def of(self, cells: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(
                getattr(np, self.function)(cells + self.shift) if self.function else cells**self.power
            )

    def text(self, name: str) -> str:
        if self.function:
            return f"{self.function}({name}{f'{self.shift:+.12g}' if self.shift else ''})"
        return name if self.is_plain else f"{name}^{self.power:g}"


@dataclass(frozen=True)
class NaturalSpline:
    quantity: Quantity
    df: int
    knots: tuple[float, ...] = ()  # none until the counts have placed them

    @property
    def covariate(self) -> int:
        return self.quantity.covariate


@dataclass(frozen=True)
class Cut:
    covariate: int
    points: tuple[float, ...]
    right: bool  # whether a band includes its upper end

    @property
    def bands(self) -> list[tuple[float | None, float | None]]:
        return list(itertools.pairwise([None, *self.points, None]))


@dataclass(frozen=True)
class Factor:
    """Each group has one level, unless some are merged."""

    covariate: int
    groups: tuple[tuple[int, ...], ...]

    @staticmethod
    def of(covariates: Covariates, covariate: int, merged: tuple[tuple[int, ...], ...] = ()) -> "Factor":
        own = list(covariates.values())[covariate]
        assert isinstance(own, Categorical)
        alone = sorted(set(range(len(own.levels))).difference(*merged))
        return Factor(covariate, tuple(sorted([*merged, *((level,) for level in alone)])))

    @property
    def is_plain(self) -> bool:
        return all(len(group) == 1 for group in self.groups)


Variable = Quantity | NaturalSpline | Cut | Factor


def variable_of(covariates: Covariates, covariate: int) -> Variable:
    """The covariate as it is."""
    has_levels = isinstance(list(covariates.values())[covariate], Categorical)
    return Factor.of(covariates, covariate) if has_levels else Quantity(covariate=covariate)


def width_of(variable: Variable, *, in_full: bool) -> int:
    """Its columns. Unless it is coded ``in_full``, its first level or band has none."""
    match variable:
        case Factor():
            return len(variable.groups) - (not in_full)
        case Cut():
            return len(variable.points) + in_full
        case NaturalSpline():
            return variable.df
    return 1
