"""A coordinator and its sites, set up through the commands and run as real processes."""

import io
import json
import signal
import subprocess
import sys
import threading
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest import mock

from fedsurv_client.cli import main as site_main
from fedsurv_server.cli import main as server_main
from support import BIN, STUDY, free_port, patients, user_environment, wait_until

ROWS = 900


def method(name, **settings):
    return STUDY.replace('"syndsurv"', f'"{name}"') + "".join(
        f"{k} = {json.dumps(v)}\n" for k, v in settings.items()
    )


def cli(program, *arguments, status=0, typed=""):
    """Run a command in this process, which saves importing its libraries each time."""
    out, err = io.StringIO(), io.StringIO()
    patched = mock.patch.multiple(sys, argv=[program, *map(str, arguments)], stdin=io.StringIO(typed))
    with patched, mock.patch("signal.signal"), redirect_stdout(out), redirect_stderr(err):
        try:
            {"fedsurv": server_main, "fedsurv-site": site_main}[program]()
        except SystemExit as stopped:
            code = stopped.code
    assert code == status, out.getvalue() + err.getvalue()
    return SimpleNamespace(out=out.getvalue(), err=err.getvalue())


class Process(subprocess.Popen):
    def __init__(self, program, *arguments):
        command, direct = [BIN / program, *map(str, arguments)], user_environment()
        super().__init__(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=direct)
        self._lines = []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.stdout:
            self._lines.append(line)

    @property
    def output(self):
        return "".join(self._lines)

    def says(self, text):
        wait_until(lambda: text in self.output or not self._reader.is_alive())
        assert text in self.output, self.output

    def ends(self, status=0):
        self.wait(180)
        self._reader.join()
        assert self.returncode == status, self.output
        assert "Traceback" not in self.output
        return self.output

    def crash(self):
        self.kill()
        self.ends(-signal.SIGKILL)


class Consortium:
    def __init__(self, folder, sites=3, *, peers=False, frame=None):
        frame = patients(ROWS) if frame is None else frame
        self.folder, self.federation, self.port = folder, folder / "federation", free_port()
        self.homes = {f"site{number}": folder / f"site{number}" for number in range(sites)}
        self.tables = {name: folder / f"{name}.csv" for name in self.homes}
        self._processes, self._files = [], 0
        cli(
            "fedsurv",
            "federation",
            "init",
            self.federation,
            *([] if peers else ["--address", f"127.0.0.1:{self.port}"]),
        )
        for number, (name, home) in enumerate(self.homes.items()):
            frame[number::sites].to_csv(self.tables[name], index=False)
            request, address = self.new_file(), ["--address", f"127.0.0.1:{free_port()}"] * peers
            cli("fedsurv-site", "init", home, "--name", name, "--out", request, *address)
            cli("fedsurv", "federation", "enrol", self.federation, request)
        for name in self.homes:
            self.invite(name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def new_file(self, text=None, suffix=""):
        self._files += 1
        path = self.folder / f"file{self._files}{suffix}"
        if text is not None:
            path.write_text(text)
        return path

    def invite(self, name):
        invitation = self.new_file()
        cli("fedsurv", "federation", "invite", self.federation, name, "--out", invitation)
        return cli("fedsurv-site", "join", self.homes[name], invitation).out

    def approve_at(self, name, study, *options, status=0):
        return cli(
            "fedsurv-site",
            "approve",
            self.homes[name],
            study,
            self.tables[name],
            "--yes",
            *options,
            status=status,
        )

    def approve(self, study_text, *options):
        study = self.new_file(study_text)
        for name in self.homes:
            self.approve_at(name, study, *options)
        return study

    def set_policy(self, text, names=None):
        for name in names or self.homes:
            (self.homes[name] / "policy.toml").write_text(text)

    def start(self, program, *arguments):
        self._processes.append(Process(program, *arguments))
        return self._processes[-1]

    def site(self, name, *options):
        return self.start("fedsurv-site", "run", self.homes[name], *options)

    def sites(self, *options):
        return {name: self.site(name, *options) for name in self.homes}

    def coordinator(self, study, out, *options):
        return self.start("fedsurv", "run", self.federation, study, "--out", out, "--deadline", 150, *options)

    def log(self, name):
        return [json.loads(line) for line in (self.homes[name] / "audit.jsonl").read_text().splitlines()]
