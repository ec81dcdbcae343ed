"""Fitting every model on the same splits, and setting each against Cox."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats

from fedsurv.errors import InputError
from fedsurv.models.central import fit_central
from fedsurv.models.importance import permutation_importance
from fedsurv.progress import Progress
from fedsurv.results.rehearsal import SplitOptions
from fedsurv.stats.metrics import score
from fedsurv.study import Study, load_study
from fedsurv.study.columns import labels_of
from fedsurv.study.models import MODELS
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.expression import Source
from fedsurv.tables.intake import Intake, validate_cohort
from fedsurv_server.simulation.splits import Splitter

REFERENCE = "cox"
BETTER = {"c_index": 1, "brier": -1}  # the sign of a gain
CONFIDENCE = 0.95
SURVIVAL_MODELS = [name for name in MODELS if name != "logistic"]


@dataclass(frozen=True)
class Comparison:
    study: Study
    options: SplitOptions
    intake: Intake
    splits: pd.DataFrame  # a row per model and split
    importance: pd.DataFrame

    @property
    def differences(self) -> pd.DataFrame:
        rows, test_share = [], self.options.test_share
        for metric, sign in BETTER.items():
            wide = self.splits.pivot(index="split", columns="model", values=metric)
            others = [model for model in self.splits.model.unique() if model != REFERENCE]
            for model in others:
                paired = (wide[model] - wide[REFERENCE]).dropna().to_numpy()
                mean, half = corrected_interval(paired, test_share, CONFIDENCE)
                # Among many models one would seem better by chance, so the verdict takes a wider interval.
                strict = corrected_interval(paired, test_share, 1 - (1 - CONFIDENCE) / len(others))[1]
                interval = {"difference": mean, "lower": mean - half, "upper": mean + half}
                rows.append(
                    {"model": model, "metric": metric, **interval, "beats_cox": bool(sign * mean > strict)}
                )
        return pd.DataFrame(rows, columns=["model", "metric", "difference", "lower", "upper", "beats_cox"])

    @property
    def verdict(self) -> str:
        differences = self.differences
        if differences.empty:
            return "Only Cox was fitted."
        winners = differences[differences.beats_cox]
        labels = {"c_index": "the C-index", "brier": "the Brier score"}
        wins = [
            f"Better than Cox on {labels[str(m)]}: {', '.join(won.model)}."
            for m, won in winners.groupby("metric", sort=False)
        ]
        return " ".join(wins) or "No model beats Cox on these patients by more than chance could explain."


def corrected_interval(paired: np.ndarray, test_share: float, confidence: float) -> tuple[float, float]:
    """The mean and its margin, allowing for splits that share patients (Nadeau and Bengio 2003)."""
    if len(paired) < 2:
        return float(paired[0]) if len(paired) else np.nan, np.nan
    variance = paired.var(ddof=1) * (1 / len(paired) + test_share / (1 - test_share))
    return float(paired.mean()), float(stats.t.ppf((1 + confidence) / 2, len(paired) - 1) * np.sqrt(variance))


def load_for_comparison(path: Path | dict[str, Any], overrides: Sequence[str]) -> Study:
    """Models are fitted as under syndsurv, so its keys apply: trials and interactions among them."""
    own = load_study(path, [override for override in overrides if not override.startswith("method.")])
    if own.outcome.entry or own.strata or own.expression or own.outcome.competing_values:
        raise InputError("compare takes no delayed entry, strata, expression or competing risks in its study")
    if own.analyses or own.method.where or own.method.censor_at or own.missing == "multiple":
        raise InputError("compare takes no [analyses], where, censor_at or multiple imputation in its study")
    return load_study(path, ["method.name=syndsurv", "method.model=coxnet", "method.lasso=0", *overrides])


def choose_models(names: str | Sequence[str]) -> list[str]:
    listed = [name.strip() for name in (names.split(",") if isinstance(names, str) else names)]
    chosen = SURVIVAL_MODELS if listed == ["all"] else listed
    if unknown := [name for name in chosen if name not in SURVIVAL_MODELS]:
        raise InputError(
            f"--models: {unknown[0]!r} is not a survival model; choose from {', '.join(SURVIVAL_MODELS)}"
        )
    return [name for name in MODELS if name in (REFERENCE, *chosen)]


def compare(
    study: Study,
    source: Source,
    models: list[str],
    options: SplitOptions,
    jobs: int | None,
    progress: Progress,
) -> Comparison:
    table = source.read(study, study.columns)
    intake = validate_cohort(study, table, may_upload=False)
    splitter = Splitter(options, table, intake)
    splitter.split(0)  # any complaint about the table comes before a process is started
    work = (
        delayed(_trial)(
            study.with_model(model), Cohort.join(list(split.sites.values())), split.test, number, options.seed
        )
        for number, split in enumerate(map(splitter.split, range(options.repeats)))
        for model in models
    )
    rows, importance, total = [], [], options.repeats * len(models)
    progress("Fits", 0, total)
    # joblib takes a worker that has just imported torch for one that leaks, and replaces it.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs")
    for row, falls in Parallel(jobs or -1, return_as="generator")(work):
        rows.append(row)
        importance += [
            {"model": row["model"], "covariate": c, "fall": f}
            for c, f in zip(labels_of(study.covariates), falls, strict=True)
        ]
        progress("Fits", len(rows), total)
    mean_falls = pd.DataFrame(importance).groupby(["model", "covariate"], sort=False).fall.mean()
    return Comparison(study, options, intake, pd.DataFrame(rows), mean_falls.reset_index(name="importance"))


def _trial(
    study: Study, training: Cohort, test: Cohort, number: int, seed: int
) -> tuple[dict[str, object], list[float]]:
    started = time.perf_counter()
    model = fit_central(study, training, seed + number).model
    seconds = time.perf_counter() - started
    scores = score(test.response, model.curves(test.values), study.outcome.horizon)
    falls = permutation_importance(model, test, seed + number, shuffles=1)[0].tolist()
    return {"model": study.method.model, "split": number + 1, **scores, "fit_seconds": seconds}, falls
