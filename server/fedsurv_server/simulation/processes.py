"""Sites as processes that dial this one on loopback, with certificates made for the occasion."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta

from fedsurv.errors import FedsurvError, InputError
from fedsurv.link.keys import Credentials, new_key
from fedsurv.link.listener import LinkGrid
from fedsurv_client.answering import rehearsal
from fedsurv_server.federation.certificates import Authority

LOOPBACK = "127.0.0.1"
LIFETIME = timedelta(days=30)
MAX_PROCESSES = 64


@contextmanager
def site_processes(parts: dict[str, rehearsal.Part]) -> Iterator[LinkGrid]:
    check_process_count(len(parts))
    authority = Authority.create(LIFETIME)
    keys = {name: new_key() for name in parts}
    names = {authority.certify_site(key.public_key(), LIFETIME): name for name, key in keys.items()}
    processes: dict[str, subprocess.Popen[bytes]] = {}

    def watch() -> None:
        for name, process in processes.items():
            if status := process.poll():
                raise FedsurvError(f"the process of site {name!r} ended with status {status}")

    credentials = authority.coordinator_credentials(LOOPBACK, LIFETIME)
    with LinkGrid(parts, f"{LOOPBACK}:0", credentials, names.get, watch) as grid, ExitStack() as running:
        for name in parts:
            processes[name] = running.enter_context(child_process(rehearsal.__name__))
        for certificate, name in names.items():
            credentials = Credentials.of(authority.certificate, certificate, keys[name])
            call = rehearsal.Call(
                part=parts[name], address=f"{LOOPBACK}:{grid.port}", credentials=credentials
            )
            pipe = processes[name].stdin
            assert pipe
            with suppress(BrokenPipeError):  # ``watch`` will name the site
                pipe.write(call.model_dump_json().encode() + b"\n")
                pipe.flush()
        yield grid


def check_process_count(sites: int) -> None:
    if sites > MAX_PROCESSES:
        raise InputError(f"--network starts a process per site, at most {MAX_PROCESSES}, not {sites}")


@contextmanager
def child_process(module: str, *arguments: str) -> Iterator["subprocess.Popen[bytes]"]:
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        # The sites share this machine's cores.
        env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        # Ctrl-C then reaches only this process, which ends the sites in order.
        start_new_session=True,
    )
    try:
        yield process
    finally:
        process.kill()
        process.communicate()
