"""The coordinator's Flower ServerApp."""

import time
from collections.abc import Callable

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedsurv.coordination.adder import Adder, Finished
from fedsurv.coordination.job import Job
from fedsurv.coordination.uploads import collect_uploads
from fedsurv.errors import FedsurvError


def build_app(coordinate: Callable[[Context, Callable[[Job], Finished]], None]) -> ServerApp:
    """For a SuperLink. ``coordinate`` says what to run, by calling the function that it is given."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        coordinate(context, lambda job: run_job(job, grid))

    return app


def run_job(job: Job, grid: Grid) -> Finished:
    nodes = _nodes(grid, job)
    return collect_uploads(grid, job, nodes) if job.plan.upload else Adder(grid, job, nodes).run()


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
