"""The coordinator on the hospital link: during a run, with word of who is there, and between runs."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fedsurv.coordination.adder import Finished
from fedsurv.coordination.job import Job
from fedsurv.errors import DeadEnd, InputError
from fedsurv.files import remove_partial_files
from fedsurv.link.greeting import Offer
from fedsurv.link.listener import LinkGrid, listening_address
from fedsurv.locks import is_held, only_process
from fedsurv.output.run_folder import run_into, sites_of_run
from fedsurv.report import REPORT_FILE
from fedsurv_server.app import run_job
from fedsurv_server.federation.desk import Desk
from fedsurv_server.federation.registry import Federation

log = logging.getLogger(__name__)

QUIET_SECONDS = 2.0
LONGEST_DEADLINE = 365 * 24 * 3600
# A run holds the first, to which `listen` gives way. Whoever has the port holds the second.
RUN_LOCK, PORT_LOCK = "run.lock", "port.lock"
HOLDUPS = {
    "unapproved": "it has been offered the study, and has not approved it yet",
    "used": "its approval went to another run; resume that one, or ask it to approve again",
}


def deploy(federation: Federation, job: Job, out: Path, listen: str | None, *, resume: bool) -> None:
    if job.plan.among_peers:
        raise InputError("adfed has no coordinator; see `fedsurv-site peer`")
    if not 1 <= job.deadline <= LONGEST_DEADLINE:
        raise InputError("--deadline must be from a second to a year")
    address = _address(federation, listen)

    def run(job: Job) -> Finished:
        job.plan.check_in_date()
        busy = f"another run of {federation.path} is under way, and its sites can answer only one at a time"
        with only_process(federation.path / RUN_LOCK, busy), open_to_run(federation, job, address) as grid:
            log.info("Listening on %s. Roster fingerprint: %s", address, job.roster)
            study = job.plan.study
            log.info(
                "Study %r, hash %s. Deadline per reply: %g seconds.", study.name, study.hash, job.deadline
            )
            return run_job(job, grid)

    run_into(out, job, federation.roster, run, "link", resume=resume)
    Desk(federation).keep_report(*sites_of_run(out), out / REPORT_FILE)


@contextmanager
def open_to_run(federation: Federation, job: Job, address: str) -> Iterator[LinkGrid]:
    offer = Offer(
        run=job.run, plan_hash=job.plan.hash, plan=job.plan.model_dump_json(), deadline=job.deadline
    )
    desk = Desk(federation, offer)
    watcher = _Watcher(federation, desk, job.sites)
    with _port(federation):
        grid = _grid(federation, desk, job.sites, address, lambda: watcher.look(grid))
        with grid:
            yield grid


def listen_between_runs(federation: Federation, listen: str | None) -> None:
    """Until it is stopped. It gives up the port while a run has need of it."""
    with only_process(federation.path / "listen.lock", f"another process is listening for {federation.path}"):
        while True:
            while is_held(federation.path / RUN_LOCK):
                time.sleep(1)
            known_as = federation.address
            address = _address(federation, listen)
            renewal = time.monotonic() + 24 * 3600  # of its own certificate
            with _port(federation), _grid(federation, Desk(federation), [], address, lambda: None):
                log.info("Listening on %s, for connection tests and reports.", address)
                while federation.address == known_as and time.monotonic() < renewal:
                    if is_held(federation.path / RUN_LOCK):
                        log.info("A run has the port for now.")
                        break
                    time.sleep(0.2)


def _address(federation: Federation, listen: str | None) -> str:
    if not federation.address:
        raise InputError(
            "a federation without an address has no coordinator. Give it one with `fedsurv federation move`, "
            "or see `fedsurv-site peer` and `fedsurv receive`"
        )
    return listen or listening_address(federation.address)


@contextmanager
def _port(federation: Federation) -> Iterator[None]:
    with only_process(federation.path / PORT_LOCK, "another coordinator does not give up the port", 30):
        remove_partial_files(federation.path / "sites")
        yield


def _grid(
    federation: Federation, desk: Desk, sites: list[str], address: str, watch: Callable[[], None]
) -> LinkGrid:
    return LinkGrid(
        sites, address, federation.credentials(), federation.identify, watch, _announce, desk.calls
    )


def _announce(name: str, connected: bool) -> None:
    log.info("Site %r %s.", name, "connected" if connected else "disconnected")


class _Watcher:
    """Says whom the run is waiting for, once that has not changed for a moment."""

    def __init__(self, federation: Federation, desk: Desk, sites: list[str]) -> None:
        self._federation = federation
        self._desk = desk
        self._sites = sites
        self._awaited: dict[str, str | None] = {}
        self._due = time.monotonic()

    def look(self, grid: LinkGrid) -> None:
        awaited = {
            name: "connected" if there else HOLDUPS.get(self._desk.holdups.get(name) or "")
            for name, there in grid.awaited().items()
        }
        now = time.monotonic()
        if awaited != self._awaited:
            self._awaited, self._due = awaited, now + QUIET_SECONDS
        elif awaited and now > self._due:
            self._due = now + 600
            states = (
                f"{name!r} ({state or self._federation.why_absent(name)})" for name, state in awaited.items()
            )
            log.info("Waiting for %s.", ", ".join(states))
        for name in self._federation.revoked.intersection(self._sites):
            raise DeadEnd(
                f"site {name!r} was revoked during the run; invite the others again and start anew. "
                "The new run goes ahead only if the two together do not give that site's patients away"
            )
