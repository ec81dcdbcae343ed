"""What every method gives back."""

from dataclasses import dataclass, field

from fedsurv.models.model import Model
from fedsurv.stats.cox_tests import CoxInference
from fedsurv.synthesis.upload import Upload
from fedsurv.tables.cohort import Cohort


@dataclass(frozen=True)
class Fitted:
    model: Model
    losses: list[float] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    tuned: dict[str, float] = field(default_factory=dict)
    inference: CoxInference | None = None
    uploads: dict[str, Upload] = field(default_factory=dict)
    redrawn: dict[str, Cohort] = field(default_factory=dict)  # by site, from all uploads' statistics

    @property
    def synthetic(self) -> Cohort:
        return synthetic_rows(self.uploads, self.redrawn)


def synthetic_rows(uploads: dict[str, Upload], redrawn: dict[str, Cohort]) -> Cohort:
    """Those that the model is fitted to."""
    return Cohort.join(list(redrawn.values()) or [upload.cohort for upload in uploads.values()])
