"""One round trip: a request to each site, and their replies, checked as they arrive."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from flwr.app import Error, Message, RecordDict
from flwr.serverapp import Grid

from fedsurv.errors import FedsurvError
from fedsurv.link import wire
from fedsurv.protocol import records
from fedsurv.protocol.refusals import Refusal
from fedsurv_server.job import Job

Parsed = TypeVar("Parsed")


class NoReply(FedsurvError):
    pass


class SiteRefused(FedsurvError):
    def __init__(self, name: str, error: Error) -> None:
        try:
            reason = Refusal(error.code).reason
        except ValueError:
            reason = f"Flower reported error {error.code}, {(error.reason or '')[:300]!r}"
        super().__init__(f"site {name!r} refused: {reason}")
        self.code = error.code


@dataclass(frozen=True)
class Exchange:
    grid: Grid
    job: Job
    nodes: dict[str, int]  # of the sites that the Grid knows
    kind: str
    envelope: records.Envelope
    may_be_absent: int

    def message(self, content: RecordDict, node: int) -> Message:
        group = records.FINAL if self.job.task.upload else ""
        return Message(self.envelope.around(content), node, self.kind, group_id=group)

    def replies(
        self, contents: dict[str, RecordDict], parse: Callable[[str, Message], Parsed]
    ) -> Iterator[tuple[str, Parsed, int]]:
        """Each with its size. ``parse`` raises for a reply that must not be used."""
        waiting, absent = {self.nodes[name]: name for name in contents if name in self.nodes}, set(contents)
        messages = [self.message(contents[name], node) for node, name in waiting.items()]
        for reply in self.grid.send_and_receive(messages, timeout=self.job.deadline) if messages else ():
            name = waiting.pop(reply.metadata.src_node_id, None)
            if name is None:  # a SuperLink answers in its own name for a node that it has lost
                continue
            if reply.has_error():
                raise SiteRefused(name, reply.error)
            try:
                parsed = parse(name, reply)
            except (ValueError, OverflowError) as error:
                raise FedsurvError(f"the reply of site {name!r} was refused: {error}") from error
            absent.remove(name)
            yield name, parsed, len(wire.encode(reply))
        if len(absent) > self.may_be_absent:
            names = ", ".join(map(repr, sorted(absent)))
            raise NoReply(f"no reply from {names} within {self.job.deadline:g} seconds")
