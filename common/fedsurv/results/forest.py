"""The rows of a forest plot, in a reader's words."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fedsurv.analyses.fitting import Fit
from fedsurv.design.cells import columns_of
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
    parts_of,
    span_in_words,
    timeless,
)
from fedsurv.study import Study
from fedsurv.study.columns import DAYS_PER_UNIT, labels_of
from fedsurv.study.variables import Cut, Factor

Level = Indicator | Merged | Band
# A ratio per unit is hard to read for a number whose standard deviation lies outside these.
READABLE_SPREAD = (0.2, 20)
SINGULARS = {unit: unit.removesuffix("s") for unit in DAYS_PER_UNIT}


@dataclass(frozen=True)
class Ratio:
    value: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    p: float = math.nan

    @staticmethod
    def of(row: Mapping[Hashable, Any], factor: float = 1) -> "Ratio":
        """From a table's row, on the log scale."""
        if math.isnan(row.get("hazard_ratio", 1)):  # its coefficient is only where the fit stopped
            return Ratio()
        logs = factor * np.array([row["coef"], row.get("lower", math.nan), row.get("upper", math.nan)])
        value, lower, upper = np.exp(logs.clip(-700, 700)).tolist()
        return Ratio(value, lower, upper, row.get("p", math.nan))

    def __str__(self) -> str:
        if math.isnan(self.value):
            return "not estimable"
        decimals = 3 if self.upper - self.lower < 0.02 else 2

        def text(number: float) -> str:
            if not 1e-99 < number < 1e99:
                return "≈0" if number < 1 else "≈∞"
            return format(number, ".2g" if number < 0.1 else f".{decimals}f" if number < 10 else ".3g")

        return text(self.value) + (
            "" if math.isnan(self.lower) else f" ({text(self.lower)} to {text(self.upper)})"
        )


@dataclass(frozen=True)
class Row:
    label: str
    ratio: Ratio | None = None
    note: str = ""  # in place of a ratio
    indented: bool = False
    counts: str = ""
    is_summary: bool = False
    whole: str = ""  # what it is of, where it stands alone
    is_partial: bool = False  # one of several terms of a number, such as its powers


def term_label(study: Study, term: Term, per: float = 1) -> str:
    covariates = study.covariates
    labels = labels_of(covariates)

    def part_label(part: Part) -> str:
        if isinstance(part, Level):
            return f"{labels[part.covariate]} {_value(study, part)}"
        return part.text(covariates, labels)

    text = " × ".join(map(part_label, parts_of(term)))
    if len(numbers := [part for part in parts_of(term) if isinstance(part, Number)]) == 1:
        unit = numbers[0].bounds(covariates).unit
        one = SINGULARS.get(unit or "", unit or "unit")
        text += f", per {one}" if per == 1 else f", per {per:,.12g} {unit or ''}".rstrip()
    return text + _when(study, term)


def reading_of(fit: Fit, place: int) -> float:
    """The change in a term that its ratio is shown for: the study's ``per``, or else a readable one."""
    design = fit.model.design
    term = design.terms[place]
    per = term.per(fit.model.study.covariates)
    numbers = [part for part in parts_of(term) if isinstance(part, Number)]
    if per != 1 or len(numbers) != 1:
        return per
    alone = next((at for at, each in enumerate(design.terms) if timeless(each) == numbers[0]), place)
    spread = design.scale[alone]
    is_readable = READABLE_SPREAD[0] <= spread < READABLE_SPREAD[1]
    if is_readable and (spread < 5 or abs(fit.model.weights["coef"][alone]) / spread >= 0.01):
        return 1.0
    return float(10.0 ** round(math.log10(spread)))


def forest_rows(fit: Fit, table: pd.DataFrame) -> list[Row]:
    """``table`` has the coefficients."""
    study = fit.model.study
    terms = fit.model.design.terms
    labels = labels_of(study.covariates)
    records = table.to_dict("records")
    rows = []
    for _, members in itertools.groupby(
        range(len(terms)), lambda at: terms[at].effect(list(study.covariates))
    ):
        places = list(members)
        first = timeless(terms[places[0]])
        if any(isinstance(part, Spline) for part in parts_of(first)):
            rows.append(
                Row(" × ".join(labels[part.covariate] for part in parts_of(first)), note="see its curve")
            )
            continue
        reference = _reference(fit, first) if isinstance(first, Level) else ""
        if isinstance(first, Level):
            rows += [Row(labels[first.covariate]), Row(reference, note="1 (reference)", indented=True)]
        for place in places:
            term, per = terms[place], reading_of(fit, place)
            whole = term_label(study, term, per)
            ratio = Ratio.of(records[place], per / term.per(study.covariates))
            row = Row(whole, ratio, whole=whole, is_partial=_is_partial(term, terms))
            if isinstance(level := timeless(term), Level):
                whole = f"{term_label(study, level)} against {reference}{_when(study, term)}"
                row = replace(
                    row, label=_value(study, level) + _when(study, term), indented=True, whole=whole
                )
            rows.append(row)
    return rows + [Row(str(record["term"]), Ratio.of(record)) for record in records[len(terms) :]]


def _is_partial(term: Term, terms: Sequence[Term]) -> bool:
    own = timeless(term)
    if isinstance(own, Level | Product):
        return False
    others = (each for each in map(timeless, terms) if not isinstance(each, Product) and each != own)
    return any(each.covariate == own.covariate for each in others)


def _value(study: Study, level: Level) -> str:
    own = list(study.covariates.values())[level.covariate]
    unit = getattr(own, "unit", None)
    return level.value(study.covariates) + (f" {unit}" if unit else "")


def _when(study: Study, term: Term) -> str:
    if not isinstance(term, InPeriod):
        return ""
    return f", {span_in_words(term.start, term.stop, right=True)} {study.outcome.unit}"


def _reference(fit: Fit, level: Level) -> str:
    study = fit.model.study
    design = fit.model.design
    absent = design.left_out.get(level.covariate, ())
    for variable in study.formula.variables:
        if isinstance(variable, Factor | Cut) and level in (columns := columns_of(variable)):
            earlier = [each for each in columns[: columns.index(level)] if isinstance(each, Level)]
            # An empty band before the first with patients is part of the reference.
            present = [
                each for each in earlier if isinstance(each, Band) or not set(each.codes) <= set(absent)
            ]
            last = present[-1]
            return _value(study, last.model_copy(update={"low": None}) if isinstance(last, Band) else last)
    return "other"
