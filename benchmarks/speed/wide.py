"""The processor time of a whole `fedsurv simulate`, with its report, for a model of many terms."""

import resource
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from speed.generated import study_text, with_outcome
from speed.measure import Row, duration
from support import succeed

PATIENTS, SITES, MOST_SECONDS = 10_000, 4, 10


def many_covariates(count: int = 300) -> tuple[pd.DataFrame, str]:
    values = np.random.default_rng(0).normal(size=(PATIENTS, count)).clip(-6, 6).round(3)
    frame = pd.DataFrame(values).add_prefix("v")
    covariates = "".join(f"{name} = {{ range = [-6, 6] }}\n" for name in frame)
    return with_outcome(frame, 0.2 * values[:, :10].sum(axis=1)), covariates


def many_levels(count: int = 500) -> tuple[pd.DataFrame, str]:
    random = np.random.default_rng(0)
    level = random.integers(count, size=PATIENTS)
    frame = with_outcome(pd.DataFrame({"code": level}), random.normal(0, 0.3, count)[level])
    return frame, f"code = {{ levels = {list(range(count))} }}\n"


def many_terms(folder: Path) -> Iterator[Row]:
    for name, make in (("300 covariates", many_covariates), ("a category of 500 levels", many_levels)):
        frame, covariates = make()
        table, study = folder / "table.csv", folder / "study.toml"
        frame.to_csv(table, index=False)
        study.write_text(study_text("cox", ()).replace("[covariates]\n", f"[covariates]\n{covariates}"))
        before = _processor_seconds()
        succeed("fedsurv", "simulate", study, table, "--sites", SITES, "--out", folder / name)
        seconds = _processor_seconds() - before
        yield Row(f"`simulate` with {name}", duration(seconds), "", "Under 10 s", seconds < MOST_SECONDS)


def _processor_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime
