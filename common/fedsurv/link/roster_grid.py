"""What the link's Grid and the in-process Grid have in common."""

import secrets
from abc import abstractmethod
from collections.abc import Iterable

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedsurv.link import wire


class RosterGrid(Grid):
    """A Grid over a fixed list of named sites."""

    def __init__(self, names: Iterable[str]) -> None:
        wire.act_as_coordinator()
        self.names = dict(enumerate(sorted(names), start=wire.COORDINATOR_NODE + 1))
        self._run = wire.Run.create_empty(wire.RUN_ID)

    @abstractmethod
    def _push(self, message: Message) -> None:
        """Hand one request to the site that it names."""

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        ids = []
        for message in messages:
            ids.append(secrets.token_hex(wire.MESSAGE_ID_DIGITS // 2))
            wire.set_message_id(message, ids[-1])
            self._push(message)
        return ids

    def set_run(self, run: wire.Run) -> None:
        self._run = run

    @property
    def run(self) -> wire.Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self.names)

    def get_nodes(self) -> list[wire.NodeInfo]:
        return [wire.NodeInfo(node_id=node, name=name) for node, name in self.names.items()]
