"""Whose turn it is to add, and how the other peers come by that total.

The next adder fetches a total, and passes it on with its request. So the other peers only wait for their
own site to be given it. Where peers may be lost or slow, nobody relies on that, and each fetches it.
"""

import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

from flwr.app import Message

from fedsurv.coordination.adder import Adder
from fedsurv.coordination.exchange import NoReply, SiteRefused
from fedsurv.coordination.job import Job
from fedsurv.errors import DeadEnd, FedsurvError
from fedsurv.link.listener import LinkGrid
from fedsurv.protocol import messages
from fedsurv.protocol.messages import STEP, Total
from fedsurv.protocol.peers import FETCH, POLL_SECONDS, Ask, Shared, adder_of
from fedsurv.protocol.refusals import Refusal, Refused
from fedsurv_client.answering.gate import Gate
from fedsurv_client.home.home import Home
from fedsurv_client.home.runs import RunRecord
from fedsurv_client.peer.board import Board

log = logging.getLogger(__name__)

MOST_ATTEMPTS = 8


class PeerAdder(Adder):
    grid: LinkGrid

    def __init__(self, grid: LinkGrid, job: Job, home: Home, gate: Gate, board: Board) -> None:
        super().__init__(grid, job, {name: node for node, name in grid.names.items()})
        self.name = home.card.name
        self._gate = gate
        self._board = board
        self._record = RunRecord(home, job.run)

    def asks(self, peers: Iterable[str], kind: str, step: int) -> list[Message]:
        content = messages.content_of(Ask(opening=self.opening, step=step))
        return [Message(content, self.nodes[peer], kind) for peer in peers]

    def shared(self, reply: Message) -> Total | None:
        """What a peer answered to one of ``asks``, if it had anything."""
        peer = self.grid.names[reply.metadata.src_node_id]
        if reply.has_error():
            raise SiteRefused(peer, reply.error)
        try:
            header, body = messages.read(reply, Shared)
        except ValueError as error:
            raise FedsurvError(f"the reply of peer {peer!r} was refused: {error}") from error
        return Total(absent=header.absent, content=body) if body else None

    def obtain(self) -> Total:
        number = self.replica.number
        may_pass_on = self.replica.may_lose_sites
        if self.job.plan.asynchronous and number:
            self._answer_unasked()
        for attempt in range(MOST_ATTEMPTS if may_pass_on else 1):
            adder = adder_of(number + attempt, self.replica.present)
            if adder != self.name:
                total = self._wait_for(adder)
            else:
                total = self._delivered() or (self._fetch(None) if attempt else None) or self._add()
            if total:
                return total
            if may_pass_on:
                log.info("Step %d did not come from %r, so the turn passes on.", number, adder)
        raise FedsurvError(f"step {number} did not come from {adder!r} in time")

    def _add(self) -> Total | None:
        exchange = self.exchange()
        if not self.replica.may_lose_sites:
            return self.collect(exchange)
        # A peer that is connected again takes part again, once it has caught up.
        recipients = sorted({*exchange.recipients, *self.grid.connected()})
        try:
            return self.collect(
                replace(exchange, recipients=recipients, excused=(Refusal.OUT_OF_STEP, Refusal.ANSWERED))
            )
        except NoReply:
            return None

    def _wait_for(self, adder: str) -> Total | None:
        is_next = adder_of(self.replica.number + 1, self.replica.present) == self.name
        self_reliant = self.replica.may_lose_sites or self.job.plan.asynchronous
        for _ in _until(2 * self.job.deadline):
            if total := self._delivered():
                return total
            if is_next or self_reliant or self._board.done:
                if total := self._fetch(adder):
                    return total
            else:
                self._board.wait_for_news()
        return None

    def _delivered(self) -> Total | None:
        """By a request to this peer's own site, which has verified it."""
        total = self._record.totals.load(self.replica.number)
        if not total and self._board.refusal:
            raise DeadEnd(f"this site refused: {self._board.refusal.reason}")
        if not total and self._board.mismatch:
            raise FedsurvError(self._board.mismatch)
        return total

    def _fetch(self, adder: str | None) -> Total | None:
        connected = [peer for peer in self.grid.connected() if peer != self.name]
        asked = [adder] if adder and adder in connected else connected
        asks = self.asks(asked, FETCH, self.replica.number)
        for reply in self.grid.send_and_receive(asks, timeout=2 * POLL_SECONDS):
            if total := self.shared(reply):
                self._verify(total)
                return total
        if not asked:
            time.sleep(0.1)
        return None

    def _verify(self, total: Total) -> None:
        number = self.replica.number
        try:
            # The site lacks the last total if this peer added it and no request has carried it since.
            if number and not self._record.totals.has(number - 1):
                self._gate.catch_up(self.opening, number - 1, self.last_total)
            self._gate.catch_up(self.opening, number, total)
        except Refused as refused:
            # The analysis is about to say why.
            if refused.refusal not in (Refusal.IMPOSSIBLE, Refusal.STOPPED):
                raise FedsurvError(
                    f"step {number} was not used, since this site refused: {refused}"
                ) from None

    def _answer_unasked(self) -> None:
        """So that a slow adder does not keep this site from its free rounds."""
        request = messages.request_content(self.opening, self.replica.number, self.last_total)
        if not self._record.totals.has(self.replica.number):
            self._gate.answer(Message(request, self.nodes[self.name], STEP), self.name)


def _until(seconds: float) -> Iterator[None]:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield
