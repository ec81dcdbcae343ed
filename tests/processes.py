"""Ways to run fedsurv's two commands: in this process, as a new program, or forked."""

import functools
import gc
import io
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest import mock

import typer.main

from fedsurv_client.cli import main as site_main
from fedsurv_server.cli import main as server_main
from support import BIN, user_environment, wait_until

MAINS = {"fedsurv": server_main, "fedsurv-site": site_main}
LOADED_ONCE = [
    __name__,
    "fedsurv_client.peer.peer",
    "fedsurv_client.answering.service",
    "fedsurv_server.deployment",
    "fedsurv.report.page",
    "matplotlib.backends.backend_agg",
    "matplotlib.backends.backend_pdf",
    "matplotlib.backends.backend_svg",
    "fontTools.subset",
    "scipy.stats",
    "sklearn.metrics",
]
# Typer would build the parsers of all commands for each call, which takes longer than most of them do.
typer.main.get_command = functools.cache(typer.main.get_command)


def cli(program, *arguments, status=0, typed="", environment=None):
    """Run a command in this process, which saves importing its libraries each time."""
    out, err = io.StringIO(), io.StringIO()
    patched = mock.patch.multiple(sys, argv=[program, *map(str, arguments)], stdin=io.StringIO(typed))
    direct = mock.patch.dict(os.environ, user_environment() | (environment or {}), clear=True)
    with patched, direct, mock.patch("signal.signal"), redirect_stdout(out), redirect_stderr(err):
        try:
            MAINS[program]()
        except SystemExit as stopped:
            code = stopped.code
    assert code == status, out.getvalue() + err.getvalue()
    return SimpleNamespace(out=out.getvalue(), err=err.getvalue())


class _Watched:
    def watch(self, stream):
        def read():
            with stream:
                for line in stream:
                    self._lines.append(line)

        self._lines = []
        self._reader = threading.Thread(target=read, daemon=True)
        self._reader.start()

    @property
    def output(self):
        return "".join(self._lines)

    def says(self, text):
        wait_until(lambda: text in self.output or not self._reader.is_alive())
        assert text in self.output, self.output

    def ends(self, status=0):
        self.wait(180)
        assert self.poll() == status, self.output
        self._reader.join()
        assert "Traceback" not in self.output
        return self.output

    def crash(self):
        self.kill()
        self.ends(-signal.SIGKILL)


class Process(_Watched, subprocess.Popen):
    """The installed command, as a user starts it."""

    def __init__(self, program, *arguments, environment=None):
        command, direct = [BIN / program, *map(str, arguments)], user_environment() | (environment or {})
        super().__init__(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=direct)
        self.watch(self.stdout)


class Forked(_Watched):
    """A process of its own too, but with the libraries loaded already, which saves seconds each time."""

    def __init__(self, program, *arguments):
        forks = multiprocessing.get_context("forkserver")
        forks.set_forkserver_preload(LOADED_ONCE)
        ours, theirs = forks.Pipe(duplex=False)
        command = [program, *map(str, arguments)]
        self._process = forks.Process(target=_run, args=(command, user_environment(), theirs))
        with ours, theirs:
            self._process.start()
            self.watch(os.fdopen(os.dup(ours.fileno())))
        self.pid, self.kill, self.wait = self._process.pid, self._process.kill, self._process.join

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _run(command, environment, output):
    gc.freeze()  # a collection would copy every inherited page
    os.environ.clear()
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    # Those that were inherited still take their descriptors for files.
    sys.stdout, sys.stderr = (os.fdopen(stream, "w", buffering=1) for stream in (1, 2))
    sys.argv = command
    MAINS[command[0]]()
