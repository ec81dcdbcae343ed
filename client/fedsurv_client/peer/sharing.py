"""A peer's answers to what the others ask beside the steps."""

import time
from dataclasses import dataclass

from flwr.app import Message

from fedsurv.coordination.checkpoints import Checkpoints
from fedsurv.protocol.messages import NO_TOTAL, Opening, Total, content_of
from fedsurv.protocol.peers import DONE, FETCH, POLL_SECONDS, Ask, Shared
from fedsurv.protocol.refusals import Refusal, Refused
from fedsurv_client.answering.app import errors_as_codes, read_message
from fedsurv_client.answering.gate import Details, Gate
from fedsurv_client.peer.board import Board


@dataclass(frozen=True)
class Sharing:
    gate: Gate
    opening: Opening
    checkpoints: Checkpoints
    board: Board

    def answer(self, asker: str, message: Message) -> Message:
        """Peers poll, so only an ask that is given something goes into the log."""

        def share() -> Message:
            step = self._step_of(message)
            total = self._look_up(asker, message.metadata.message_type, step)
            content = content_of(Shared(absent=total.absent), total.content)
            if not total.content:
                return Message(content, reply_to=message)
            place: Details = {"task": self.opening.plan, "run": self.opening.run, "step": step}
            return self.gate.logged(
                message, asker, lambda about: self.gate.release(message, content, self.opening, about | place)
            )

        return errors_as_codes(message, share)

    def _step_of(self, message: Message) -> int:
        ask, body = read_message(message, Ask)
        if body:
            raise Refused(Refusal.BAD_REQUEST)
        if ask.opening.plan != self.opening.plan:
            raise Refused(Refusal.NOT_APPROVED)
        if ask.opening.settings != self.opening.settings:
            raise Refused(Refusal.OTHER_SETTINGS)
        if ask.opening != self.opening:
            raise Refused(Refusal.OTHER_RUN)
        return ask.step

    def _look_up(self, asker: str, kind: str, step: int) -> Total:
        if kind == DONE:
            self.board.note_done(asker)
            return NO_TOTAL
        if kind == FETCH:
            deadline = time.monotonic() + POLL_SECONDS
            while not self.checkpoints.has(step) and time.monotonic() < deadline:
                time.sleep(0.002)
            return self.checkpoints.load(step) or NO_TOTAL
        return Total(absent=[], content=self.board.latest.get(step, b""))
