"""A query: what a site computes, the shape of its reply, and a sentence for the approval.

A query is never sent. Each party arrives at it by running the analysis on the same totals.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from fedsurv.errors import FedsurvError
from fedsurv.protocol.layout import flatten
from fedsurv.protocol.site import Site

Reply = TypeVar("Reply")


_BY_KIND: dict[str, type["Disclosure"]] = {}


class Disclosure:
    """One kind of thing that can leave a site."""

    kind: ClassVar[str]  # its name in logs and results
    sentence: ClassVar[str]  # what it holds, in plain words
    summed: ClassVar[bool] = False  # otherwise it is about one site, and no mask hides it

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "kind" in vars(cls):
            _BY_KIND[cls.kind] = cls


def disclosures() -> Mapping[str, type[Disclosure]]:
    """By kind, of all that have been imported."""
    return _BY_KIND


def sentences() -> dict[str, str]:
    return {kind: each.sentence for kind, each in _BY_KIND.items()}


class Handshake(Disclosure):
    kind = "query.hello"
    sentence = (
        "the site's release of fedsurv and its limits, the ids of its earlier runs, and a sealed key by "
        "which the sites verify totals"
    )


class Query(Disclosure, ABC, Generic[Reply]):
    @abstractmethod
    def blank(self) -> Reply:
        """A reply of zeros. Its shapes follow from the study and the totals, so they tell of no patient."""

    @abstractmethod
    def compute(self, site: Site) -> Reply:
        """Nothing else reads a site's patients in a run."""


class Sum(Query[Reply]):
    """Its replies are added up, and only their total is used."""

    summed = True

    @abstractmethod
    def check(self, total: Reply) -> None:
        """``require`` what holds for any honest shares.

        Use only the study and totals, so that a refusal tells nothing of the site's rows. Leave a margin,
        so that rounding on another processor never decides.
        """


class ImpossibleTotal(FedsurvError):
    pass


def require(holds: Any, what: str) -> None:
    """``holds`` may be an array. ``what`` says what honest shares give."""
    if not np.all(holds):
        raise ImpossibleTotal(f"honest sites could not have given its total, since {what}")


def require_counts(counts: object) -> None:
    values = flatten(counts)
    require((values >= 0) & (values % 1 == 0), "counts are whole numbers, zero or more")


def require_positive_semidefinite(matrix: Any, margin: float, what: str) -> None:
    """Only its symmetry and its 2 by 2 minors are checked, which takes no longer than reading it."""
    margin += 1e-6 * abs(matrix).max(initial=0)
    roots = np.sqrt(np.maximum(np.diag(matrix), 0) + margin)
    bounded = abs(matrix) <= np.outer(roots, roots)
    require(bounded & (abs(matrix - matrix.T) <= margin), f"{what} is positive semi-definite")
