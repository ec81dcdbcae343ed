"""The asynchronous mode: after each free round, a peer takes whatever the others last published."""

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.privacy.fixed_point import LARGEST
from fedsurv.protocol.peers import LATEST
from fedsurv_client.peer.board import Board
from fedsurv_client.peer.turns import PeerAdder

# How long a peer gives any one neighbour's news to arrive.
PAUSE_SECONDS = 0.25


class Neighbourhood:
    def __init__(self, adder: PeerAdder, board: Board) -> None:
        self._adder = adder
        self._board = board
        self._step = 0
        self._latest: dict[int, Floats] = {}  # by node
        self._pending: list[str] = []

    def exchange(self, step: int, own: Floats) -> list[Floats]:
        adder = self._adder
        grid = adder.grid
        if step != self._step:
            self._step = step
            self._latest = {}
            self._pending = []
        self._board.latest = {step: own.astype("<f8").tobytes()}
        idle = set(adder.replica.sites) - set(grid.awaited()) - {adder.name}
        # Replies that came meanwhile are taken first, since asking again would drop them.
        replies = grid.pull_messages(self._pending)
        self._pending += grid.push_messages(adder.asks(idle, LATEST, step))
        for reply in replies or grid.pull_messages(self._pending, PAUSE_SECONDS):
            self._pending.remove(reply.metadata.reply_to_message_id)
            shared = None if reply.has_error() else adder.shared(reply)
            if shared and len(shared.content) == own.nbytes:
                sums = np.frombuffer(shared.content, "<f8")
                if (abs(sums) < LARGEST).all():
                    self._latest[reply.metadata.src_node_id] = sums
        return list(self._latest.values())
