"""A whole exact Cox run with eight site processes, against R's coxph on the pooled rows."""

import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from consortium import Consortium
from fedsurv.coordination.job import Job
from fedsurv.models.model import Model
from fedsurv.protocol.plan import Plan
from fedsurv.study import load_study
from fedsurv_server.app import run_job
from fedsurv_server.deployment import open_to_run
from fedsurv_server.federation.registry import Federation
from speed.generated import study_text, wide_patients
from speed.measure import Row, duration
from support import wait_until

ROWS, SITES, RUNS = 100_000, 8, 5


def against_r(folder: Path) -> Iterator[Row]:
    frame, pooled = wide_patients(ROWS), folder / "pooled.csv"
    with Consortium(folder / "consortium", SITES, frame=frame) as consortium:
        consortium.sites()
        runs = [_run(consortium, folder / f"out{number}") for number in range(RUNS)]
    frame.assign(site=frame.index % SITES).to_csv(pooled, index=False)
    script = ["Rscript", Path(__file__).with_name("coxph.R"), pooled, str(RUNS)]
    theirs, *coef = map(float, subprocess.check_output(script).split())
    np.testing.assert_allclose(runs[0][1].coefficients().coef, coef, atol=1e-8)
    ours = statistics.median(seconds for seconds, _ in runs)
    work = "Exact Cox, 100,000 rows by 25, eight sites"
    yield Row(work, duration(ours), f"R's `coxph`, pooled: {duration(theirs)}", "No slower", ours <= theirs)


def _run(consortium: Consortium, out: Path) -> tuple[float, Model]:
    """From the first request to the last reply, so with the tests, the baseline and the validation."""
    plan = Plan(study=load_study(consortium.approve(study_text("cox"))))
    federation = Federation(consortium.federation)
    job = Job(plan, federation.roster.names, roster=federation.roster.fingerprint, out=out)
    with open_to_run(federation, job, federation.address) as grid:
        wait_until(lambda: len(grid.connected()) == SITES)
        started = time.perf_counter()
        model = run_job(job, grid).findings.fit.model
        return time.perf_counter() - started, model
