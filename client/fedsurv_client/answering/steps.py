"""A real site's steps in one run. Each is used up before it is computed, and answered once."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial

from fedsurv.analyses import analysis_of
from fedsurv.arrays import Floats
from fedsurv.protocol.analysis import Run
from fedsurv.protocol.history import History
from fedsurv.protocol.messages import PROTOCOL, Opening, Total
from fedsurv.protocol.participant import Participant, Reply
from fedsurv.protocol.refusals import Refusal, Refused
from fedsurv.protocol.replica import Replica
from fedsurv.protocol.site import Rows, Site
from fedsurv_client.answering.app import refusal_for
from fedsurv_client.home.approvals import Approval, Approvals
from fedsurv_client.home.history import HomeHistory
from fedsurv_client.home.home import Home
from fedsurv_client.home.ledger import Ledger
from fedsurv_client.home.runs import Answer, RunRecord, RunState

NeighboursByStep = Callable[[int, Floats], list[Floats]]


class Steps:
    """``still_approved`` is entered around every write. What is in memory can be worked out again."""

    def __init__(
        self,
        home: Home,
        approval: Approval,
        opening: Opening,
        still_approved: Callable[[], AbstractContextManager[object]],
        neighbours: NeighboursByStep | None,
    ) -> None:
        self.approval = approval
        self.opening = opening
        self._home = home
        self._still_approved = still_approved
        self._neighbours = neighbours
        self._record = RunRecord(home, opening.run)
        self._participant: Participant | None = None

    def answer(self, step: int, total: Total) -> Reply:
        """``total`` is that of the step before."""
        with self._working() as (state, participant):
            if step < participant.replica.number:
                raise Refused(Refusal.ANSWERED)
            if step:
                self._accept(participant, step - 1, total)
            if state.answer and state.answer.step == step:
                # It may have been stored before an upgrade.
                return state.answer.header.model_copy(update={"protocol": PROTOCOL}), state.answer.body
            if self.approval.plan.joint and step <= 1:
                self._pay(step)
            header, body = participant.reply(self._site(step))
            if participant.replica.result:
                self._end(state, Refusal.FINISHED)
            else:
                self._save(state.model_copy(update={"answer": Answer(step=step, header=header, body=body)}))
            return header, body

    def accept(self, step: int, total: Total) -> None:
        with self._working() as (_, participant):
            self._accept(participant, step, total)

    def _pay(self, step: int) -> None:
        """A site without the budget refuses the handshake, before any other has been charged."""
        ledger = Ledger(self._home)
        study = self.approval.plan.study
        with self._still_approved():
            if step:
                ledger.charge_run(study, self._rows.training, self.opening.run)
            else:
                ledger.require_room(study, self.opening.run)

    def _accept(self, participant: Participant, step: int, total: Total) -> None:
        if step > participant.replica.number:
            raise Refused(Refusal.OUT_OF_STEP)
        if step < participant.replica.number:
            if total != self._record.totals.load(step):
                raise Refused(Refusal.ANSWERED)
            return
        participant.verify(total)
        with self._still_approved():
            self._record.totals.save(step, total)
        participant.advance(total)

    @contextmanager
    def _working(self) -> Iterator[tuple[RunState, Participant]]:
        with self._record.lock:
            state = self._record.state()
            if not state or (state.opening, state.rows) != (self.opening, self.approval.rows):
                raise Refused(Refusal.OTHER_RUN)
            if state.refusal:
                raise Refused(state.refusal)
            try:
                yield state, self._replayed(state)
            except Exception as error:
                refusal = refusal_for(error).refusal
                if refusal.ends_the_run or refusal == Refusal.STORAGE:
                    self._participant = None
                if refusal.ends_the_run:
                    self._end(state, refusal)
                raise

    def _replayed(self, state: RunState) -> Participant:
        """After a restart, and on a SuperNode at every message, it is handed the stored totals."""
        participant = self._participant or self._new_participant()
        self._participant = participant
        while total := self._record.totals.load(participant.replica.number):
            participant.verify(total)
            participant.advance(total)
        if state.answer and state.answer.step > participant.replica.number:
            raise Refused(Refusal.WITHDRAWN)
        return participant

    def _new_participant(self) -> Participant:
        plan = self.approval.plan
        model = Approvals(self._home).frozen_model(self.approval)
        run = Run(
            self._home.invitation.roster.names, self.opening.seed, model, plan.among_peers, at_site=self._act
        )
        return Participant(Replica(analysis_of(plan), self.opening, run), self._home.secrets())

    def _site(self, step: int = 0) -> Site:
        policy = self._home.policy
        neighbours = self._neighbours and partial(self._neighbours, step)
        return Site(
            self._home.card.name, self._rows, policy.limits, policy.min_cell, self._history, neighbours
        )

    def _act(self, act: Callable[[Site], None]) -> None:
        try:
            act(self._site())
        except Exception as error:
            self._participant = None  # its procedure has ended with this
            raise refusal_for(error) from error

    def _end(self, state: RunState, refusal: Refusal) -> None:
        self._save(state.model_copy(update={"refusal": refusal, "answer": None}))
        with self._home.lock:
            self._record.totals.discard()
            Approvals(self._home).tidy()

    @cached_property
    def _history(self) -> History:
        if self.approval.plan.joint:  # the ledger bounds what noisy runs tell together
            return History()
        return HomeHistory(self._home, self.approval, self.opening.run, self._rows, self._still_approved)

    @cached_property
    def _rows(self) -> Rows:
        return Approvals(self._home).frozen_rows(self.approval)

    def _save(self, state: RunState) -> None:
        with self._still_approved():
            self._record.save(state)
