"""``results.json``."""

import json
import platform
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from fedsurv import __version__
from fedsurv.files import write_atomically
from fedsurv.stats.cox_tests import ChiSquare
from fedsurv.study import Study
from fedsurv_server.results import Estimate, Results

RESULTS_FILE = "results.json"
LIBRARIES = ("flwr", "numpy", "opendp", "scikit-survival", "torch")


def versions() -> dict[str, str]:
    return {"fedsurv": __version__, "python": platform.python_version()} | {n: version(n) for n in LIBRARIES}


def write_results(out: Path, study: Study, figures: dict[str, Any]) -> None:
    heading = {
        "format": 1,
        "study_hash": study.hash,
        "study": study.model_dump(mode="json"),
        "versions": versions(),
    }
    write_atomically(
        out / RESULTS_FILE, json.dumps(_without_nan(heading | figures), indent=2, allow_nan=False) + "\n"
    )


def summary(results: Results) -> dict[str, Any]:
    finished, validation, assessment = results.finished, results.validation, results.finished.assessment
    return {
        "model_hash": finished.fitted.model.description.hash,
        "transport": results.transport,
        "simulation": asdict(results.rehearsal.design) if results.rehearsal else None,
        "sites": [
            {
                "name": name,
                "missing_from_step": finished.missing.get(name),
                "sent": {kind: asdict(sent) for kind, sent in kinds.items()},
            }
            for name, kinds in finished.traffic.replies.items()
        ],
        "traffic": results.cost and asdict(results.cost),
        "privacy": results.privacy,
        "metrics": plain_metrics(results.metrics),
        "validation": validation and {"rows": results.scored_rows, **asdict(validation)["measures"]},
        "cox": _cox(results),
        "log_rank": assessment and _by_covariate(results.study, assessment.log_rank),
        "tuned": finished.fitted.tuned,
        "training_loss": finished.fitted.losses,
        "notices": results.notices,
    }


def plain_metrics(arms: dict[str, dict[str, Estimate]]) -> dict[str, Any]:
    return {arm: {metric: asdict(each) for metric, each in own.items()} for arm, own in arms.items()}


def _cox(results: Results) -> dict[str, Any] | None:
    inference = results.finished.fitted.inference
    if not inference:
        return None
    by_position = {key: test for key, test in inference.proportionality.items() if key is not None}
    overall = inference.proportionality.get(None)
    return {
        "log_likelihood": inference.log_likelihood,
        "null_log_likelihood": inference.null_log_likelihood,
        "tests": {name.lower().replace(" ", "_"): test.figures for name, test in inference.tests.items()},
        "proportional_hazards": {
            "global": overall and overall.figures,
            "covariates": _by_covariate(results.study, by_position),
        },
    }


def _by_covariate(study: Study, by_position: dict[int, ChiSquare]) -> dict[str, Any]:
    return {list(study.covariates)[position]: test.figures for position, test in by_position.items()}


def _without_nan(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _without_nan(each) for key, each in value.items()}
    return None if isinstance(value, float) and np.isnan(value) else value
