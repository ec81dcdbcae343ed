"""The ServerApp as Flower's SuperLink loads it. ``--run-config`` names the study and the output folder."""

from pathlib import Path

from flwr.app import Context

from fedsurv.errors import InputError
from fedsurv.study import load_study
from fedsurv_server.app import Finished, Job, build_app
from fedsurv_server.output import check_unused, write_output
from fedsurv_server.results import Results


def _path(context: Context, key: str) -> Path:
    path = Path(str(context.run_config[key]))
    if not path.is_absolute():
        raise InputError(f"--run-config needs {key}, as an absolute path on the SuperLink's machine")
    return path


def _job(context: Context) -> Job:
    check_unused(_path(context, "out"))
    config = context.run_config
    return Job(load_study(_path(context, "study")), sites=int(config["sites"]), seed=int(config["seed"]))


def _finish(context: Context, finished: Finished) -> None:
    write_output(_path(context, "out"), Results(finished.fitted, finished.traffic, "superlink"))


app = build_app(_job, _finish)
