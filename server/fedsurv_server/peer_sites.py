"""The participants of a run as one peer sees them.

Every peer runs the same method, step by step. The peer whose turn it is collects a step's replies, and the
others fetch the total from it. Totals are checkpoints, so a peer that comes back fetches those it lacks.
"""

import logging
import time
from collections.abc import Callable, Iterable

import numpy as np
from flwr.app import Message

from fedsurv.arrays import Weights
from fedsurv.errors import FedsurvError
from fedsurv.link.listener import LinkGrid
from fedsurv.protocol import records
from fedsurv.protocol.peers import ATTEMPTS, FETCH, LATEST, POLL_SECONDS, STRIDE
from fedsurv.protocol.refusals import Refusal
from fedsurv.protocol.requests import Request
from fedsurv_server.checkpoints import Step
from fedsurv_server.exchange import NoReply, SiteRefused
from fedsurv_server.job import Job
from fedsurv_server.sites import Combine, Sites

log = logging.getLogger(__name__)

# In the asynchronous mode, how long a peer gives any one neighbour's news to arrive.
PAUSE_SECONDS = 0.25


class PeerSites(Sites):
    grid: LinkGrid

    def __init__(self, grid: LinkGrid, job: Job, name: str) -> None:
        super().__init__(grid, job, {known: node for node, known in grid.names.items()})
        self._name, self._place = name, 0

    @property
    def _envelope_step(self) -> int:
        return STRIDE * self._step + self._place

    def tell(self, names: Iterable[str], kind: str, step: int) -> list[Message]:
        return [Message(self._ask(step), self._nodes[name], kind) for name in names]

    def _obtain(self, collect: Callable[[], Step]) -> Step:
        """Without masks, a turn that fails passes to the next peer. A site answers each attempt only once."""
        may_pass_on = self.job.task.min_sites and not self.masked
        for attempt in range(ATTEMPTS if may_pass_on else 1):
            aggregator, self._place = self._aggregator(attempt), STRIDE - ATTEMPTS + attempt
            if aggregator != self._name:
                step = self._fetch(aggregator, 2 * self.job.deadline)
            elif not (may_pass_on and attempt and (step := self._fetch(None, 0))):
                try:
                    log.debug("Aggregating step %d.", self._step)
                    step = collect()
                except (NoReply, SiteRefused) as failure:
                    if not may_pass_on or getattr(failure, "code", Refusal.ANSWERED) != Refusal.ANSWERED:
                        raise
                    step = None
            if step:
                return step
            if may_pass_on:
                log.info("Step %d did not come from %r, so the turn passes on.", self._step, aggregator)
        raise FedsurvError(f"step {self._step} did not come from {aggregator!r} in time")

    def _recipients(self) -> list[str]:
        """A peer that is connected again takes part again."""
        return sorted({*self.names, *self.grid.connected()})

    def _fetch(self, aggregator: str | None, seconds: float) -> Step | None:
        deadline = time.monotonic() + seconds
        while True:
            connected = [name for name in self.grid.connected() if name != self._name]
            asked = [aggregator] if aggregator and aggregator in connected else connected
            for reply in self.grid.send_and_receive(
                self.tell(asked, FETCH, self._step), timeout=2 * POLL_SECONDS
            ):
                if content := self._content(reply):
                    try:
                        return Step.model_validate_json(records.read_upload(content))
                    except ValueError as error:
                        raise FedsurvError(f"a peer sent a damaged total for step {self._step}") from error
            if time.monotonic() > deadline:
                return None
            if not asked:
                time.sleep(0.1)

    def _content(self, reply: Message) -> Message | None:
        if reply.has_error():
            raise SiteRefused(self.grid.names[reply.metadata.src_node_id], reply.error)
        return reply if len(reply.content) else None

    def _train_freely(self, request: Request, weights: Weights, combine: Combine, rounds: int) -> Weights:
        """The asynchronous mode: mix in whatever each neighbour last published, and go on."""
        shapes = request.reply_shapes(self.study)
        others = [name for name in self.everyone if name != self._name]
        latest: dict[str, Weights] = {}
        pending: dict[str, str] = {}
        for self._place in range(rounds):
            if not (own := self._own_round(request, weights)):
                break  # the others are past the closing round, whose total this peer will fetch
            latest[self._name] = records.read_arrays(own, shapes)
            idle = [name for name in others if name not in pending.values()]
            pending |= dict(
                zip(self.grid.push_messages(self.tell(idle, LATEST, self._step)), idle, strict=True)
            )
            for reply in self.grid.pull_messages(list(pending), PAUSE_SECONDS):
                name = pending.pop(reply.metadata.reply_to_message_id)
                if self._content(reply):
                    try:
                        latest[name] = records.read_arrays(reply, shapes)
                    except ValueError as error:
                        raise FedsurvError(f"the weights of peer {name!r} were refused: {error}") from error
            weights = combine({key: np.sum([each[key] for each in latest.values()], 0) for key in shapes})
        return weights

    def _own_round(self, request: Request, weights: Weights) -> Message | None:
        train = self._exchange(request).message(
            records.request_content(request, weights), self._nodes[self._name]
        )
        # After a restart, or once the closing round has begun, this is refused. The last reply stands in.
        for message in (train, *self.tell([self._name], LATEST, self._step)):
            for reply in self.grid.send_and_receive([message], timeout=self.job.deadline):
                if not (reply.has_error() and reply.error.code == Refusal.ANSWERED) and self._content(reply):
                    return reply
        return None
