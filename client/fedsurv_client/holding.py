"""What a site answers a task from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from fedsurv.arrays import Floats, pack, unpack
from fedsurv.design.design import Encoder
from fedsurv.privacy.masks import Masker
from fedsurv.protocol.plan import Task
from fedsurv.stats.response import Response
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.intake import Tally
from fedsurv_client.digests import Digests, outcome_digests, patient_digests
from fedsurv_client.policy import Policy

Kept = TypeVar("Kept")


@dataclass(frozen=True)
class Rows:
    training: Cohort
    held_out: Cohort
    tally: Tally
    _kept: dict[str, tuple[object, Any]] = field(default_factory=dict, compare=False)

    def kept(self, name: str, depends_on: object, work_out: Callable[[], Kept]) -> Kept:
        """The last result under each name is kept, because step after step asks for the same."""
        if name not in self._kept or self._kept[name][0] != depends_on:
            self._kept[name] = depends_on, work_out()
        return cast(Kept, self._kept[name][1])

    def features(self, encoder: Encoder) -> Floats:
        """Of the training rows."""
        return self.kept("features", encoder, lambda: encoder(self.training.values))

    def by_time(self, covariate: int) -> tuple[Response, Floats]:
        """The training outcomes and one covariate, sorted by time, which makes searching a grid quick."""
        order = self.kept("order", None, self.training.time.argsort)
        return self.training.response[order], self.training.values[order, covariate]

    def scored(self, held_out: bool) -> Cohort:
        return self.held_out if held_out else self.training

    def digests(self) -> list[Digests]:
        """Of each set of patients that a sum can be over."""
        sets = [self.training]
        if len(self.held_out):
            sets += [self.held_out, Cohort.join([self.training, self.held_out])]
        return [digest(cohort) for cohort in sets for digest in (patient_digests, outcome_digests)]

    def to_bytes(self) -> bytes:
        return pack(
            {"training": self.training.matrix, "held_out": self.held_out.matrix, "tally": self.tally.counts}
        )

    @staticmethod
    def from_bytes(content: bytes) -> "Rows":
        arrays = unpack(content)
        return Rows(
            Cohort.from_matrix(arrays["training"]),
            Cohort.from_matrix(arrays["held_out"]),
            Tally(arrays["tally"]),
        )


@dataclass(frozen=True)
class Holding:
    task: Task
    source: Rows | bytes  # for an upload: its finished bytes, and no patient
    policy: Policy
    masker: Masker | None  # None where the task is not masked
