"""An analysis: a deterministic procedure that yields queries, is given their totals, and returns a result.

The coordinator runs it, and so does every site. All must yield the same queries. So whatever decides which
query comes next, or its shape, is worked out from the totals by elementwise arithmetic, which gives the
same bits on every processor. The rest may differ in its last bits.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

from fedsurv.models.model import Model
from fedsurv.privacy.small_numbers import Limits
from fedsurv.progress import Progress, silent
from fedsurv.protocol.messages import EarlierRun
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.query import Disclosure, Query, Sum
from fedsurv.protocol.site import Site
from fedsurv.synthesis.upload import Upload

Reply = TypeVar("Reply")
Result = TypeVar("Result", covariant=True)
# It yields the queries of one round trip, and is given an answer to each.
Procedure = Generator[Sequence[Query[Any]], Sequence[Any], Result]
Quotas = dict[type[Disclosure], int]


@dataclass(frozen=True)
class Run:
    """What a procedure is given beside the plan. Its queries are the same at every party."""

    sites: list[str]
    seed: int
    model: Model | None = None  # the one to validate
    among_peers: bool = False  # otherwise the sites cannot reach each other
    uploads: dict[str, Upload] = field(default_factory=dict)  # by site; only the coordinator has them
    progress: Progress = silent
    at_site: Callable[[Callable[[Site], None]], None] = lambda act: None  # only a real site acts
    masked: bool = False
    # From the handshake.
    site_limits: dict[str, Limits] = field(default_factory=dict)
    earlier: list[EarlierRun] = field(default_factory=list)

    @cached_property
    def limits(self) -> Limits:
        return Limits.strictest(self.site_limits.values())

    @property
    def floor(self) -> int:
        return self.limits.min_total


class Analysis(ABC, Generic[Result]):
    paragraph: ClassVar[str]  # the template in the report's methods section
    # Whether a site that took part in the first step must take part in all.
    keeps_its_sites: ClassVar[bool] = False

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.study = plan.study

    @abstractmethod
    def quotas(self) -> Quotas:
        """All that one run can ask of a site, and how often. The approval shows it, and sites hold to it."""

    @abstractmethod
    def procedure(self, run: Run) -> Procedure[Result]:
        """Resuming is replaying it, so it keeps no state but its own variables."""


def summed(*quotas: Quotas) -> Quotas:
    return dict(sum(map(Counter, quotas), Counter[type[Disclosure]]()))


def total_of(query: Sum[Reply]) -> Procedure[Reply]:
    [total] = yield [query]
    query.check(total)
    checked: Reply = total
    return checked


def given(result: Reply) -> Procedure[Reply]:
    """A procedure that asks nothing."""
    yield from ()
    return result


def from_each_site(query: Query[Reply]) -> Procedure[dict[str, Reply]]:
    """For a query that is not a sum."""
    [replies] = yield [query]
    return dict(replies)


def together(*procedures: Procedure[Any]) -> Procedure[list[Any]]:
    """Advance several procedures in the same round trips, and give their results in order."""
    results: list[Any] = [None] * len(procedures)
    answers: dict[int, Any] = dict.fromkeys(range(len(procedures)))
    while True:
        asking: dict[int, Sequence[Query[Any]]] = {}
        for number, own in answers.items():
            try:
                asking[number] = procedures[number].send(own)
            except StopIteration as finished:
                results[number] = finished.value
        if not asking:
            return results
        given = iter((yield [query for queries in asking.values() for query in queries]))
        answers = {number: [next(given) for _ in queries] for number, queries in asking.items()}
