"""``results.json``. A figure that is undefined is written as null."""

import operator
import platform
from importlib.metadata import version
from typing import Literal

from pydantic import BaseModel, Field

from fedsurv.coordination.traffic import Cost, Sent
from fedsurv.results.rehearsal import SplitOptions
from fedsurv.results.results import Estimate, Privacy, Results, ScoredRows, Transport
from fedsurv.stats.cox_tests import CoxInference
from fedsurv.stats.validation import Measured
from fedsurv.stats.wald import ChiSquare
from fedsurv.study import Study
from fedsurv.version import __version__

RESULTS_FILE, ANALYSES_FOLDER = "results.json", "analyses"
LIBRARIES = ("flwr", "numpy", "opendp", "scikit-survival", "torch")


def versions() -> dict[str, str]:
    return {"fedsurv": __version__, "python": platform.python_version()} | {n: version(n) for n in LIBRARIES}


class SiteSummary(BaseModel):
    name: str
    release: str | None
    missing_from_step: int | None
    sent: dict[str, Sent]


class ProportionalHazards(BaseModel):
    overall: ChiSquare | None = Field(serialization_alias="global")
    covariates: dict[str, ChiSquare]


class CoxSummary(BaseModel):
    log_likelihood: float
    null_log_likelihood: float
    tests: dict[str, ChiSquare]
    proportional_hazards: ProportionalHazards


class Summary(BaseModel):
    """What a run and a comparison both write."""

    format: Literal[1] = 1
    study_hash: str
    study: Study
    versions: dict[str, str] = Field(default_factory=versions)
    simulation: SplitOptions | None
    sites: list[SiteSummary]
    privacy: Privacy
    metrics: dict[str, dict[str, Estimate]]

    def to_json(self) -> str:
        return self.model_dump_json(indent=2, by_alias=True) + "\n"


class RunSummary(Summary):
    model_hash: str | None  # a plan has one for each analysis
    transport: Transport
    traffic: Cost | None
    validation: dict[str, ScoredRows | Measured] | None
    cox: CoxSummary | None
    log_rank: dict[str, ChiSquare] | None
    tuned: dict[str, int | float]
    training_loss: list[float]
    notices: list[str]
    analyses: list[str] = Field(exclude_if=operator.not_)  # those that have a folder
    skipped: dict[str, str] = Field(exclude_if=operator.not_)


def summary(results: Results) -> RunSummary:
    finished = results.finished
    fit = None if results.analyses else results.fit
    assessment = results.assessment
    performance = results.performance
    columns = list(results.study.covariates)
    sites = [
        SiteSummary(
            name=name,
            release=finished.releases.get(name),
            missing_from_step=finished.missing.get(name),
            sent={disclosure.kind: sent for disclosure, sent in replies.items()},
        )
        for name, replies in finished.traffic.replies.items()
    ]
    return RunSummary(
        study_hash=results.study.hash,
        study=results.study,
        simulation=results.rehearsal.options if results.rehearsal else None,
        sites=sites,
        privacy=results.privacy,
        metrics=results.metrics,
        model_hash=fit.model.description.hash if fit else None,
        transport=results.transport,
        traffic=results.cost,
        validation={"rows": results.scored_rows, **performance.measures} if performance else None,
        cox=_cox(fit.inference) if fit and fit.inference else None,
        log_rank={columns[at]: each.log_rank for at, each in assessment.groups.items()}
        if assessment
        else None,
        tuned=fit.tuned if fit else {},
        training_loss=fit.losses if fit else [],
        notices=results.notices,
        analyses=list(results.analyses),
        skipped=finished.findings.skipped,
    )


def _cox(inference: CoxInference) -> CoxSummary:
    tests = {"likelihood_ratio": inference.likelihood_ratio, "wald": inference.wald}
    proportionality = inference.proportionality
    return CoxSummary(
        log_likelihood=inference.log_likelihood,
        null_log_likelihood=inference.null_log_likelihood,
        tests={name: test for name, test in tests.items() if test},
        proportional_hazards=ProportionalHazards(
            overall=proportionality.overall if proportionality else None,
            covariates=proportionality.by_effect if proportionality else {},
        ),
    )
