"""What a site and its coordinator tell each other beside the steps of a run. None is about a patient."""

import json
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field

from fedsurv.link.roster import Hex
from fedsurv.protocol.messages import PROTOCOL, Hash, Release, RunId
from fedsurv.schema import Schema
from fedsurv.version import __version__

GREET, REPORT = "Greet", "Report"
MAX_OFFER_CHARACTERS = 8_000_000

# Why a site does not answer the study on offer yet.
Holdup = Literal["unapproved", "used"]


class Position(Schema):
    """How far a site's audit log had come, and the privacy budget that it had spent by then."""

    time: AwareDatetime
    entries: Annotated[int, Field(ge=1)]
    size: Annotated[int, Field(ge=1)]
    hash: Hash
    epsilon: float
    delta: float

    def statement(self) -> bytes:
        return json.dumps(["fedsurv log position 1", self.model_dump(mode="json")], sort_keys=True).encode()


class SignedPosition(Schema):
    position: Position
    signature: Annotated[Hex, Field(max_length=200)]


class Speaker(BaseModel):
    """The part of a greeting and its answer that every release can read."""

    protocol: int = PROTOCOL
    release: Release = __version__


class Greeting(Speaker):
    position: SignedPosition | None = None  # only once the site has checked the one that is held
    holdup: Holdup | None = None
    known_offer: RunId | None = None  # which need not be sent again


class Offer(Schema):
    run: RunId
    plan_hash: Hash
    plan: Annotated[str, Field(max_length=MAX_OFFER_CHARACTERS)] | None  # as JSON
    deadline: Annotated[float, Field(gt=0)]


class Notice(Speaker):
    """The coordinator's answer."""

    time: AwareDatetime
    roster: Annotated[str, Field(max_length=64)]  # its fingerprint
    position: SignedPosition | None  # the last that this site gave
    offer: Offer | None  # while a run is under way


class ReportRequest(Schema):
    run: RunId
