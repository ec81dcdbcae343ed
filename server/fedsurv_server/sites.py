"""The participants of a run: asking them, checking what they answer, and keeping count of it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from flwr.app import Error, Message, RecordDict
from flwr.serverapp import Grid

from fedsurv import protocol
from fedsurv.arrays import Weights
from fedsurv.errors import FedsurvError
from fedsurv.link import wire
from fedsurv.protocol import ARRAYS, CONFIG, Refusal, Request, SumRequest
from fedsurv.study import Study

Parsed = TypeVar("Parsed")


@dataclass
class Sent:
    """One site's replies of one kind."""

    messages: int = 0
    bytes: int = 0


Traffic = dict[str, dict[str, Sent]]  # by site, then by message type


class Sites:
    def __init__(self, grid: Grid, study: Study, names: dict[int, str], deadline: float) -> None:
        self.grid, self.study, self.names, self._deadline = grid, study, names, deadline
        self.traffic: Traffic = {name: defaultdict(Sent) for name in sorted(names.values())}

    def requests(self, request: Request, weights: Weights | None = None, *, group: str = "") -> list[Message]:
        content = RecordDict({CONFIG: request.config(self.study)})
        if weights is not None:
            content[ARRAYS] = protocol.array_record(weights)
        return [Message(content, node, request.message_type, group_id=group) for node in self.names]

    def total(self, request: SumRequest, weights: Weights | None = None) -> Weights:
        shapes = request.reply_shapes(self.study)
        sums = self.ask(
            self.requests(request, weights), lambda reply: protocol.read_arrays(reply.content, shapes)
        )
        return {name: np.sum([site[name] for site in sums.values()], axis=0) for name in shapes}

    def ask(self, messages: Iterable[Message], parse: Callable[[Message], Parsed]) -> dict[str, Parsed]:
        """Every site's reply in the order of their names, so that sums do not depend on who was quicker."""
        replies = dict(self.arrivals(messages, parse))
        return {name: replies[name] for name in sorted(replies)}

    def arrivals(
        self, messages: Iterable[Message], parse: Callable[[Message], Parsed]
    ) -> Iterator[tuple[str, Parsed]]:
        """Replies as they come. ``parse`` raises ValueError for one that must not be used."""
        # A SuperLink's Grid also lists nodes that connected after the run began.
        asked = [message for message in messages if message.metadata.dst_node_id in self.names]
        waiting = set(self.names.values())
        for reply in self.grid.send_and_receive(asked, timeout=self._deadline):
            # The SuperLink answers in its own name for a node that it has lost.
            name = self.names.get(reply.metadata.src_node_id, "(unknown)")
            if reply.has_error():
                raise FedsurvError(f"site {name!r} did not answer: {_reason(reply.error)}")
            try:
                parsed = parse(reply)
            except ValueError as error:
                raise FedsurvError(f"the reply of site {name!r} was refused: {error}") from error
            sent = self.traffic[name][reply.metadata.message_type]
            sent.messages += 1
            sent.bytes += len(wire.encode(reply))
            waiting.discard(name)
            yield name, parsed
        if waiting:
            missing = ", ".join(map(repr, sorted(waiting)))
            raise FedsurvError(f"no reply from {missing}: offline, or slower than {self._deadline:g} seconds")


def _reason(error: Error) -> str:
    try:
        return Refusal(error.code).reason
    except ValueError:
        return f"Flower reported error {error.code}, {(error.reason or '')[:300]!r}"
