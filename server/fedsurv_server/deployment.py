"""``fedsurv run`` and ``fedsurv validate``: a job on the hospital link, with word of who is there."""

import logging
import time
from dataclasses import replace
from pathlib import Path

from fedsurv.coordination.adder import Finished
from fedsurv.coordination.job import Job
from fedsurv.errors import DeadEnd, InputError
from fedsurv.link.listener import LinkGrid, listening_address
from fedsurv.output.run_folder import run_into
from fedsurv.progress import progress_bars
from fedsurv.report.terminal import print_results
from fedsurv_server.app import run_job
from fedsurv_server.federation.registry import Federation

log = logging.getLogger(__name__)

QUIET_SECONDS = 2.0


def deploy(federation: Federation, job: Job, out: Path, listen: str | None, *, resume: bool) -> None:
    if job.plan.among_peers or not federation.address:
        raise InputError(
            "adfed, and a federation without an address, have no coordinator; see `fedsurv-site peer`"
        )
    roster, address = federation.roster, listen or listening_address(federation.address)
    if (job.plan.min_sites or 0) > len(job.sites):
        raise InputError(
            f"method.min_sites is {job.plan.min_sites}, but the federation has {len(job.sites)} sites"
        )

    def run(job: Job) -> Finished:
        watcher = _Watcher(federation, job.sites)
        grid = LinkGrid(
            job.sites,
            address,
            federation.credentials(),
            federation.identify,
            lambda: watcher.look(grid),
            _announce,
        )
        log.info("Listening on %s. Roster fingerprint: %s", address, roster.fingerprint)
        log.info(
            "Study %r, hash %s. Deadline per reply: %g seconds.",
            job.plan.study.name,
            job.plan.study.hash,
            job.deadline,
        )
        with grid, progress_bars() as progress:
            return run_job(replace(job, progress=progress), grid)

    print_results(run_into(out, job, roster, run, "link", resume=resume), out)


def _announce(name: str, connected: bool) -> None:
    log.info("Site %r %s.", name, "connected" if connected else "disconnected")


class _Watcher:
    """Says whom the run is waiting for, once that has not changed for a moment."""

    def __init__(self, federation: Federation, sites: list[str]) -> None:
        self._federation, self._sites = federation, sites
        self._awaited: dict[str, bool] = {}
        self._due = time.monotonic()

    def look(self, grid: LinkGrid) -> None:
        awaited, now = grid.awaited(), time.monotonic()
        if awaited != self._awaited:
            self._awaited, self._due = awaited, now + QUIET_SECONDS
        elif awaited and now > self._due:
            self._due = now + 600
            states = {
                name: "connected" if there else self._federation.why_absent(name)
                for name, there in awaited.items()
            }
            log.info("Waiting for %s.", ", ".join(f"{name!r} ({state})" for name, state in states.items()))
        for name in self._federation.revoked.intersection(self._sites):
            raise DeadEnd(
                f"site {name!r} was revoked during the run; invite the others again and start anew. "
                "The new run goes ahead only if the two together do not give that site's patients away"
            )
