"""The coordinator's Flower ServerApp."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from flwr.app import Context, RecordDict
from flwr.serverapp import Grid, ServerApp

from fedsurv.errors import FedsurvError
from fedsurv.progress import Progress, silent
from fedsurv.study import Study, Syndsurv
from fedsurv_server.methods.base import Fitted
from fedsurv_server.methods.rounds import run_rounds
from fedsurv_server.methods.syndsurv import run_syndsurv
from fedsurv_server.sites import Sites, Traffic

DEADLINE_SECONDS = 3600.0


@dataclass(frozen=True)
class Job:
    study: Study
    sites: int
    seed: int = 0
    progress: Progress = silent
    deadline: float = DEADLINE_SECONDS  # for the sites to connect, and then for each reply


@dataclass(frozen=True)
class Finished:
    fitted: Fitted
    traffic: Traffic


def build_app(job_for: Callable[[Context], Job], finish: Callable[[Context, Finished], None]) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        job = job_for(context)
        sites = Sites(grid, job.study, _participants(grid, job), job.deadline)
        method = run_syndsurv if isinstance(job.study.method, Syndsurv) else run_rounds
        finish(context, Finished(method(sites, job.seed, job.progress), sites.traffic))

    return app


def run_job(job: Job, grid: Grid) -> Finished:
    """Do what a SuperLink does: run the app on a Grid."""
    finished: list[Finished] = []
    app = build_app(lambda _: job, lambda _, result: finished.append(result))
    app(grid, Context(run_id=grid.run.run_id, node_id=0, node_config={}, state=RecordDict(), run_config={}))
    return finished[0]


def _participants(grid: Grid, job: Job) -> dict[int, str]:
    deadline = time.monotonic() + job.deadline
    while len(nodes := list(grid.get_nodes())) < job.sites and time.monotonic() < deadline:
        time.sleep(1)
    if len(nodes) != job.sites:
        raise FedsurvError(f"the run is for {job.sites} sites, but {len(nodes)} are connected")
    names = {node.node_id: node.name or f"node {node.node_id}" for node in nodes}
    if len(set(names.values())) < len(names):
        raise FedsurvError("two sites are registered under one name")
    return names
