"""What a site answers a task from."""

from dataclasses import dataclass, field

from fedsurv.arrays import Floats, pack, unpack
from fedsurv.cohort import Cohort
from fedsurv.features import Encoder
from fedsurv.intake import Tally
from fedsurv.privacy.masks import Masker
from fedsurv.protocol.task import Task
from fedsurv_client.digests import Digests, outcome_digests, patient_digests
from fedsurv_client.policy import Policy


@dataclass(frozen=True)
class Rows:
    training: Cohort
    held_out: Cohort
    tally: Tally
    _encoded: list[tuple[Encoder, Floats]] = field(default_factory=list, compare=False)

    def features(self, encoder: Encoder) -> Floats:
        """Of the training rows. Kept, because every round asks for the same."""
        if not self._encoded or self._encoded[0][0] != encoder:
            self._encoded[:] = [(encoder, encoder(self.training.values))]
        return self._encoded[0][1]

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
