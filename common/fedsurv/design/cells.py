"""From a formula to its terms, by way of the cells into which each effect divides the patients."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from fedsurv.arrays import Floats, Ints
from fedsurv.design.knots import counts_by_value, unplaced, with_knots
from fedsurv.design.terms import (
    Band,
    Indicator,
    InPeriod,
    Merged,
    Number,
    Part,
    Product,
    Spline,
    Term,
    Transformed,
    span_in_words,
    whole_values,
)
from fedsurv.study import Covariates, Numeric, Study
from fedsurv.study.formula import Effect, Formula
from fedsurv.study.variables import Cut, Factor, NaturalSpline, Quantity, Variable

Occupied = Callable[[Effect], Floats]  # above zero where a cell has patients, with an axis for each variable


def columns_of(variable: Variable) -> list[Part]:
    """Coded in full."""
    at = variable.covariate
    match variable:
        case Factor(groups=groups):
            return [
                Merged(covariate=at, levels=own) if own[1:] else Indicator(covariate=at, level=own[0])
                for own in groups
            ]
        case Cut():
            return [
                Band(covariate=at, low=low, high=high, right=variable.right) for low, high in variable.bands
            ]
        case NaturalSpline():
            return [
                Spline(quantity=variable.quantity, knots=variable.knots, index=index)
                for index in range(variable.df)
            ]
    return [Number(covariate=at) if variable.is_plain else Transformed(quantity=variable)]


def cell_names(variable: Variable, covariates: Covariates) -> list[str]:
    column, covariate = list(covariates.items())[variable.covariate]
    if isinstance(variable, NaturalSpline):
        spans = itertools.pairwise([None, *variable.knots[1:-1], None])
        return [f"{variable.quantity.text(column)} {span_in_words(*span, right=False)}" for span in spans]
    if isinstance(variable, Quantity):
        return [f"{column} about {value}" for value in whole_values(covariate)] or [
            f"{variable.text(column)} not 0"
        ]
    return [part.name(covariates) for part in columns_of(variable)]


def cell_of(variable: Variable, covariates: Covariates, values: Floats) -> Ints:
    """For each row, its place in ``cell_names``, or -1."""
    cells = values[:, variable.covariate]
    match variable:
        case Factor(groups=groups):
            places = dict(sorted((level, place) for place, own in enumerate(groups) for level in own))
            place = np.array(list(places.values()))[np.nan_to_num(cells).astype(np.int64)]
        case Cut():
            place = np.digitize(cells, variable.points, variable.right)
        case NaturalSpline():
            place = np.digitize(variable.quantity.of(cells), variable.knots[1:-1])
        case Quantity():
            few = np.array(whole_values(list(covariates.values())[variable.covariate]))
            place = np.digitize(cells, few[1:] - 0.5) if len(few) else np.where(variable.of(cells), 0, -1)
    return np.where(np.isnan(cells), -1, place)


def terms_of(study: Study, formula: Formula, occupied: Occupied | None = None) -> list[Term]:
    """In R's order. An empty cell has no term, and a factor's reference is its first level with patients."""
    names = list(study.covariates)
    terms: list[Term] = []
    for effect in formula.effects:
        choices = [
            _coded(variable, occupied, in_full=formula.in_full(variable, effect)) for variable in effect
        ]
        own: list[Any] = []
        for backwards in itertools.product(*reversed(choices)):
            parts, cell = zip(*reversed(backwards), strict=True)
            if not occupied or occupied(effect)[cell].any():
                own.append(Product(parts=parts) if parts[1:] else parts[0])
        if len(effect) == 1 and (splits := study.method.periods.get(names[effect[0].covariate])):
            periods = list(itertools.pairwise([None, *splits, None]))
            own = [InPeriod(term=part, start=start, stop=stop) for start, stop in periods for part in own]
        terms += own
    return terms


def model_terms(study: Study, values: Floats) -> list[Term]:
    """For rows that are all in one place."""
    counts = {}
    for at in unplaced(study.formula):
        covariate = list(study.covariates.values())[at]
        assert isinstance(covariate, Numeric)
        counts[at] = counts_by_value(values[:, at], covariate)
    return terms_of(study, with_knots(study.formula, study.covariates, counts, floor=1))


def _coded(variable: Variable, occupied: Occupied | None, *, in_full: bool) -> list[tuple[Part, int | slice]]:
    """Its columns, each with its cells."""
    columns = columns_of(variable)
    if not isinstance(variable, Factor | Cut):
        return [(column, slice(None)) for column in columns]
    places = np.flatnonzero(occupied((variable,))).tolist() if occupied else range(len(columns))
    return [(columns[place], place) for place in places[not in_full :]]
