"""All that a finished run has to tell, and its form in ``results.json``."""

import platform
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any, Literal

import numpy as np

from fedsurv import __version__
from fedsurv.cohort import Cohort
from fedsurv.inference.cox_tests import ChiSquare
from fedsurv.intake import Intake
from fedsurv.metrics import METRIC_LABELS
from fedsurv.study import Study
from fedsurv_server.app import Finished
from fedsurv_server.methods.assess import Validation
from fedsurv_server.simulation.splits import Design, Split

LIBRARIES = ("flwr", "numpy", "opendp", "scikit-survival", "torch")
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
    def privacy(self) -> dict[str, Any]:
        task = self.finished.task
        if not task.upload:
            return {"differentially_private": False, "masked": task.is_masked(len(self.finished.traffic))}
        if task.upload.generator == "paper":
            return {"differentially_private": False, "generator": "paper"}
        return {
            "differentially_private": True,
            **task.upload.model_dump(include={"generator", "epsilon", "delta"}),
        }

    def summary(self) -> Any:
        finished, validation = self.finished, self.validation
        return without_nan(
            {
                "format": 1,
                "study_hash": self.study.hash,
                "model_hash": finished.fitted.model.description.hash,
                "study": self.study.model_dump(mode="json"),
                "versions": versions(),
                "transport": self.transport,
                "simulation": asdict(self.rehearsal.design) if self.rehearsal else None,
                "sites": [
                    {
                        "name": name,
                        "missing_from_step": finished.missing.get(name),
                        "sent": {kind: asdict(sent) for kind, sent in kinds.items()},
                    }
                    for name, kinds in finished.traffic.items()
                ],
                "privacy": self.privacy,
                "metrics": {
                    arm: {metric: asdict(estimate) for metric, estimate in estimates.items()}
                    for arm, estimates in self.metrics.items()
                },
                "validation": validation
                and {
                    "rows": self.scored_rows,
                    **{name: asdict(each) for name, each in validation.measures.items()},
                },
                "cox": self._cox(),
                "log_rank": self._tests(finished.assessment.log_rank) if finished.assessment else None,
                "tuned": finished.fitted.tuned,
                "training_loss": finished.fitted.losses,
                "notices": self.notices,
            }
        )

    def _cox(self) -> dict[str, Any] | None:
        inference = self.finished.fitted.inference
        if not inference:
            return None
        by_covariate = {key: test for key, test in inference.proportionality.items() if key is not None}
        overall = inference.proportionality.get(None)
        return {
            "log_likelihood": inference.log_likelihood,
            "null_log_likelihood": inference.null_log_likelihood,
            "tests": {name.lower().replace(" ", "_"): _test(test) for name, test in inference.tests.items()},
            "proportional_hazards": {
                "global": overall and _test(overall),
                "covariates": self._tests(by_covariate),
            },
        }

    def _tests(self, by_position: dict[int, ChiSquare]) -> dict[str, Any]:
        return {list(self.study.covariates)[position]: _test(test) for position, test in by_position.items()}


def versions() -> dict[str, str]:
    return {"fedsurv": __version__, "python": platform.python_version()} | {n: version(n) for n in LIBRARIES}


def _test(test: ChiSquare) -> dict[str, float]:
    return {"chi_square": test.statistic, "df": test.df, "p": test.p}


def without_nan(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: without_nan(each) for key, each in value.items()}
    return None if isinstance(value, float) and np.isnan(value) else value
