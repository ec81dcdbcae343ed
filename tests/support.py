"""Generated patients and small helpers. No test needs a real cohort."""

import os
import re
import socket
import subprocess
import sys
import time
import tomllib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from fedsurv.study import Study
from fedsurv.tables.intake import validate_cohort
from fedsurv.tables.table import Table

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
TRUE_COEFFICIENTS = {"age": 0.04, "marker": 0.15, "stage=II": 0.4, "stage=III": 0.9, "treated=1": -0.5}

STUDY = """\
name = "trial"

[outcome]
time = "days"
unit = "days"
event = "status"
event_values = ["dead"]
censored_values = ["alive"]
max_time = 3000
horizon = 1000

[covariates]
age = { range = [18, 100], typical = [30, 90] }
marker = { range = [0, 60], typical = [0, 15] }
stage = { levels = ["I", "II", "III"] }
treated = { levels = [0, 1] }

[method]
name = "syndsurv"
"""


def study_with(method="fedavg", *, missing="drop", **settings):
    keys = tomllib.loads(STUDY)
    return Study.model_validate({**keys, "missing": missing, "method": {"name": method, **settings}})


def patients(rows, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.normal(60, 11, rows).clip(18, 100).round(),
            "marker": random.gamma(2, 1.8, rows).clip(0, 60).round(2),
            "stage": random.choice(["I", "II", "III"], rows, p=[0.4, 0.35, 0.25]),
            "treated": random.integers(0, 2, rows),
        }
    )
    log_risk = design_matrix(frame) @ pd.Series(TRUE_COEFFICIENTS)
    death = 1500 * random.exponential(size=rows) / np.exp(log_risk - log_risk.mean())
    leaves = random.uniform(200, 4000, rows)
    return frame.assign(
        days=np.minimum(death, leaves).round(), status=np.where(death <= leaves, "dead", "alive")
    )


def design_matrix(frame):
    return pd.DataFrame(
        {
            "age": frame.age,
            "marker": frame.marker,
            "stage=II": frame.stage == "II",
            "stage=III": frame.stage == "III",
            "treated=1": frame.treated,
        }
    ).astype(float)


def cohort_of(study, frame):
    return validate_cohort(study, Table("test", frame)).cohort


def dealt(study, frame, sites=3):
    return {f"site{n}": cohort_of(study, frame.iloc[n::sites]) for n in range(sites)}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def user_environment():
    """With the commands on the path, and no proxy in the way of loopback."""
    direct = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    return direct | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}


def command(program, *arguments, **options):
    return subprocess.run(
        [BIN / program, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )


def succeed(program, *arguments, **options):
    done = command(program, *arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def _own_ports():
    """Below those that the kernel hands out, and apart from other workers', so none is taken meanwhile."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    return iter(10_000 + 2_500 * (worker % 8) + np.random.default_rng().permutation(2_500))


_PORTS = _own_ports()


def free_port():
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return int(port)
    raise AssertionError("no port is free")


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value
