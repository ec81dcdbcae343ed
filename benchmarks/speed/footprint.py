"""What the commands cost before they have any large work to do."""

import time
from collections.abc import Iterator
from pathlib import Path

from consortium import Consortium
from fedsurv_server.simulation.demo import demo_frame
from processes import Process, cli
from speed.measure import MB, Row, duration, median_seconds, peak_memory
from support import succeed


def help_time(folder: Path) -> Iterator[Row]:
    for program in ("fedsurv", "fedsurv-site"):
        seconds = median_seconds(lambda program=program: succeed(program, "--help"), runs=9)
        yield Row(f"`{program} --help`", duration(seconds), "", "Under 0.5 s", seconds < 0.5)


def syndsurv_site(folder: Path) -> Iterator[Row]:
    cli("fedsurv", "demo-data", folder / "demo")
    study = folder / "demo/study.toml"
    with Consortium(folder / "consortium", frame=demo_frame()) as consortium:
        (watched, home), *others = consortium.homes.items()
        approve = ("fedsurv-site", "approve", home, study, consortium.tables[watched], "--yes")
        seen = {"approve": _watch(consortium.start(*approve))}
        for name, _ in others:
            consortium.approve_at(name, study)
            consortium.site(name)
        coordinator = consortium.coordinator(study, folder / "out")
        seen["run"] = _watch(consortium.site(watched, "--once"))
        coordinator.ends()
    for command, (memory, torch) in seen.items():
        yield Row(
            f"A `syndsurv` site's `{command}` on the demo data",
            f"{memory / MB:.0f} MB, torch {'loaded' if torch else 'not loaded'}",
            "",
            "Under 300 MB, without torch",
            memory < 300 * MB and not torch,
        )


def _watch(process: Process) -> tuple[int, bool]:
    memory, torch = 0, False
    while process.poll() is None:
        memory = max(memory, peak_memory(process.pid))
        torch |= "libtorch" in Path(f"/proc/{process.pid}/maps").read_text()
        time.sleep(0.01)
    process.ends()
    return memory, torch
