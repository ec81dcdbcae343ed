"""AdFed's peers as real processes on loopback, each with a throwaway home."""

import socket
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from fedsurv.coordination.adder import Finished
from fedsurv.coordination.job import Job
from fedsurv.errors import FedsurvError
from fedsurv.files import write_atomically
from fedsurv.protocol.site import Rows
from fedsurv.tables.mapping import Mapping
from fedsurv_client.answering.rehearsal import Part
from fedsurv_client.home.approvals import Approvals
from fedsurv_client.home.home import POLICY, Home
from fedsurv_client.home.policy import Policy
from fedsurv_server.app import run_job
from fedsurv_server.federation.registry import Federation
from fedsurv_server.simulation import peer_process
from fedsurv_server.simulation.in_process import in_process
from fedsurv_server.simulation.processes import LOOPBACK, check_process_count, child_process


def run_peers(job: Job, parts: dict[str, Part]) -> Finished:
    """The result is replayed from one peer's checkpoints, so nothing is asked in this process."""
    check_process_count(len(parts))
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        federation = Federation.create(Path(folder, "federation"), None)
        homes = {
            name: Home.create(Path(folder, str(n)), name, a)
            for n, (name, a) in enumerate(zip(parts, _addresses(len(parts)), strict=True))
        }
        for home in homes.values():
            federation.enrol(home.card, timedelta(days=30))
        for name, home in homes.items():
            write_atomically(home.path / "invite", federation.invitation(name).model_dump_json())
            home.join(home.path / "invite")
            limits = parts[name].policy.model_dump(exclude={"format", "methods", "allow_unmasked"})
            policy = Policy(allow_unmasked=not job.plan.is_masked(len(parts)), **limits)
            write_atomically(home.path / POLICY, policy.to_toml())
            Approvals(home).grant(
                job.plan, federation.roster.fingerprint, Rows.from_bytes(parts[name].rows), Mapping()
            )
        processes = {
            name: running.enter_context(child_process(peer_process.__name__, str(home.path), str(job.seed)))
            for name, home in homes.items()
        }
        job.progress("Peers", 0, len(homes))
        while any(process.poll() is None for process in processes.values()):
            time.sleep(0.1)
            for name in (name for name, process in processes.items() if process.poll()):
                raise FedsurvError(
                    f"the process of peer {name!r} ended with status {processes[name].returncode}"
                )
        job.progress("Peers", len(homes), len(homes))
        stored = next(iter(homes.values())).path / peer_process.RUN_FOLDER
        return run_job(replace(job, out=stored), in_process(parts))


def _addresses(count: int) -> list[str]:
    with ExitStack() as held:
        probes = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [f"{LOOPBACK}:{probe.getsockname()[1]}" for probe in probes]
