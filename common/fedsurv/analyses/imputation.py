"""Multiple imputation by chained equations. All imputations advance in the same round trips.

A site draws its own values, with random numbers that nobody else knows. Otherwise the differences between the
imputations' sums would be equations for the rows of those who lack a value.
"""

import hashlib
import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fedsurv.analyses.census import Census
from fedsurv.analyses.census.counts import causes_of
from fedsurv.arrays import Floats, Ints
from fedsurv.design.terms import Number
from fedsurv.protocol.analysis import Procedure, Quotas, Run, total_of
from fedsurv.protocol.query import Sum, require_positive_semidefinite
from fedsurv.protocol.site import Site
from fedsurv.stats import chained
from fedsurv.stats.chained import Draw
from fedsurv.study import Numeric, Study
from fedsurv.study.variables import NaturalSpline, Quantity

# The chains forget their start by about the share that is missing in each iteration.
FORGETTING = 5
MOST_ITERATIONS = 40

Draws = dict[int, Draw]  # by the column that each regression is for


@dataclass(frozen=True)
class Column:
    """One covariate's place in the regressions."""

    covariate: int
    columns: list[int]
    filling: float  # its mean or commonest level, from which the chains start
    is_drawn: bool  # where few lack it they keep the filling, since sums would differ by just them
    levels: list[int] = field(default_factory=list)  # by falling size; the last has no column
    # A number is (quantity - centre) / scale.
    quantity: Quantity | None = None
    centre: float = 0.0
    scale: float = 1.0
    limits: tuple[float, float] = (-np.inf, np.inf)

    def encoded(self, cells: Floats) -> Floats:
        """(rows, columns)"""
        if not self.quantity:
            return np.equal(cells[:, None], self.levels[:-1]).astype(np.float64)
        return (self.quantity.of(cells)[:, None] - self.centre) / self.scale

    def decoded(self, encoded: Floats) -> Floats:
        assert self.quantity
        own = encoded * self.scale + self.centre
        return np.clip(np.exp(own) - self.quantity.shift if self.quantity.function else own, *self.limits)


@dataclass(frozen=True)
class Equations:
    census: Census
    columns: list[Column]
    count: int
    seed: int

    @cached_property
    def width(self) -> int:
        """A one, the covariates, and for each cause the event and the cumulative hazard."""
        return (
            1
            + sum(len(each.columns) for each in self.columns)
            + 2 * len(causes_of(self.census.study.outcome))
        )

    @cached_property
    def drawn(self) -> list[Column]:
        return [each for each in self.columns if each.is_drawn]

    @cached_property
    def choices(self) -> list[int]:
        """The columns with a logistic regression: for a level, among those who have none of the commoner."""
        return [column for each in self.drawn if each.levels for column in each.columns]

    def predictors(self, column: Column) -> Ints:
        return np.delete(np.arange(self.width), column.columns)

    def chains(self, site: Site, draws: tuple[list[Draws], ...]) -> "_Chains":
        """After those iterations."""
        chains = self.census.selection.rows(site).cached("chains", self, lambda: _Chains(self, site))
        chains.advance(draws)
        return chains


@dataclass(frozen=True)
class ImputationSums:
    products: Floats  # (imputations, columns, columns)
    gradients: Floats  # (imputations, choices, columns)
    information: Floats  # (choices, columns, columns), in the first imputation; the others' hardly differ


