"""All that a finished run has to tell."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fedsurv.stats.metrics import METRIC_LABELS
from fedsurv.study import Study
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.intake import Intake
from fedsurv_server.app import Finished
from fedsurv_server.methods.assess import Validation
from fedsurv_server.simulation.splits import Design, Split
from fedsurv_server.traffic import Cost

PAPER_WARNING = (
    "The paper generator gives no privacy guarantee, whatever its epsilon: "
    "its uploads can hold real patients' values."
)

Scores = dict[str, float]
Transport = Literal["link", "in-process", "superlink", "peers", "stored uploads"]


@dataclass(frozen=True)
class Estimate:
    """NaN where it is undefined, as the error is for a single split."""

    mean: float
    se: float

    @staticmethod
    def of(values: list[float]) -> "Estimate":
        known = np.array([value for value in values if not np.isnan(value)])
        mean = float(known.mean()) if len(known) else np.nan
        return Estimate(mean, float(known.std(ddof=1) / np.sqrt(len(known))) if len(known) > 1 else np.nan)

    def __str__(self) -> str:
        if np.isnan(self.mean):
            return "undefined"
        return f"{self.mean:.3f}" if np.isnan(self.se) else f"{self.mean:.3f} ± {self.se:.3f}"


@dataclass(frozen=True)
class Rehearsal:
    """What only a simulation knows, because it holds every row."""

    design: Design
    intake: Intake
    split: Split
    scores: dict[str, dict[str, Scores]]  # by split, then by arm
    notices: list[str]

    @property
    def training_rows(self) -> Cohort:
        return Cohort.join(list(self.split.sites.values()))


@dataclass(frozen=True)
class Results:
    finished: Finished
    transport: Transport
    rehearsal: Rehearsal | None = None

    @property
    def study(self) -> Study:
        return self.finished.task.study

    @property
    def validation(self) -> Validation | None:
        return self.finished.assessment.validation if self.finished.assessment else None

    @property
    def scored_rows(self) -> Literal["held out", "training", "all"]:
        if self.finished.task.model:
            return "all"
        return "held out" if self.validation and self.validation.held_out else "training"

    @property
    def rows_at_hand(self) -> Cohort | None:
        """Patients that the coordinator can show the model on: test rows, or else those it was fitted to."""
        rehearsal, fitted = self.rehearsal, self.finished.fitted
        if rehearsal and len(rehearsal.split.test):
            return rehearsal.split.test
        return fitted.synthetic if fitted.uploads else rehearsal.training_rows if rehearsal else None

    @property
    def notices(self) -> list[str]:
        finished = self.finished
        notices = [PAPER_WARNING] if self.privacy.get("generator") == "paper" else []
        for name, step in finished.missing.items():
            part = "took no part" if step == 1 else f"took part in the first {step - 1} steps only"
            notices.append(f"Site {name!r} missed the deadline, and {part}.")
        if finished.assessment and not self.validation:
            notices.append("The sites have too few patients or events to validate the model on.")
        return notices + finished.fitted.notices + (self.rehearsal.notices if self.rehearsal else [])

    @property
    def metrics(self) -> dict[str, dict[str, Estimate]]:
        """In a simulation, over its splits. Otherwise from validation at the sites."""
        if self.rehearsal:
            splits = list(self.rehearsal.scores.values())
            return {
                arm: {
                    metric: Estimate.of([split[arm][metric] for split in splits]) for metric in splits[0][arm]
                }
                for arm in (splits[0] if splits else ())
            }
        if not self.validation:
            return {}
        measures = self.validation.measures
        return {
            "federated": {
                m: Estimate(measures[m].value, measures[m].se) for m in METRIC_LABELS if m in measures
            }
        }

    @property
    def cost(self) -> Cost | None:
        """In the asynchronous mode most rounds are no common steps, and nobody has a count of them all."""
        return None if self.finished.task.asynchronous else self.finished.traffic.busiest

    @property
    def privacy(self) -> dict[str, Any]:
        task = self.finished.task
        if not task.upload:
            return {"differentially_private": False, "masked": task.is_masked(len(self.finished.sites))}
        if task.upload.generator == "paper":
            return {"differentially_private": False, "generator": "paper"}
        return {
            "differentially_private": True,
            **task.upload.model_dump(include={"generator", "epsilon", "delta"}),
        }
