"""All that a finished run has to tell."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import BaseModel

from fedsurv.analyses.assessment import Assessment
from fedsurv.analyses.assessment.performance import Performance
from fedsurv.analyses.fitting import Fit
from fedsurv.analyses.sample import Sample
from fedsurv.coordination.adder import Finished
from fedsurv.coordination.traffic import Cost
from fedsurv.design.adaptive_grid import has_few_times
from fedsurv.privacy.gaussian import colluders
from fedsurv.privacy.small_numbers import Limits
from fedsurv.protocol.plan import Plan
from fedsurv.results.labels import METRIC_LABELS
from fedsurv.results.rehearsal import Rehearsal
from fedsurv.schema import unless_set
from fedsurv.stats.validation import Measured
from fedsurv.study import Outcome, Study
from fedsurv.study.models import MODELS
from fedsurv.tables.cohort import Cohort

PAPER_WARNING = (
    "The paper generator gives no privacy guarantee, whatever its epsilon: "
    "its uploads can hold real patients' values."
)

ScoredRows = Literal["held out", "training", "all", "site left out"]
Transport = Literal["link", "in-process", "superlink", "peers", "files", "stored uploads"]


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


class Privacy(BaseModel):
    differentially_private: bool
    # results.json leaves out what does not apply.
    generator: str | None = unless_set()
    epsilon: float | None = unless_set()
    delta: float | None = unless_set()
    masked: bool | None = unless_set()
    colluding_sites: int | None = unless_set()  # the most that it holds against

    @property
    def odds_factor(self) -> float:
        """The most that one patient can change the odds of any conclusion."""
        return math.exp(self.epsilon or 0)


@dataclass(frozen=True)
class Results:
    finished: Finished
    transport: Transport
    rehearsal: Rehearsal | None = None

    @property
    def study(self) -> Study:
        return self.finished.plan.study

    @property
    def fit(self) -> Fit:
        return self.finished.findings.fit

    @property
    def assessment(self) -> Assessment | None:
        return self.finished.findings.assessment

    @property
    def sample(self) -> Sample | None:
        return self.finished.findings.sample

    @property
    def outcome(self) -> Outcome:
        """As it was followed."""
        return self.study.cohort.outcome

    @cached_property
    def analyses(self) -> dict[str, "Results"]:
        """Those of a plan that were not skipped."""
        studies = self.study.each_analysis()
        return {
            name: Results(
                replace(self.finished, plan=Plan(study=studies[name]), findings=findings),
                self.transport,
                self.rehearsal and self.rehearsal.analyses[name],
            )
            for name, findings in self.finished.findings.analyses.items()
        }

    @property
    def has_few_times(self) -> bool:
        """Whether events fall on so few times that a curve's points are those."""
        counted = self.sample or self.assessment
        return counted is not None and has_few_times(counted.census.counts.fine.table)

    @property
    def floor(self) -> int:
        if self.sample:
            return self.sample.floor
        if self.assessment:
            return self.assessment.census.floor
        return (self.rehearsal.limits if self.rehearsal else Limits()).min_total

    @property
    def performance(self) -> Performance | None:
        if self.rehearsal and self.rehearsal.options.leave_site_out:
            return self.rehearsal.performance
        return self.finished.findings.scored.performance

    @property
    def performance_by_site(self) -> dict[str, dict[str, Measured]]:
        if self.rehearsal and self.rehearsal.options.leave_site_out:
            return self.rehearsal.by_site
        released = self.assessment.by_site if self.assessment else {}
        return {site: own.performance for site, own in released.items() if own.performance}

    @property
    def scored_rows(self) -> ScoredRows:
        if self.finished.plan.model:
            return "all"
        if self.rehearsal and self.rehearsal.options.leave_site_out:
            return "site left out"
        return "held out" if self.performance and self.performance.held_out else "training"

    @property
    def rows_at_hand(self) -> Cohort | None:
        """Patients that the coordinator can show the model on: test rows, or else those it was fitted to."""
        rehearsal = self.rehearsal
        model = self.fit.model
        if rehearsal and len(rehearsal.split.test):
            return model.predictable(rehearsal.split.test)
        if self.fit.synthetic:
            return self.fit.synthetic.rows
        return model.predictable(rehearsal.training_rows) if rehearsal else None

    @property
    def kind_at_hand(self) -> str:
        if self.rehearsal and len(self.rehearsal.split.test):
            return "test"
        return "synthetic" if self.fit.synthetic else "training"

    @property
    def notices(self) -> list[str]:
        finished = self.finished
        notices = [PAPER_WARNING] if self.privacy.generator == "paper" else []
        for name, step in finished.missing.items():
            part = "took no part" if step == 1 else f"took part in the first {step - 1} steps only"
            cause = "sent no upload" if self.transport == "files" else "missed the deadline"
            notices.append(f"Site {name!r} {cause}, and {part}.")
        for name, steps in finished.missed.items():
            if name not in finished.missing:
                notices.append(
                    f"Site {name!r} missed {steps:,} steps and came back, so it weighs less in the model."
                )
        notices += [
            f"The analysis {name!r} was skipped: {why}." for name, why in finished.findings.skipped.items()
        ]
        if self.assessment:
            notices += self.assessment.notices + self.assessment.census.notices
        notices += [] if self.analyses else self._model_notices
        return notices + (self.rehearsal.notices if self.rehearsal else [])

    @property
    def _model_notices(self) -> list[str]:
        notices = list(self.fit.notices)
        if self.sample and not self.performance:
            notices.append("The sites have too few patients or events to validate the model on.")
        is_flexible = not MODELS[self.fit.model.study.method.model].linear
        if is_flexible and self.performance and self.performance.measures["c_index"].lower <= 0.5:
            notices.append(
                "The model ranks patients no better than chance could. With few events and many covariates, "
                'method.model = "cox" does better than a flexible model. '
                "Too high a learning rate can also be the cause."
            )
        return notices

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
        if not self.performance:
            return {}
        measures = self.performance.measures
        return {
            "federated": {
                m: Estimate(measures[m].value, measures[m].se) for m in METRIC_LABELS if m in measures
            }
        }

    @property
    def cost(self) -> Cost | None:
        """In the asynchronous mode most rounds are no common steps, and nobody has a count of them all."""
        return None if self.finished.plan.asynchronous else self.finished.traffic.busiest

    @property
    def privacy(self) -> Privacy:
        plan = self.finished.plan
        if not plan.synthesis:
            return Privacy(differentially_private=False, masked=plan.is_masked(len(self.finished.sites)))
        if plan.synthesis.generator == "paper":
            return Privacy(differentially_private=False, generator="paper")
        return Privacy(
            differentially_private=True,
            generator="private",
            epsilon=plan.synthesis.epsilon,
            delta=plan.synthesis.delta,
            masked=True if plan.joint else None,
            colluding_sites=colluders(len(self.finished.sites)) if plan.joint else None,
        )