@dataclass(frozen=True)
class Imputations(Sum[ImputationSums]):
    """The state after some iterations, which is also the query for the next."""

    kind = "query.imputation"
    sentence = "sums of products of the covariates and the outcome, with missing values drawn at the site"

    equations: Equations
    draws: tuple[list[Draws], ...] = ()  # by iteration and imputation

    @property
    def count(self) -> int:
        return self.equations.count if self.equations.drawn else 1

    def completed(self, site: Site, imputation: int) -> Floats:
        """The values of the cohort's training rows."""
        return self.equations.chains(site, self.draws).values(imputation)

    def blank(self) -> ImputationSums:
        width = self.equations.width
        choices = len(self.equations.choices)
        return ImputationSums(
            np.zeros((self.count, width, width)),
            np.zeros((self.count, choices, width)),
            np.zeros((choices, width, width)),
        )

    def compute(self, site: Site) -> ImputationSums:
        chains = self.equations.chains(site, self.draws)
        sums = self.blank()
        for number in range(self.count):
            z = chains.matrix(number)
            sums.products[number] = chained.products(z)
            for each in (each for each in self.equations.drawn if each.levels):
                for column in each.columns:
                    place = self.equations.choices.index(column)
                    among = 1 - z[:, each.columns[0] : column].sum(axis=1)
                    coef = self._last(number, each, column)
                    sums.gradients[number, place], weight = chained.logistic_sums(
                        z, z[:, column], among, coef
                    )
                    if not number:
                        sums.information[place] = chained.products(z, weight)
        return sums

    def check(self, total: ImputationSums) -> None:
        for matrix in (*total.products, *total.information):
            require_positive_semidefinite(matrix, 1e-6, "a sum of products")

    def after(self, total: ImputationSums) -> "Imputations":
        equations = self.equations
        random = np.random.default_rng([equations.seed, len(self.draws)])

        def draw(number: int, each: Column, column: int) -> Draw:
            predictors = equations.predictors(each)
            if not each.levels:
                patients = equations.census.counts.patients
                return chained.draw_linear(total.products[number], column, predictors, patients, random)
            place = equations.choices.index(column)
            last = self._last(number, each, column)
            return chained.draw_logistic(
                last, total.gradients[number, place], total.information[place], predictors, random
            )

        draws = [
            {column: draw(number, each, column) for each in equations.drawn for column in each.columns}
            for number in range(self.count)
        ]
        return replace(self, draws=(*self.draws, draws))

    def _last(self, imputation: int, each: Column, column: int) -> Floats:
        if self.draws:
            return self.draws[-1][imputation][column].best
        sizes = self.equations.census.counts.known[each.covariate][each.levels[column - each.columns[0] :]]
        return np.append(np.log(sizes[0] / sizes[1:].sum()), np.zeros(self.equations.width - 1))


class _Chains:
    """One site's imputed values. They follow from its rows and the draws, so a restart makes them again."""

    def __init__(self, equations: Equations, site: Site) -> None:
        self._equations = equations
        cohort = equations.census.selection.rows(site).training
        frozen = site.frozen
        secret = hashlib.sha256(frozen.training.matrix.tobytes())
        secret.update(b"" if frozen.identities is None else frozen.identities.tobytes())
        self._random = np.random.default_rng([equations.seed, int.from_bytes(secret.digest())])
        self._iterations = 0
        self._missing = np.isnan(cohort.values)
        self._values = cohort.values.copy()
        self._z = np.ones((len(cohort), equations.width), order="F")
        for each in equations.columns:
            self._values[self._missing[:, each.covariate], each.covariate] = each.filling
            self._z[:, each.columns] = each.encoded(self._values[:, each.covariate])
        # White and Royston (2009). Each site is a stratum, so it takes its own hazard.
        for place, cause in enumerate(causes_of(equations.census.study.outcome), start=1):
            response = cohort.response.of_cause(cause)
            self._z[:, -2 * place] = response.event
            self._z[:, 1 - 2 * place] = response.nelson_aalen()
        self._imputed = [
            {each.covariate: self._start(each) for each in equations.drawn} for _ in range(equations.count)
        ]

    def values(self, imputation: int) -> Floats:
        values = self._values.copy()
        for covariate, cells in self._imputed[imputation].items():
            values[self._missing[:, covariate], covariate] = cells
        return values

    def matrix(self, imputation: int) -> Floats:
        """It holds until the next call."""
        for each in self._equations.drawn:
            self._put(each, self._imputed[imputation][each.covariate])
        return self._z

    def advance(self, draws: tuple[list[Draws], ...]) -> None:
        for iteration in draws[self._iterations :]:
            for imputation, own in enumerate(iteration):
                self.matrix(imputation)
                for each in self._equations.drawn:
                    if self._missing[:, each.covariate].any():
                        cells = self._levels(each, own) if each.levels else self._numbers(each, own)
                        self._imputed[imputation][each.covariate] = cells
                        self._put(each, cells)
        self._iterations = len(draws)

    def _start(self, each: Column) -> Floats:
        """At random from the site's own values, or else as they are spread at all sites."""
        missing = self._missing[:, each.covariate]
        if not missing.all():
            return np.asarray(self._random.choice(self._values[~missing, each.covariate], missing.sum()))
        if not each.levels:
            return each.decoded(self._random.standard_normal(len(missing)))
        sizes = self._equations.census.counts.known[each.covariate][each.levels]
        return self._random.choice(each.levels, len(missing), p=sizes / sizes.sum()).astype(np.float64)

    def _put(self, each: Column, cells: Floats) -> None:
        self._z[np.ix_(self._missing[:, each.covariate], np.array(each.columns))] = each.encoded(cells)

    def _numbers(self, each: Column, draws: Draws) -> Floats:
        [column] = each.columns
        missing = self._missing[:, each.covariate]
        encoded, donors = chained.impute_number(
            self._z, self._z[:, column], missing, draws[column], self._random
        )
        return each.decoded(encoded) if donors is None else self._values[donors, each.covariate]

    def _levels(self, each: Column, draws: Draws) -> Floats:
        missing = self._missing[:, each.covariate]
        known = 1.0 * ~missing
        cells = np.full(missing.sum(), np.nan)
        for column, level in zip(each.columns, each.levels, strict=False):
            chosen = chained.impute_choice(
                self._z, self._z[:, column], known, missing, draws[column], self._random
            )
            cells[chosen & np.isnan(cells)] = level
            known *= 1 - self._z[:, column]
        return np.nan_to_num(cells, nan=each.levels[-1])


