"""What peers ask each other beside the ordinary requests. None of it is computed from patients anew."""

from typing import Annotated

from flwr.app import ConfigRecord, Message, RecordDict
from pydantic import Field

from fedsurv.protocol.records import CONFIG, RunId
from fedsurv.schema import Schema

FETCH = "query.total"  # a finished step's total
LATEST = "query.latest"  # in the asynchronous mode, the peer's last weights
DONE = "query.done"  # the sender has every step
PEER_MESSAGES = (FETCH, LATEST, DONE)

# How long a peer holds a fetch open for a total that is not there yet.
POLL_SECONDS = 1.0
# Each step has this many envelope numbers: first its asynchronous rounds, last the attempts to collect it.
STRIDE, ATTEMPTS = 4096, 8


class Ask(Schema):
    task: Annotated[str, Field(max_length=64)]
    run: RunId
    step: Annotated[int, Field(ge=0, lt=2**32)]

    def content(self) -> RecordDict:
        return RecordDict({CONFIG: ConfigRecord({"ask": self.model_dump_json()})})

    @staticmethod
    def read(message: Message) -> "Ask":
        return Ask.model_validate_json(
            str(message.content.config_records.get(CONFIG, ConfigRecord()).get("ask"))
        )
