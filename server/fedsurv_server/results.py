"""All that a finished run has to tell, and its form in ``results.json``."""

import platform
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any, Literal

import numpy as np

from fedsurv import __version__
from fedsurv.cohort import Cohort, Intake
from fedsurv.metrics import METRIC_LABELS
from fedsurv.study import Study, Syndsurv
from fedsurv_server.methods.base import Fitted
from fedsurv_server.simulation.splits import Design, Split
from fedsurv_server.sites import Traffic

LIBRARIES = ("flwr", "numpy", "opendp", "scikit-survival", "torch")

PAPER_WARNING = (
    "The paper generator gives no privacy guarantee, whatever its epsilon: its uploads can hold real "
    "patients' values. A real site refuses it by default."
)

Scores = dict[str, float]
Transport = Literal["link", "in-process", "superlink", "stored uploads"]


@dataclass(frozen=True)
class Estimate:
    """A mean over repeats. None where it is undefined, as the error is for a single repeat."""

    mean: float | None
    se: float | None

    @staticmethod
    def of(values: list[float]) -> "Estimate":
        known = np.array([value for value in values if not np.isnan(value)])
        mean = float(known.mean()) if len(known) else None
        return Estimate(mean, float(known.std(ddof=1) / np.sqrt(len(known))) if len(known) > 1 else None)

    def __str__(self) -> str:
        if self.mean is None:
            return "undefined"
        return f"{self.mean:.3f}" if self.se is None else f"{self.mean:.3f} ± {self.se:.3f}"


@dataclass(frozen=True)
class Rehearsal:
    """What only a simulation knows, because it holds every row."""

    design: Design
    source: str
    intake: Intake
    split: Split
    scores: list[dict[str, Scores]]  # by repeat, then by arm
    notices: list[str]

    @property
    def training_rows(self) -> Cohort:
        return Cohort.join(list(self.split.sites.values()))


@dataclass(frozen=True)
class Results:
    fitted: Fitted
    traffic: Traffic
    transport: Transport
    rehearsal: Rehearsal | None = None

    @property
    def study(self) -> Study:
        return self.fitted.model.study

    @property
    def notices(self) -> list[str]:
        warnings = [PAPER_WARNING] if self.privacy.get("generator") == "paper" else []
        return warnings + self.fitted.notices + (self.rehearsal.notices if self.rehearsal else [])

    @property
    def metrics(self) -> dict[str, dict[str, Estimate]]:
        repeats = self.rehearsal.scores if self.rehearsal else []
        return {
            arm: {
                metric: Estimate.of([repeat[arm][metric] for repeat in repeats]) for metric in METRIC_LABELS
            }
            for arm in (repeats[0] if repeats else ())
        }

    @property
    def privacy(self) -> dict[str, Any]:
        method = self.study.method
        if isinstance(method, Syndsurv) and method.generator == "paper":
            return {"differentially_private": False, "generator": "paper"}
        if isinstance(method, Syndsurv):
            return {
                "differentially_private": True,
                **method.model_dump(include={"generator", "epsilon", "delta"}),
            }
        return {"differentially_private": False, "masked": False}

    def summary(self) -> dict[str, Any]:
        return {
            "format": 1,
            "study_hash": self.study.hash,
            "study": self.study.model_dump(mode="json"),
            "versions": versions(),
            "transport": self.transport,
            "simulation": asdict(self.rehearsal.design) if self.rehearsal else None,
            "sites": [
                {"name": name, "sent": {kind: asdict(sent) for kind, sent in kinds.items()}}
                for name, kinds in self.traffic.items()
            ],
            "privacy": self.privacy,
            "metrics": {
                arm: {metric: asdict(estimate) for metric, estimate in estimates.items()}
                for arm, estimates in self.metrics.items()
            },
            "training_loss": self.fitted.losses,
            "notices": self.notices,
        }


def versions() -> dict[str, str]:
    return {"fedsurv": __version__, "python": platform.python_version()} | {n: version(n) for n in LIBRARIES}
