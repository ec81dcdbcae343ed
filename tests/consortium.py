"""A coordinator and its sites, set up through the commands and run as real processes."""

import json
import os

from fedsurv_client.home.policy import Policy
from processes import Process, cli
from support import STUDY, free_port, patients

ROWS = 900


def method(name, **settings):
    return STUDY.replace('"syndsurv"', f'"{name}"') + "".join(
        f"{k} = {json.dumps(v)}\n" for k, v in settings.items()
    )


class Consortium:
    def __init__(self, folder, sites=3, *, peers=False, frame=None, process=Process):
        frame = patients(ROWS) if frame is None else frame
        self.folder, self.federation, self.port = folder, folder / "federation", free_port()
        self.homes, self.tables = {}, {}
        self._start, self._processes, self._files = process, [], 0
        cli(
            "fedsurv",
            "federation",
            "init",
            self.federation,
            *([] if peers else ["--address", f"127.0.0.1:{self.port}"]),
        )
        for number in range(sites):
            self.enrol(f"site{number}", frame[number::sites], peer=peers)
        for name in self.homes:
            self.invite(name)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for process in self._processes:
            if failure or "PYTEST_CURRENT_TEST" in os.environ:
                print(f"A process with status {process.poll()} said:", process.output[-3000:], sep="\n")
            process.kill()
            process.wait()

    def new_file(self, text=None, suffix=""):
        self._files += 1
        path = self.folder / f"file{self._files}{suffix}"
        if text is not None:
            path.write_text(text)
        return path

    def enrol(self, name, frame, *, peer=False):
        self.homes[name], self.tables[name] = self.folder / name, self.folder / f"{name}.csv"
        frame.to_csv(self.tables[name], index=False)
        request, address = self.new_file(), ["--address", f"127.0.0.1:{free_port()}"] * peer
        cli("fedsurv-site", "init", self.homes[name], "--name", name, "--out", request, *address)
        cli("fedsurv", "federation", "enrol", self.federation, request)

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
        """Without text, the defaults."""
        text = text or Policy().to_toml()
        for name in names or self.homes:
            (self.homes[name] / "policy.toml").write_text(text)

    def start(self, program, *arguments, **options):
        self._processes.append(self._start(program, *arguments, **options))
        return self._processes[-1]

    def site(self, name, *options):
        return self.start("fedsurv-site", "run", self.homes[name], *options)

    def sites(self, *options):
        return {name: self.site(name, *options) for name in self.homes}

    def coordinator(self, study, out, *options):
        return self.start("fedsurv", "run", self.federation, study, "--out", out, "--deadline", 150, *options)

    def log(self, name):
        return [json.loads(line) for line in (self.homes[name] / "audit.jsonl").read_text().splitlines()]
