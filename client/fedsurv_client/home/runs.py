"""A site's record of each run: the verified totals, and its last reply.

Storing a total uses its step up, before anything is computed. A reply is stored before it leaves, and is
then only ever resent. So no step is answered twice and no mask covers two values, after a crash either.
"""

from typing import Literal

from fedsurv.coordination.checkpoints import Checkpoints
from fedsurv.files import write_atomically
from fedsurv.locks import SharedLock
from fedsurv.protocol.messages import Hello, Opening, Share
from fedsurv.protocol.refusals import Refusal
from fedsurv.schema import Schema
from fedsurv_client.home.home import Home
from fedsurv_client.home.records import Damaged, Unreadable, read_record

FOLDER = "runs"
STATE_FILE = "state.json"
REMEDY = (
    "That run cannot go on. Leave the file, which keeps its id from being used again, and start a new run."
)


class Answer(Schema):
    step: int
    header: Hello | Share
    body: bytes


class RunState(Schema):
    format: Literal[2]
    opening: Opening
    rows: str  # the hash of the frozen rows
    answer: Answer | None = None
    refusal: Refusal | None = None  # one that ended the run


class RunRecord:
    def __init__(self, home: Home, run: str) -> None:
        self.folder = home.path / FOLDER / run
        self.totals = Checkpoints(self.folder)
        # Held while a step is worked out. Unlike the home's lock, it holds up no other command.
        self.lock = SharedLock(self.folder / "step.lock")

    def state(self) -> RunState | None:
        path = self.folder / STATE_FILE
        return read_record(path, RunState, REMEDY) if path.is_file() else None

    def save(self, state: RunState) -> None:
        write_atomically(self.folder / STATE_FILE, state.model_dump_json(), private=True)


def forget_totals(home: Home, plan_hash: str, *, but: str | None = None) -> None:
    """Of the runs of a plan that can no longer go on. Their state stays, so that no run id is used again."""
    for totals in (home.path / FOLDER).glob("*/checkpoints"):
        try:
            has_ended = read_record(totals.with_name(STATE_FILE), RunState).opening.plan == plan_hash
        except Damaged as error:
            has_ended = not isinstance(error, Unreadable)
        if has_ended and totals.parent.name != but:
            Checkpoints(totals.parent).discard()
