"""The coordinator's Flower ServerApp."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedsurv.errors import FedsurvError
from fedsurv.link import wire
from fedsurv.protocol.plan import Task
from fedsurv_server.job import Job
from fedsurv_server.methods.adfed import run_adfed
from fedsurv_server.methods.assess import Assessment, assess
from fedsurv_server.methods.base import Fitted
from fedsurv_server.methods.census import take_census
from fedsurv_server.methods.exact_cox import run_exact_cox
from fedsurv_server.methods.rounds import run_rounds
from fedsurv_server.methods.syndsurv import run_syndsurv
from fedsurv_server.sites import Sites
from fedsurv_server.traffic import Traffic


@dataclass(frozen=True)
class Finished:
    task: Task
    fitted: Fitted
    assessment: Assessment | None  # an upload allows none
    traffic: Traffic
    missing: dict[str, int]

    @property
    def sites(self) -> list[str]:
        return list(self.traffic.costs)


def build_app(coordinate: Callable[[Context, Callable[[Job], Finished]], None]) -> ServerApp:
    """``coordinate`` says what to run, by calling the function that it is given, and keeps the result."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        coordinate(context, lambda job: run_sites(Sites(grid, job, _nodes(grid, job))))

    return app


def run_job(job: Job, grid: Grid) -> Finished:
    """Do what a SuperLink does: run the app on a Grid."""
    finished: list[Finished] = []
    app = build_app(lambda _, run: finished.append(run(job)))
    app(grid, wire.empty_context())
    return finished[0]


def run_sites(sites: Sites) -> Finished:
    job = sites.job
    if job.task.upload:
        return Finished(job.task, run_syndsurv(sites), None, sites.traffic, sites.missing)
    census = take_census(sites)
    method = {"cox": run_exact_cox, "adfed": run_adfed}.get(sites.study.method.name, run_rounds)
    fitted = Fitted(job.model) if job.model else method(sites, census)
    return Finished(job.task, fitted, assess(sites, census, fitted.model), sites.traffic, sites.missing)


def _nodes(grid: Grid, job: Job) -> dict[str, int]:
    """The link lists its whole roster at once. A SuperLink lists only the nodes that are online."""
    deadline = time.monotonic() + job.deadline
    while True:
        nodes = [node for node in grid.get_nodes() if node.name in job.sites]
        if len({node.name for node in nodes}) < len(nodes):
            raise FedsurvError("two SuperNodes are registered under one site's name")
        if len(nodes) == len(job.sites) or time.monotonic() > deadline:
            return {node.name: node.node_id for node in nodes}
        time.sleep(1)
