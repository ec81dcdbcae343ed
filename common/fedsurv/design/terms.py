"""The terms of a model. Each makes one column from a cohort's values, and names covariates by position."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.schema import Schema
from fedsurv.stats.splines import natural_spline
from fedsurv.study import Categorical, Covariate, Covariates, Numeric, Study
from fedsurv.study.columns import Bounds
from fedsurv.study.variables import Quantity

Names = Sequence[str]  # for each covariate: its column, or its label


class _Term(Schema):
    @abstractmethod
    def text(self, covariates: Covariates, names: Names) -> str:
        """What it is called, given what the covariates are."""

    @abstractmethod
    def effect(self, names: Names) -> str:
        """The same for the part of the formula that it belongs to."""

    @abstractmethod
    def column(self, values: Floats) -> Floats:
        """From (rows, covariates) to (rows,), with NaN where a covariate is missing."""

    def name(self, covariates: Covariates) -> str:
        return self.text(covariates, list(covariates))

    def per(self, covariates: Covariates) -> float:
        """The change in its column that results give its effect for."""
        return 1.0

    def bounds(self, covariates: Covariates) -> Numeric:
        """The range and the typical bounds of its column."""
        return _ZERO_OR_ONE

    def is_count(self, covariates: Covariates) -> bool:
        """Whether its sum is, or nearly is, a count of patients."""
        return True


class Number(_Term):
    covariate: int
    level: None = None  # in a stored design, this tells it from an indicator

    def text(self, covariates: Covariates, names: Names) -> str:
        return names[self.covariate]

    def effect(self, names: Names) -> str:
        return names[self.covariate]

    def column(self, values: Floats) -> Floats:
        return values[:, self.covariate]

    def per(self, covariates: Covariates) -> float:
        return self.bounds(covariates).per

    def bounds(self, covariates: Covariates) -> Numeric:
        return _numeric(covariates, self.covariate)

    def is_count(self, covariates: Covariates) -> bool:
        return len(whole_values(self.bounds(covariates))) > 1


class _OfLevels(_Term):
    covariate: int

    @property
    @abstractmethod
    def codes(self) -> tuple[int, ...]:
        """The positions of its levels."""

    def value(self, covariates: Covariates) -> str:
        covariate = list(covariates.values())[self.covariate]
        assert isinstance(covariate, Categorical)
        return " or ".join(str(covariate.levels[code]) for code in self.codes)

    def text(self, covariates: Covariates, names: Names) -> str:
        return f"{names[self.covariate]}={self.value(covariates)}"

    def effect(self, names: Names) -> str:
        return names[self.covariate]

    def column(self, values: Floats) -> Floats:
        codes = values[:, self.covariate]
        return np.where(np.isnan(codes), np.nan, sum(codes == code for code in self.codes))


class Indicator(_OfLevels):
    level: int

    @property
    def codes(self) -> tuple[int, ...]:
        return (self.level,)


class Merged(_OfLevels):
    levels: tuple[int, ...]

    @property
    def codes(self) -> tuple[int, ...]:
        return self.levels


class Band(_Term):
    covariate: int
    low: float | None
    high: float | None
    right: bool  # whether it includes ``high``, or else ``low``

    def value(self, covariates: Covariates) -> str:
        return span_in_words(self.low, self.high, right=self.right)

    def text(self, covariates: Covariates, names: Names) -> str:
        return _span(names[self.covariate], self.low, self.high, right=self.right)

    def effect(self, names: Names) -> str:
        return f"cut({names[self.covariate]})"

    def column(self, values: Floats) -> Floats:
        cells = values[:, self.covariate]
        ends = [-np.inf if self.low is None else self.low, np.inf if self.high is None else self.high]
        return np.where(np.isnan(cells), np.nan, np.digitize(cells, ends, self.right) == 1)


class _OfQuantity(_Term):
    quantity: Quantity

    @property
    def covariate(self) -> int:
        return self.quantity.covariate

    @abstractmethod
    def of(self, cells: Floats) -> Floats:
        """Its column, from that of its covariate."""

    @abstractmethod
    def extremes(self, low: float, high: float) -> Floats:
        """Values that span those of its column, for a covariate within these bounds."""

    def column(self, values: Floats) -> Floats:
        return self.of(values[:, self.covariate])

    def bounds(self, covariates: Covariates) -> Numeric:
        own = _numeric(covariates, self.covariate)
        return _spanning(self.extremes(*own.range), self.extremes(*own.typical_range))

    def is_count(self, covariates: Covariates) -> bool:
        return Number(covariate=self.covariate).is_count(covariates)


class Transformed(_OfQuantity):
    def text(self, covariates: Covariates, names: Names) -> str:
        return self.effect(names)

    def effect(self, names: Names) -> str:
        return self.quantity.text(names[self.covariate])

    def of(self, cells: Floats) -> Floats:
        return self.quantity.of(cells)

    def extremes(self, low: float, high: float) -> Floats:
        return self.of(np.array([low, np.clip(0, low, high), high]))


class Spline(_OfQuantity):
    knots: tuple[float, ...]
    index: int

    def text(self, covariates: Covariates, names: Names) -> str:
        return f"{self.effect(names)}{self.index + 1}"

    def effect(self, names: Names) -> str:
        return f"ns({self.quantity.text(names[self.covariate])})"

    def of(self, cells: Floats) -> Floats:
        return natural_spline(self.quantity.of(cells), self.knots, self.index)

    def extremes(self, low: float, high: float) -> Floats:
        return np.append(self.of(np.array([low, high])), [-1, 1])  # which hold between the knots


Part = Number | Indicator | Merged | Band | Transformed | Spline


class Product(_Term):
    parts: tuple[Part, ...]

    def text(self, covariates: Covariates, names: Names) -> str:
        return ":".join(part.text(covariates, names) for part in self.parts)

    def effect(self, names: Names) -> str:
        return ":".join(part.effect(names) for part in self.parts)

    def column(self, values: Floats) -> Floats:
        return np.asarray(math.prod(part.column(values) for part in self.parts))

    def per(self, covariates: Covariates) -> float:
        return math.prod(part.per(covariates) for part in self.parts)

    def bounds(self, covariates: Covariates) -> Numeric:
        own = [part.bounds(covariates) for part in self.parts]
        corners = (
            itertools.product(*(getattr(each, name) for each in own)) for name in ("range", "typical_range")
        )
        return _spanning(*(np.prod(list(each), axis=1) for each in corners))

    def is_count(self, covariates: Covariates) -> bool:
        return all(part.is_count(covariates) for part in self.parts)


class InPeriod(_Term):
    """Its column counts only after ``start`` and up to ``stop``."""

    term: Part
    start: float | None
    stop: float | None

    def holds_until(self, time: float) -> bool:
        return (self.start or 0) < time <= (self.stop or np.inf)

    def text(self, covariates: Covariates, names: Names) -> str:
        return f"{self.term.text(covariates, names)}:{_span('time', self.start, self.stop, right=True)}"

    def effect(self, names: Names) -> str:
        return self.term.effect(names)

    def column(self, values: Floats) -> Floats:
        return self.term.column(values)

    def per(self, covariates: Covariates) -> float:
        return self.term.per(covariates)

    def bounds(self, covariates: Covariates) -> Numeric:
        return self.term.bounds(covariates)

    def is_count(self, covariates: Covariates) -> bool:
        return self.term.is_count(covariates)


Plain = Number | Indicator
Term = Part | Product | InPeriod
LeftOut = dict[int, tuple[int, ...]]  # by covariate, the levels that had too few patients for an estimate
_ZERO_OR_ONE = Numeric(range=(0.0, 1.0))
# With this few distinct values, a mean and a standard deviation give back the count of each.
FEW_VALUES = 3


def parts_of(term: Term) -> tuple[Part, ...]:
    own = timeless(term)
    return own.parts if isinstance(own, Product) else (own,)


def timeless(term: Term) -> Part | Product:
    return term.term if isinstance(term, InPeriod) else term


def whole_values(covariate: Covariate) -> list[int]:
    """Those in a number's range, if they are few."""
    if not isinstance(covariate, Numeric):
        return []
    values = range(math.ceil(covariate.range[0]), math.floor(covariate.range[1]) + 1)[: FEW_VALUES + 1]
    return list(values) if len(values) <= FEW_VALUES else []


