"""What goes over the wire. Every message is one typed header and one body of bytes, and nothing else.

No message holds a query, a weight or a grid. Step 0 is the handshake. The request for each later step
carries the total of the step before.
"""

from typing import Annotated, TypeVar

from flwr.app import ConfigRecord, Message, RecordDict
from pydantic import BaseModel, Field, ValidationError

from fedsurv.privacy.small_numbers import Limits
from fedsurv.privacy.tags import SEALED_BYTES
from fedsurv.schema import Schema, explain, unless_set
from fedsurv.version import __version__

# Raise it whenever the messages change, or what a query computes, or what an analysis makes of a total.
PROTOCOL = 5

STEP = "query.step"
# The group of a request after which the site has nothing more to do.
FINAL = "final"
RECORD = "config"

Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
RunId = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
StepNumber = Annotated[int, Field(ge=0, lt=2**32)]
Release = Annotated[str, Field(pattern="^[0-9A-Za-z.+!-]{1,40}$")]
SealedKey = Annotated[bytes, Field(min_length=SEALED_BYTES, max_length=SEALED_BYTES)]


class Opening(Schema):
    """All that the parties must agree on before the first total. Masks and tags are bound to it."""

    plan: Hash
    settings: Hash
    roster: Annotated[str, Field(max_length=64)]  # its fingerprint
    run: RunId
    seed: Annotated[int, Field(ge=0, lt=2**64)]


class Total(Schema):
    """The outcome of one step."""

    absent: list[str]  # the sites that have no share in it
    content: bytes


NO_TOTAL = Total(absent=[], content=b"")


class Header(Schema):
    protocol: int = PROTOCOL


class Request(Header):
    """Its body is the content of the last step's total."""

    opening: Opening
    step: StepNumber
    absent: list[str]  # from that total


class EarlierRun(Schema):
    """One that took sums at some site. All under fedsurv 0.1.0 count as one, without an id."""

    run: RunId | None
    sites: tuple[str, ...]  # those of this run's roster that took part
    groups: Annotated[int, Field(ge=0, le=100_000)] = unless_set(
        0
    )  # within its patients, that it took sums over

    def __str__(self) -> str:
        return (
            f"the earlier run {self.run[:12]} (the id in its run.json)"
            if self.run
            else "a run under fedsurv 0.1.0"
        )


class Hello(Header):
    """The reply to step 0. Its body is the upload, if the plan is one."""

    release: Release
    tag_keys: list[SealedKey]  # from a site that may be the dealer
    limits: Limits | None = None  # an upload has none
    earlier: tuple[EarlierRun, ...] = ()


class Welcome(Schema):
    """The content of step 0's total."""

    releases: dict[str, Release]
    dealer: str
    tag_keys: list[SealedKey]
    limits: dict[str, Limits]
    earlier: list[EarlierRun]


class Share(Header):
    """The reply to a later step. Its body is the numbers."""

    queries: list[str]
    masked: bool


class OtherProtocol(ValueError):
    def __init__(self, protocol: int) -> None:
        super().__init__(
            f"the message is in protocol {protocol}, and fedsurv {__version__} speaks protocol {PROTOCOL}"
        )
        self.protocol = protocol


class _AnyHeader(BaseModel):
    protocol: int


Parsed = TypeVar("Parsed", bound=Header)


def content_of(header: Header, body: bytes = b"") -> RecordDict:
    return RecordDict({RECORD: ConfigRecord({"header": header.model_dump_json(), "body": body})})


def request_content(opening: Opening, step: int, total: Total) -> RecordDict:
    return content_of(Request(opening=opening, step=step, absent=total.absent), total.content)


def read(message: Message, kind: type[Parsed]) -> tuple[Parsed, bytes]:
    """Raises ValueError for anything but the very bytes that ``content_of`` makes."""
    records = message.content if message.has_content() else RecordDict()
    fields = records.config_records.get(RECORD, ConfigRecord())
    text = fields.get("header")
    body = fields.get("body")
    if text is None and {"envelope", "ask"}.intersection(fields):
        raise OtherProtocol(1)
    if not (isinstance(text, str) and isinstance(body, bytes)):
        raise ValueError("it lacks a header or a body")
    try:
        if (protocol := _AnyHeader.model_validate_json(text).protocol) != PROTOCOL:
            raise OtherProtocol(protocol)
        header = kind.model_validate_json(text)
    except ValidationError as error:
        raise ValueError(explain(error)[0]) from None
    if len(records) > 1 or len(fields) > 2 or text != header.model_dump_json():
        raise ValueError("it has something extra in it")
    return header, body