def imputation_quotas(study: Study) -> Quotas:
    return {Imputations: MOST_ITERATIONS} if study.missing == "multiple" else {}


def impute(run: Run, census: Census, study: Study) -> Procedure[Imputations | None]:
    """Once for all analyses of ``study``, with every covariate as a predictor."""
    if study.missing != "multiple" or run.model:
        return None
    equations = Equations(census, _columns(census, study), study.imputations, run.seed)
    imputations = Imputations(equations)
    if equations.drawn:
        known = min(census.counts.known[each.covariate].sum() for each in equations.drawn)
        iterations = min(math.ceil(FORGETTING * census.counts.patients / known), MOST_ITERATIONS)
        for done in range(1, iterations + 1):
            imputations = imputations.after((yield from total_of(imputations)))
            run.progress("Imputation", done, iterations)
    return imputations


def _columns(census: Census, study: Study) -> list[Column]:
    means, sds = census.moments.mean_and_sd(study.covariates, census.terms)
    numbers = {
        term.covariate: own
        for term, *own in zip(census.terms, means, sds, strict=True)
        if isinstance(term, Number)
    }
    variables = [
        variable
        for each in study.each_analysis().values()
        for formula in each.formulas
        for variable in formula.variables
    ]
    quantities = [each.quantity if isinstance(each, NaturalSpline) else each for each in variables]
    curved = [each for each in quantities if isinstance(each, Quantity) and not each.is_plain]
    columns = []
    place = 1
    for at, covariate in enumerate(study.covariates.values()):
        *known, missing = census.counts.cells(at).tolist()
        is_drawn = missing >= census.floor
        if not isinstance(covariate, Numeric):
            levels = [
                level
                for level in np.argsort(np.negative(known), kind="stable").tolist()
                if known[level] >= census.floor
            ]
            own = list(range(place, place := place + max(len(levels) - 1, 0)))
            columns += [Column(at, own, levels[0], is_drawn and bool(own), levels)] if levels else []
        elif at in numbers:
            mean, sd = numbers[at]
            column = Column(
                at, [place], mean, is_drawn and sd > 0, [], Quantity(covariate=at), mean, sd or 1.0
            )
            place += 1
            columns.append(_as_modelled(column, covariate, [each for each in curved if each.covariate == at]))
    return columns


def _as_modelled(column: Column, covariate: Numeric, curved: list[Quantity]) -> Column:
    """A number that a formula takes the logarithm of is imputed on that scale."""
    column = replace(column, limits=covariate.range) if curved else column
    for quantity in curved:
        if str(quantity.function).startswith("log"):
            mean = column.centre + quantity.shift
            variance = np.log1p((column.scale / mean) ** 2)  # as if it were log-normal
            natural = quantity.model_copy(update={"function": "log"})
            return replace(
                column, quantity=natural, centre=np.log(mean) - variance / 2, scale=np.sqrt(variance)
            )
    return column