def span_in_words(low: float | None, high: float | None, *, right: bool) -> str:
    start = [] if low is None else [f"{'over' if right else 'from'} {low:.12g}"]
    end = [] if high is None else [f"{'up to' if right else 'under'} {high:.12g}"]
    return ", ".join(start + end)


def _span(name: str, low: float | None, high: float | None, *, right: bool) -> str:
    if high is None:
        return f"{name}{'>' if right else '>='}{low:.12g}"
    start = "" if low is None else f"{low:.12g}{'<' if right else '<='}"
    return f"{start}{name}{'<=' if right else '<'}{high:.12g}"


def _numeric(covariates: Covariates, position: int) -> Numeric:
    covariate = list(covariates.values())[position]
    assert isinstance(covariate, Numeric)
    return covariate


def _spanning(possible: Floats, typical: Floats) -> Numeric:
    def span(values: Floats) -> Bounds:
        return float(values.min()), float(values.max())

    return Numeric(range=span(np.append(possible, typical)), typical=span(typical))


def all_terms(covariates: Covariates) -> list[Plain]:
    """Treatment coding, as in R: the first level is the reference and has no term."""
    terms: list[Plain] = []
    for position, covariate in enumerate(covariates.values()):
        if isinstance(covariate, Numeric):
            terms.append(Number(covariate=position))
        else:
            terms += [Indicator(covariate=position, level=level) for level in range(1, len(covariate.levels))]
    return terms


def expand(values: Floats, terms: Sequence[Term]) -> Floats:
    """From (rows, covariates) to (rows, terms)."""
    columns = np.empty((len(values), len(terms)), order="F")
    for position, term in enumerate(terms):
        columns[:, position] = term.column(values)
    return columns


def term_bounds(covariates: Covariates, terms: Sequence[Term]) -> tuple[Floats, Floats]:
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
