"""The ServerApp as Flower's SuperLink loads it. ``--run-config`` holds ``fedsurv run``'s arguments."""

from collections.abc import Callable
from pathlib import Path

from flwr.app import Context

from fedsurv.coordination.adder import Finished
from fedsurv.coordination.job import Job
from fedsurv.errors import InputError
from fedsurv.output.run_folder import run_into
from fedsurv.protocol.plan import Plan
from fedsurv.study import load_study
from fedsurv_server.app import build_app
from fedsurv_server.federation.registry import Federation


def _coordinate(context: Context, run: Callable[[Job], Finished]) -> None:
    config = context.run_config
    federation, study, out = paths = [Path(str(config[key])) for key in ("federation", "study", "out")]
    if not all(path.is_absolute() for path in paths):
        raise InputError(
            "--run-config needs federation, study and out, as absolute paths on the SuperLink's machine"
        )
    roster = Federation(federation).roster
    job = Job(
        Plan(study=load_study(study)), roster.names, int(config["seed"]), deadline=float(config["deadline"])
    )
    run_into(out, job, roster, run, "superlink", resume=bool(config["resume"]))


app = build_app(_coordinate)
