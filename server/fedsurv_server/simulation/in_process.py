"""Sites as ClientApps in this process. Messages are serialised just as on the link."""

from collections.abc import Callable, Iterable, Iterator

from flwr.app import Context, Message

from fedsurv.cohort import Cohort
from fedsurv.link import wire
from fedsurv.link.roster_grid import RosterGrid
from fedsurv.study import Study
from fedsurv_client.app import answerer, build_app
from fedsurv_client.operations import Holding


class InProcessGrid(RosterGrid):
    def __init__(self, answerers: dict[str, Callable[[Message], Message]]) -> None:
        super().__init__(answerers)
        self._answerers = answerers
        self._requests: dict[str, Message] = {}

    @staticmethod
    def of(study: Study, cohorts: dict[str, Cohort]) -> "InProcessGrid":
        return InProcessGrid({name: _site(study, cohort) for name, cohort in cohorts.items()})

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


def _site(study: Study, cohort: Cohort) -> Callable[[Message], Message]:
    prepared: list[Holding] = []

    def holding(_message: Message, _context: Context) -> Holding:
        # On first use, so that the progress bar moves while uploads are made.
        if not prepared:
            prepared.append(Holding.prepare(study, cohort))
        return prepared[0]

    return answerer(build_app(holding))
