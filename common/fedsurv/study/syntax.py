"""The words of formulas and conditions. Neither is ever run as code."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn, TypeVar

from fedsurv.study.columns import Categorical, Covariates, Level, Numeric

MAX_LENGTH = 10_000
MAX_DEPTH = 8

Item = TypeVar("Item")
_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    |(?P<name>[^\W\d][\w.]*|`[^`]+`)
    |(?P<text>'[^']*'|"[^"]*")
    |(?P<sign>\*\*|[=!<>]=|[-+*:^()\[\],=<>.&|!~])
    |(?P<other>\S)""",
    re.VERBOSE,
)
_TRUTH = {"true": True, "false": False}


@dataclass(frozen=True)
class Token:
    kind: str
    text: str
    position: int  # from 1


class Tokens:
    """A cursor. Every error is a ValueError that gives the position."""

    def __init__(self, text: str, covariates: Covariates) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"at character {MAX_LENGTH + 1:,}: at most {MAX_LENGTH:,} are allowed")
        self.covariates = covariates
        self._places = {column: place for place, column in enumerate(covariates)}
        self._tokens = [
            Token(str(each.lastgroup), each[0], each.start() + 1) for each in _TOKEN.finditer(text)
        ]
        self._tokens.append(Token("end", "", len(text) + 1))
        self._next = 0
        self._depth = 0
        for token in self._tokens:
            if token.kind == "other" or not token.text.isprintable():
                self.fail(f"{token.text[:40]!r} has no meaning here", token)

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._next + ahead, len(self._tokens) - 1)]

    def take(self) -> Token:
        token = self.peek()
        self._next += 1
        return token

    def accept(self, *texts: str) -> str | None:
        return self.take().text if self.peek().text in texts else None

    def expect(self, *texts: str) -> str:
        return self.accept(*texts) or self.unexpected(" or ".join(map(repr, texts)))

    def expect_end(self) -> None:
        if self.peek().kind != "end":
            self.unexpected("an operator or the end")

    def unexpected(self, expected: str) -> NoReturn:
        found = repr(self.peek().text[:40]) if self.peek().text else "the end"
        self.fail(f"expected {expected}, and found {found}")

    def fail(self, why: str, token: Token | None = None) -> NoReturn:
        raise ValueError(f"at character {(token or self.peek()).position}: {why}")

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            self.fail(f"it is nested more than {MAX_DEPTH} deep")
        yield
        self._depth -= 1

    def listed(self, read: Callable[[], Item]) -> list[Item]:
        """Items between brackets."""
        closing = {"[": "]", "(": ")"}[self.expect("[", "(")]
        items = [read()]
        while self.expect(",", closing) == ",":
            items.append(read())
        return items

    def number(self) -> float:
        sign = -1 if self.accept("-") else 1
        if self.peek().kind != "number" or not math.isfinite(float(self.peek().text)):
            self.unexpected("a number")
        return sign * float(self.take().text)

    def truth(self) -> bool:
        if self.peek().text.lower() not in _TRUTH:
            self.unexpected("true or false")
        return _TRUTH[self.take().text.lower()]

    def covariate(self, kind: type[Numeric | Categorical] | None = None) -> int:
        """Its position in the study."""
        if self.peek().kind != "name":
            self.unexpected("a covariate")
        token = self.take()
        column = token.text.strip("`")
        if self.peek().text == "(":
            self.fail(f"{column[:40]!r} is not a function that can be used here", token)
        if column not in self.covariates:
            self.fail(f"{column[:40]!r} is not among the covariates", token)
        if kind and not isinstance(self.covariates[column], kind):
            self.fail(f"this needs a covariate with {'a range' if kind is Numeric else 'levels'}", token)
        return self._places[column]

    def level(self, covariate: int) -> int:
        """Its position among the covariate's levels."""
        column, own = list(self.covariates.items())[covariate]
        assert isinstance(own, Categorical)
        token = self.peek()
        value: Level
        if token.kind == "text":
            value = self.take().text[1:-1]
        elif token.kind == "name" and token.text.lower() not in _TRUTH:
            self.unexpected(f"a level of {column!r} in quotes")
        else:
            value = self.truth() if token.kind == "name" else self.number()
        for code, level in enumerate(own.levels):
            if level == value or str(level) in (value, token.text):
                return code
        self.fail(f"{token.text[:40]} is not a level of {column!r}", token)
