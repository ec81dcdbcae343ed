"""One run, as the coordinator's app is given it."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path

from fedsurv.models.model import Model
from fedsurv.progress import Progress, silent
from fedsurv.protocol.plan import Task


def new_run_id() -> str:
    return secrets.token_hex(16)


@dataclass(frozen=True)
class Job:
    task: Task
    sites: list[str]
    seed: int = 0
    progress: Progress = silent
    deadline: float = 3600.0  # for each reply
    run: str = field(default_factory=new_run_id)
    roster: str = ""  # its fingerprint; a simulation has none
    out: Path | None = None  # where answers are kept as they arrive
    model: Model | None = None  # the one to validate
