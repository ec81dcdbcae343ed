"""The ``formula`` of an analysis, in the notation of Wilkinson and Rogers (1973) as R reads it."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import cast, get_args

import numpy as np

from fedsurv.study.columns import Categorical, Covariates, Numeric
from fedsurv.study.syntax import Token, Tokens
from fedsurv.study.variables import (
    Cut,
    Factor,
    Function,
    NaturalSpline,
    Quantity,
    Variable,
    variable_of,
    width_of,
)

MAX_ORDER = 3
MAX_EFFECTS = 5000
MAX_SPLINE_DF = 10
MAX_CUTS = 20
LARGEST_POWER = 5

Effect = tuple[Variable, ...]  # a main effect or an interaction
_Effects = list[frozenset[Variable]]


@dataclass(frozen=True)
class Formula:
    effects: tuple[Effect, ...]  # main effects first
    strata: tuple[Variable, ...]

    @staticmethod
    def parse(text: str | None, covariates: Covariates, strata: Iterable[int] = ()) -> "Formula":
        """A stratum has no main effect, but can be in an interaction."""
        stratifying = tuple(variable_of(covariates, covariate) for covariate in strata)
        parser = _Parser(Tokens(text or ".", covariates))
        parser.tokens.accept("~")
        effects = sorted(parser.sum(), key=len)
        parser.tokens.expect_end()
        ordered = (tuple(sorted(effect, key=parser.order.__getitem__)) for effect in effects)
        return Formula(tuple(each for each in ordered if each[1:] or each[0] not in stratifying), stratifying)

    @property
    def variables(self) -> list[Variable]:
        return list(dict.fromkeys(itertools.chain(*self.effects)))

    @property
    def covariates(self) -> set[int]:
        return {variable.covariate for variable in self.variables}

    @property
    def width(self) -> int:
        return sum(
            math.prod(width_of(variable, in_full=self.in_full(variable, effect)) for variable in effect)
            for effect in self.effects
        )

    def replacing(self, changed: Mapping[NaturalSpline, NaturalSpline]) -> "Formula":
        def new(variable: Variable) -> Variable:
            return changed.get(variable, variable) if isinstance(variable, NaturalSpline) else variable

        return Formula(tuple(tuple(map(new, effect)) for effect in self.effects), self.strata)

    def in_full(self, variable: Variable, effect: Effect) -> bool:
        """R's rule: a factor's first level gets a column only if no earlier effect holds the rest."""
        rest = set(effect) - {variable}
        if not rest or rest <= set(self.strata):
            return False
        return not any(rest <= set(earlier) for earlier in self.effects[: self.effects.index(effect)])


class _Parser:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.order: dict[Variable, int] = {}  # of first appearance

    def sum(self) -> _Effects:
        effects = self._crossed()
        while sign := self.tokens.accept("+", "-"):
            others = dict.fromkeys(self._crossed())
            kept = [each for each in effects if each not in others]
            effects = self._joined(effects, others) if sign == "+" else kept
        return effects

    def _crossed(self) -> _Effects:
        effects = self._interaction()
        while self.tokens.accept("*"):
            others = self._interaction()
            effects = self._joined(effects, others, self._products(effects, others))
        return effects

    def _interaction(self) -> _Effects:
        effects = self._group()
        while self.tokens.accept(":"):
            effects = self._products(effects, self._group())
        return effects

    def _group(self) -> _Effects:
        tokens = self.tokens
        if tokens.accept("."):
            effects = self._alone(variable_of(tokens.covariates, at) for at in range(len(tokens.covariates)))
        elif tokens.accept("("):
            with tokens.nested():
                effects = self.sum()
            tokens.expect(")")
        else:
            return self._alone([self._variable()])
        crossed = effects
        for _ in range(self._whole(2, MAX_ORDER) - 1 if tokens.accept("^", "**") else 0):
            crossed = self._joined(crossed, self._products(crossed, effects))
        return crossed

    def _alone(self, variables: Iterable[Variable]) -> _Effects:
        effects = []
        for variable in variables:
            self.order.setdefault(variable, len(self.order))
            effects.append(frozenset([variable]))
        return effects

    def _products(self, first: _Effects, second: _Effects) -> _Effects:
        self._require_few(len(first) * len(second))
        products = self._joined(left | right for left in first for right in second)
        if any(len(effect) > MAX_ORDER for effect in products):
            self.tokens.fail(f"an interaction can have at most {MAX_ORDER} parts")
        return products

    def _joined(self, *parts: Iterable[frozenset[Variable]]) -> _Effects:
        effects = list(dict.fromkeys(itertools.chain(*parts)))
        self._require_few(len(effects))
        return effects

    def _require_few(self, effects: int) -> None:
        if effects > MAX_EFFECTS:
            self.tokens.fail(f"this makes more than {MAX_EFFECTS:,} effects")

    def _variable(self) -> Variable:
        tokens = self.tokens
        name = tokens.peek()
        calls: dict[str, Callable[[Token], Variable]] = {
            "ns": self._spline,
            "cut": self._cut,
            "merge": self._merge,
        }
        if tokens.peek(1).text == "(" and name.text in calls:
            tokens.take()
            tokens.take()
            variable: Variable = calls[name.text](name)
            tokens.expect(")")
            return variable
        if tokens.peek(1).text == "(" and name.text not in (*get_args(Function), "I"):
            known = ", ".join([*get_args(Function), *calls])
            hint = "list strata under the key strata" if name.text == "strata" else f"a formula has {known}"
            tokens.fail(f"{name.text[:40]!r} is not a function that can be used here; {hint}")
        if tokens.peek(1).text in ("(", "^", "**"):
            return self._quantity()
        return variable_of(tokens.covariates, tokens.covariate())

    def _quantity(self) -> Quantity:
        tokens = self.tokens
        start = tokens.peek()
        function = tokens.accept(*get_args(Function), "I") if tokens.peek(1).text == "(" else None
        if function:
            tokens.take()
        covariate = tokens.covariate(Numeric)
        if function and function != "I":
            sign = tokens.accept("+", "-")
            shift = tokens.number() * (-1 if sign == "-" else 1) if sign else 0.0
            quantity = Quantity(covariate=covariate, function=cast(Function, function), shift=shift)
        else:
            quantity = Quantity(covariate=covariate, power=tokens.number() if tokens.accept("^", "**") else 1)
        if function:
            tokens.expect(")")
        if not 0 < abs(quantity.power) <= LARGEST_POWER:
            tokens.fail(f"a power must lie within ±{LARGEST_POWER}, and not be zero", start)
        low, high = self._range(covariate)
        if not (abs(quantity.of(np.array([low, np.clip(0, low, high), high]))) < 1e100).all():
            column = list(tokens.covariates)[covariate]
            tokens.fail(
                f"{quantity.text(column)} is not defined for all of the range {low:g} to {high:g}. Narrow "
                f"the range, or add a constant, as in log({column} + 1)",
                start,
            )
        return quantity

    def _spline(self, name: Token) -> NaturalSpline:
        tokens = self.tokens
        quantity = self._quantity()
        if quantity.power != 1:
            tokens.fail("a spline of a power cannot be used", name)
        tokens.expect(",")
        if tokens.accept("df"):
            tokens.expect("=")
            return NaturalSpline(quantity, self._whole(2, MAX_SPLINE_DF))
        knots = self._points(name, quantity)
        if not 3 <= len(knots) <= MAX_SPLINE_DF + 1:
            tokens.fail(
                f"give 3 to {MAX_SPLINE_DF + 1} knots, of which the outer two are the boundary, or df = 3",
                name,
            )
        return NaturalSpline(quantity, len(knots) - 1, knots)

    def _cut(self, name: Token) -> Cut:
        tokens = self.tokens
        covariate = tokens.covariate(Numeric)
        tokens.expect(",")
        points = self._points(name, Quantity(covariate=covariate))
        if len(points) > MAX_CUTS:
            tokens.fail(f"give at most {MAX_CUTS} points", name)
        if not tokens.accept(","):
            return Cut(covariate, points, right=True)
        tokens.expect("right")
        tokens.expect("=")
        return Cut(covariate, points, tokens.truth())

    def _merge(self, name: Token) -> Factor:
        tokens = self.tokens
        covariate = tokens.covariate(Categorical)
        bracketed = tokens.peek(1).text == "["
        groups: list[list[int]] = [] if bracketed else [[]]
        while tokens.accept(","):
            if bracketed:
                groups.append(tokens.listed(lambda: tokens.level(covariate)))
            else:
                groups[0].append(tokens.level(covariate))
        levels = list(itertools.chain(*groups))
        if len(set(levels)) < len(levels) or min(map(len, groups), default=0) < 2:
            tokens.fail("give two or more levels to merge, each of them once", name)
        factor = Factor.of(tokens.covariates, covariate, tuple(tuple(sorted(group)) for group in groups))
        if len(factor.groups) < 2:
            tokens.fail("this merges every level", name)
        return factor

    def _points(self, name: Token, quantity: Quantity) -> tuple[float, ...]:
        tokens = self.tokens
        points = [tokens.number()]
        while tokens.peek(1).kind != "name" and tokens.accept(","):
            points.append(tokens.number())
        low, high = quantity.of(np.array(self._range(quantity.covariate)))
        if not ((np.diff(points) > 0).all() and low <= points[0] and points[-1] <= high):
            tokens.fail(f"the numbers in {name.text} must rise, from {low:g} to {high:g} at most", name)
        return tuple(points)

    def _whole(self, least: int, most: int) -> int:
        token = self.tokens.peek()
        number = self.tokens.number()
        if number % 1 or not least <= number <= most:
            self.tokens.fail(f"expected a whole number from {least} to {most}", token)
        return int(number)

    def _range(self, covariate: int) -> tuple[float, float]:
        return cast(Numeric, list(self.tokens.covariates.values())[covariate]).range
