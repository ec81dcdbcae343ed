"""Sites in this process. Messages are serialised just as on the link."""

from collections.abc import Iterable, Iterator

from flwr.app import Message

from fedsurv.link import wire
from fedsurv.link.dialler import Answerer
from fedsurv.link.roster_grid import RosterGrid
from fedsurv_client.answering.rehearsal import Part


class InProcessGrid(RosterGrid):
    def __init__(self, answerers: dict[str, Answerer]) -> None:
        super().__init__(answerers)
        self._answerers = answerers
        self._requests: dict[str, Message] = {}

    def _push(self, message: Message) -> None:
        self._requests[message.metadata.message_id] = message

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        for message_id in message_ids:
            request = self._requests.pop(message_id)
            answer = self._answerers[self.names[request.metadata.dst_node_id]]
            yield wire.decode(wire.encode(answer(wire.decode(wire.encode(request)))))

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        return self.pull_messages(self.push_messages(messages))


def in_process(parts: dict[str, Part]) -> InProcessGrid:
    return InProcessGrid({name: part.answerer() for name, part in parts.items()})
