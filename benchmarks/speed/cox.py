"""Whole runs of the cox method with eight site processes, against R on the pooled rows."""

import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from consortium import Consortium
from fedsurv.coordination.job import Job
from fedsurv.protocol.plan import Plan
from fedsurv.study import load_study
from fedsurv_server.app import run_job
from fedsurv_server.deployment import open_to_run
from fedsurv_server.federation.registry import Federation
from speed import generated
from speed.measure import Row, duration
from support import wait_until

SITES, RUNS = 8, 5
R_STARTS_IN = 3.0  # seconds, at most


def exact(folder: Path) -> Iterator[Row]:
    ours, coef = _on_the_link(folder, *generated.FEATURES["exact Cox"](100_000))
    theirs, *expected = _in_r(folder, "coxph", RUNS)
    np.testing.assert_allclose(coef, expected, atol=1e-8)
    bare = _in_r(folder, "coxph.fit", RUNS)[0]
    against = f"`coxph`: {duration(theirs)}. `coxph.fit` alone: {duration(bare)}"
    yield _row("Exact Cox, 100,000 rows by 25", ours, against, theirs, 2)


def fine_gray(folder: Path) -> Iterator[Row]:
    ours, coef = _on_the_link(folder, *generated.fine_gray(20_000))
    theirs, *expected = _in_r(folder, "finegray", 1)
    np.testing.assert_allclose(coef, expected, atol=1e-6)
    against = f"`finegray` with `coxph`: {duration(theirs)}. `crr`: "
    try:
        other = _in_r(folder, "crr", 1, timeout=theirs + R_STARTS_IN)[0]
        theirs, against = min(theirs, other), against + duration(other)
    except subprocess.TimeoutExpired:
        against += "longer"
    yield _row("Fine-Gray, 20,000 by 10", ours, against, theirs, 10)


def imputation(folder: Path) -> Iterator[Row]:
    ours, coef = _on_the_link(folder, *generated.imputation(20_000))
    theirs, *expected = _in_r(folder, "mice", 1)
    np.testing.assert_allclose(coef, expected, atol=0.02)
    yield _row(
        "20 imputations and fits, 20,000 by 10", ours, f"`mice` with `coxph`: {duration(theirs)}", theirs, 2
    )


def treatment(folder: Path) -> Iterator[Row]:
    ours, coef = _on_the_link(folder, *generated.weighted(100_000))
    theirs, *expected = _in_r(folder, "weights", 3)
    np.testing.assert_allclose(coef, expected, atol=1e-6)
    against = f"`glm`, `coxph` and `survfit`, with robust errors: {duration(theirs)}"
    yield _row("A weighted treatment analysis with curves, 100,000 by 10", ours, against, theirs, 2)


def _row(work: str, ours: float, against: str, theirs: float, times: int) -> Row:
    return Row(work, duration(ours), against, f"{times} times as fast", theirs >= times * ours)


def _in_r(folder: Path, work: str, runs: int, timeout: float | None = None) -> list[float]:
    script = ["Rscript", Path(__file__).with_name("cox.R"), folder / "pooled.csv", work, str(runs)]
    return list(map(float, subprocess.check_output(script, timeout=timeout).split()))


def _on_the_link(folder: Path, frame: pd.DataFrame, study: str) -> tuple[float, np.ndarray]:
    """The median seconds, and the coefficients. It leaves the pooled rows for R."""
    frame.assign(site=frame.index % SITES).to_csv(folder / "pooled.csv", index=False)
    with Consortium(folder / "consortium", SITES, frame=frame) as consortium:
        consortium.sites()
        runs = [_run(consortium, study, folder / f"out{number}") for number in range(RUNS)]
    return statistics.median(seconds for seconds, _ in runs), runs[0][1]


def _run(consortium: Consortium, study: str, out: Path) -> tuple[float, np.ndarray]:
    """From the first request to the last reply, so with the tests, the baseline and the validation."""
    plan = Plan(study=load_study(consortium.approve(study)))
    federation = Federation(consortium.federation)
    job = Job(plan, federation.roster.names, roster=federation.roster.fingerprint, out=out)
    with open_to_run(federation, job, federation.address) as grid:
        wait_until(lambda: len(grid.connected()) == SITES)
        started = time.perf_counter()
        model = run_job(job, grid).findings.fit.model
        return time.perf_counter() - started, np.asarray(model.coefficients().coef)
