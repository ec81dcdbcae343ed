"""The ``where`` of an analysis. As in R, a comparison with a missing value is neither true nor false."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Bools, Floats
from fedsurv.study.columns import Categorical, Covariates, Numeric
from fedsurv.study.syntax import Tokens

UNKNOWN = 0.5  # between false and true, so that "and" is a minimum and "or" a maximum
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}

Truth = Callable[[Floats], Floats]  # from (rows, covariates) to (rows,)


@dataclass(frozen=True)
class Condition:
    covariates: frozenset[int]
    _truth: Truth

    @staticmethod
    def parse(text: str, covariates: Covariates) -> "Condition":
        parser = _Parser(Tokens(text, covariates))
        truth = parser.either()
        parser.tokens.expect_end()
        return Condition(frozenset(parser.named), truth)

    def holds(self, values: Floats) -> Bools:
        return np.asarray(self._truth(values) == 1)


class _Parser:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.named: set[int] = set()

    def either(self) -> Truth:
        parts = [self._both()]
        while self.tokens.accept("or", "|"):
            parts.append(self._both())
        return lambda values: np.max([part(values) for part in parts], axis=0)

    def _both(self) -> Truth:
        parts = [self._negated()]
        while self.tokens.accept("and", "&"):
            parts.append(self._negated())
        return _all_of(parts)

    def _negated(self) -> Truth:
        tokens = self.tokens
        if not (sign := tokens.accept("not", "!", "(")):
            return self._comparison()
        with tokens.nested():
            if sign != "(":
                return _opposite(self._negated())
            inner = self.either()
            tokens.expect(")")
            return inner

    def _comparison(self) -> Truth:
        tokens = self.tokens
        if tokens.peek().kind == "number" or tokens.peek().text == "-":  # as in 50 <= age < 65
            bound = tokens.number()
            sign = _MIRRORED[tokens.expect(*_ORDERS)]
            covariate = self._covariate(Numeric)
            parts = [_compared(covariate, sign, bound)]
            if other := tokens.accept(*_ORDERS):
                parts.append(_compared(covariate, other, tokens.number()))
            return _all_of(parts)
        covariate = self._covariate(Numeric if tokens.peek(1).text in _ORDERS else None)
        has_levels = isinstance(list(tokens.covariates.values())[covariate], Categorical)

        def value() -> float:
            return tokens.level(covariate) if has_levels else tokens.number()

        sign = tokens.expect("==", "!=", *_ORDERS, "in", "not", "is")
        if sign in _ORDERS:
            return _compared(covariate, sign, tokens.number())
        if sign == "is":
            known = bool(tokens.accept("not"))
            tokens.expect("missing")
            return lambda values: 1.0 * (np.isnan(values[:, covariate]) != known)
        if sign == "not":
            tokens.expect("in")
        listed = tokens.listed(value) if sign in ("in", "not") else [value()]
        among = _where_known(covariate, lambda cells: np.isin(cells, listed))
        return _opposite(among) if sign in ("!=", "not") else among

    def _covariate(self, kind: type[Numeric] | None) -> int:
        covariate = self.tokens.covariate(kind)
        self.named.add(covariate)
        return covariate


def _where_known(covariate: int, test: Callable[[Floats], Bools]) -> Truth:
    return lambda values: np.where(np.isnan(values[:, covariate]), UNKNOWN, test(values[:, covariate]))


def _compared(covariate: int, sign: str, bound: float) -> Truth:
    return _where_known(covariate, lambda cells: _ORDERS[sign](cells, bound))


def _opposite(part: Truth) -> Truth:
    return lambda values: 1 - part(values)


def _all_of(parts: list[Truth]) -> Truth:
    return lambda values: np.min([part(values) for part in parts], axis=0)
