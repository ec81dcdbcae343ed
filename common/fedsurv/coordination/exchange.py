"""One round trip: a request to each site, and their replies, checked as they arrive."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from flwr.app import Error, Message, RecordDict
from flwr.serverapp import Grid

from fedsurv.errors import FedsurvError
from fedsurv.protocol.messages import PROTOCOL, STEP
from fedsurv.protocol.refusals import PROTOCOL_1_CODE, Refusal
from fedsurv.version import __version__

Parsed = TypeVar("Parsed")
CLOCK_MARGIN_SECONDS = 12 * 3600


class NoReply(FedsurvError):
    pass


class SiteRefused(FedsurvError):
    def __init__(self, name: str, error: Error) -> None:
        said = repr((error.reason or "")[:300])
        upgrade = f"This is fedsurv {__version__}, which speaks protocol {PROTOCOL}. All must run one release"
        self.refusal = Refusal(error.code) if error.code in set(Refusal) else None
        if error.code == PROTOCOL_1_CODE:
            reason = f"it speaks protocol 1, as fedsurv 0.1.0 does. {upgrade}"
        elif self.refusal == Refusal.OTHER_PROTOCOL:
            reason = f"{self.refusal.reason}, and said: {said}. {upgrade}"
        elif self.refusal == Refusal.BAD_REQUEST:
            reason = f"{self.refusal.reason}. It may run another release. {upgrade}"
        else:
            reason = self.refusal.reason if self.refusal else f"Flower reported error {error.code}, {said}"
        super().__init__(f"site {name!r} refused: {reason}")


@dataclass(frozen=True)
class Exchange:
    grid: Grid
    nodes: dict[str, int]  # of the sites that the Grid knows
    recipients: list[str]
    fewest: int  # the replies that must come
    deadline: float
    group: str = ""
    excused: tuple[Refusal, ...] = ()  # these refusals count as no reply

    def replies(
        self, content: RecordDict, parse: Callable[[Message], Parsed]
    ) -> Iterator[tuple[str, Parsed]]:
        """``parse`` raises ValueError for a reply that must not be used."""
        waiting = {self.nodes[name]: name for name in self.recipients if name in self.nodes}
        absent = set(self.recipients)
        ttl = self.deadline + CLOCK_MARGIN_SECONDS  # a SuperLink drops a message after this
        messages = [Message(content, node, STEP, ttl=ttl, group_id=self.group) for node in waiting]
        for reply in self.grid.send_and_receive(messages, timeout=self.deadline) if messages else ():
            name = waiting.pop(reply.metadata.src_node_id, None)
            if name is None:  # a SuperLink answers in its own name for a node that it has lost
                continue
            if reply.has_error():
                if reply.error.code in self.excused:
                    continue
                raise SiteRefused(name, reply.error)
            try:
                parsed = parse(reply)
            except ValueError as error:
                raise FedsurvError(f"the reply of site {name!r} was refused: {error}") from error
            absent.remove(name)
            yield name, parsed
        if len(self.recipients) - len(absent) < self.fewest:
            names = ", ".join(map(repr, sorted(absent)))
            raise NoReply(f"no reply from {names} within {self.deadline:g} seconds")
