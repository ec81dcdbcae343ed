"""What every method gives back."""

from dataclasses import dataclass, field

from fedsurv.cohort import Cohort
from fedsurv.inference.cox_tests import CoxInference
from fedsurv.models.model import Model
from fedsurv.synthesis.upload import Upload


@dataclass(frozen=True)
class Fitted:
    model: Model
    losses: list[float] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    tuned: dict[str, float] = field(default_factory=dict)
    inference: CoxInference | None = None
    uploads: dict[str, Upload] = field(default_factory=dict)
    redrawn: dict[str, Cohort] = field(
        default_factory=dict
    )  # the synthetic rows that the model was fitted to

    @property
    def synthetic(self) -> Cohort:
        return Cohort.join(list(self.redrawn.values()) or [upload.cohort for upload in self.uploads.values()])
