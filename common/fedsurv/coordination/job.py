"""One run, as whoever adds is given it."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path

from fedsurv.models.model import Model
from fedsurv.progress import Progress, silent
from fedsurv.protocol.messages import Opening
from fedsurv.protocol.plan import Plan


def new_run_id() -> str:
    return secrets.token_hex(16)


@dataclass(frozen=True)
class Job:
    plan: Plan
    sites: list[str]
    seed: int = 0
    progress: Progress = silent
    deadline: float = 3600.0  # for each reply
    run: str = field(default_factory=new_run_id)
    roster: str = ""  # its fingerprint; a simulation has none
    out: Path | None = None  # where totals are kept as they arrive
    model: Model | None = None  # the one to validate
    among_peers: bool = False  # a simulation of peers in one process is not

    @property
    def opening(self) -> Opening:
        plan = self.plan
        return Opening(
            plan=plan.hash, settings=plan.settings_hash, roster=self.roster, run=self.run, seed=self.seed
        )
