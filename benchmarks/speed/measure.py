"""A row of the table, and the instruments."""

import re
import statistics
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

MB = 10**6


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    against: str = ""
    target: str = ""
    met: bool | None = None

    def __str__(self) -> str:
        met = "" if self.met is None else "yes" if self.met else "**no**"
        return f"| {self.work} | {self.ours} | {self.against} | {self.target} | {met} |"


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def median_seconds(work: Callable[[], object], runs: int) -> float:
    return statistics.median(timeit.repeat(work, number=1, repeat=runs))


def peak_memory(pid: int) -> int:
    """In bytes; 0 once the process has ended. getrusage would count a parent's memory as its child's."""
    try:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return 0
    return 1024 * int(found[1]) if found else 0
