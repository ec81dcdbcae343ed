"""What stands between a request and a real site's patients: the audit log, the approval and the policy.

The home's lock is held only for moments, and never while computing. So the approval is checked again
before anything is stored or sent, and a withdrawal holds from the moment that its command returns.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from flwr.app import Message, RecordDict

from fedsurv.analyses.syndsurv import UploadDisclosure
from fedsurv.link import wire
from fedsurv.protocol.messages import Hello, Opening, Request, Share, Total, content_of
from fedsurv.protocol.peers import adder_of
from fedsurv.protocol.query import Handshake, disclosures
from fedsurv.protocol.refusals import Refusal, Refused
from fedsurv.version import __version__
from fedsurv_client.answering.app import errors_as_codes, read_request
from fedsurv_client.answering.steps import NeighboursByStep, Steps
from fedsurv_client.home.approvals import Approval, Approvals
from fedsurv_client.home.home import Home
from fedsurv_client.home.ledger import Ledger
from fedsurv_client.home.offers import Offers
from fedsurv_client.home.restoring import Restored, require_up_to_date

Details = dict[str, object]  # for the audit log


class Gate:
    """``neighbours`` is given only to a peer's."""

    def __init__(self, home: Home, neighbours: NeighboursByStep | None = None) -> None:
        wire.quieten()
        self._home = home
        self._approvals = Approvals(home)
        self._neighbours = neighbours
        self._steps: Steps | None = None

    def answer(self, message: Message, asker: str | None = None) -> Message:
        """``asker`` is the peer that sent the message, as its certificate shows."""

        def reply(about: Details) -> Message:
            request, total = read_request(message)
            approval = self._admit(request, asker)
            header: Hello | Share
            if approval.charge:
                header = Hello(release=__version__, tag_keys=[])
                body = Ledger(self._home).upload(approval.charge)
            else:
                header, body = self._steps_of(approval, request.opening).answer(request.step, total)
            sent = _contents(header, approval)
            return self.release(message, content_of(header, body), request.opening, about | sent, approval)

        return self.logged(message, asker, reply)

    def catch_up(self, opening: Opening, step: int, total: Total) -> None:
        """Verify and store the total of ``step``, which this peer has fetched for itself."""
        approval = self._admit(
            Request(opening=opening, step=step + 1, absent=total.absent), self._home.card.name
        )
        self._steps_of(approval, opening).accept(step, total)

    def logged(self, message: Message, asker: str | None, reply: Callable[[Details], Message]) -> Message:
        """Nothing but a fixed code leaves unless it is in the log. ``reply`` ends in ``release``."""

        def answer() -> Message:
            about = _about(message, asker)
            self._home.log.announce("request", **about, **_fingerprint(message))
            answered = errors_as_codes(message, lambda: reply(about))
            if answered.has_error():
                self._home.log.append("refusal", **about, reason=answered.error.reason)
            return answered

        return errors_as_codes(message, answer)

    def release(
        self,
        message: Message,
        content: RecordDict,
        opening: Opening,
        about: Details,
        made_under: Approval | None = None,
    ) -> Message:
        reply = Message(content, reply_to=message)
        fingerprint = _fingerprint(reply)
        with self.approved(opening, made_under):
            self._home.log.append("reply", **about, **fingerprint)
        return reply

    @contextmanager
    def approved(self, opening: Opening, made_under: Approval | None = None) -> Iterator[Approval]:
        """Holds the home's lock, if the approval and the policy allow this run now."""
        with self._home.lock:
            try:
                require_up_to_date(self._home)
            except Restored as error:
                raise Refused(Refusal.RESTORED) from error
            approval = self._approvals.find(opening.plan)
            if not approval or (made_under and made_under.source != approval.source):
                self._steps = None  # with its copy of the rows
                declined = Offers(self._home).answer_to(opening.run) == "declined"
                raise Refused(Refusal.DECLINED if declined else Refusal.NOT_APPROVED)
            self._check(approval, opening)
            yield approval

    def _check(self, approval: Approval, opening: Opening) -> None:
        plan = approval.plan
        roster = self._home.invitation.roster
        if plan.among_peers != (self._neighbours is not None):
            raise Refused(Refusal.NOT_APPROVED)
        if plan.study.about.has_expired:
            raise Refused(Refusal.EXPIRED)
        if approval.must_be_given_again:
            raise Refused(Refusal.OLD_APPROVAL)
        if opening.settings != plan.settings_hash or approval.settings not in (None, plan.settings):
            raise Refused(Refusal.OTHER_SETTINGS)
        if {roster.fingerprint, opening.roster} != {approval.roster}:
            raise Refused(Refusal.OTHER_PARTICIPANTS)
        if objections := self._home.policy.objections(plan, len(roster.cards), approval.patients):
            raise Refused(Refusal.POLICY) from ValueError("; ".join(objections))
        if approval.run not in (None, opening.run):
            raise Refused(Refusal.OTHER_RUN)

    def _admit(self, request: Request, asker: str | None) -> Approval:
        with self.approved(request.opening) as approval:
            if approval.charge and request.step:
                raise Refused(Refusal.BAD_REQUEST)
            if asker and not self._may_ask(asker, approval, request.step):
                raise Refused(Refusal.OUT_OF_TURN)
            if not approval.run:
                self._approvals.give_to_run(approval, request.opening, request.step)
            return approval

    def _may_ask(self, peer: str, approval: Approval, step: int) -> bool:
        """Where peers may be lost, a turn can pass to any other. All are given the same stored reply."""
        names = self._home.invitation.roster.names
        may_pass_on = approval.plan.fewest_sites(len(names)) < len(names)
        return may_pass_on or peer in (adder_of(step, names), self._home.card.name)

    def _steps_of(self, approval: Approval, opening: Opening) -> Steps:
        steps = self._steps
        if not steps or (steps.approval.id, steps.opening) != (approval.id, opening):
            steps = Steps(
                self._home, approval, opening, lambda: self.approved(opening, approval), self._neighbours
            )
            self._steps = steps
        return steps


def _contents(header: Hello | Share, approval: Approval) -> Details:
    if isinstance(header, Hello):
        queries = [UploadDisclosure.kind if approval.charge else Handshake.kind]
        return {"queries": queries, "unmasked": queries}
    unmasked = [kind for kind in header.queries if not (header.masked and disclosures()[kind].summed)]
    return {"queries": header.queries, "unmasked": unmasked}


def _about(message: Message, asker: str | None) -> Details:
    about: Details = {"kind": message.metadata.message_type[:64]} | ({"peer": asker} if asker else {})
    try:
        request, _ = read_request(message)
    except Refused:
        return about
    opening = request.opening
    return about | {"task": opening.plan, "run": opening.run, "step": request.step, "roster": opening.roster}


def _fingerprint(message: Message) -> Details:
    size, digest = wire.fingerprint(message)
    return {"bytes": size, "sha256": digest}
