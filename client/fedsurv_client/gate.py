"""The mods between a request and a real site's patients: audit log, approval, policy and stored replies."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable

from fedsurv.files import write_atomically
from fedsurv.link import wire
from fedsurv.link.roster import Roster
from fedsurv.protocol import records
from fedsurv.protocol.records import Envelope
from fedsurv.protocol.refusals import Refusal, Refused
from fedsurv.protocol.requests import REQUESTS
from fedsurv.schema import Schema, read_json
from fedsurv_client.app import build_app, errors_as_codes
from fedsurv_client.approvals import Approval, Approvals
from fedsurv_client.holding import Holding, Rows
from fedsurv_client.home import Home
from fedsurv_client.ledger import Ledger


class Answered(Schema):
    """How far a run has come, with the last reply. Steps only go forward, so no mask is used twice."""

    format: Literal[1]
    source: str  # the task, the roster, and the rows or upload
    step: int = 0
    request: str = ""
    reply: bytes = b""
    counts: dict[str, int] = {}  # noqa: RUF012  (pydantic copies it)


class Gate:
    def __init__(self, home: Home, *, among_peers: bool = False) -> None:
        self._home, self._approvals, self._among_peers = home, Approvals(home), among_peers
        self._loaded: tuple[str, Holding] | None = None

    def holding(self) -> Holding:
        """Of the request that was last admitted."""
        assert self._loaded
        return self._loaded[1]

    def logged(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        """Nothing but a fixed code leaves unless it is in the log."""

        def call_logged(message: Message, context: Context) -> Message:
            about = _about(message)
            self._home.log.append("request", **about, **_fingerprint(message))
            reply = errors_as_codes(message, context, call_next)
            if reply.has_error():
                self._home.log.append("refusal", **about, reason=reply.error.reason)
            else:
                arrays = [name for record in reply.content.array_records.values() for name in record]
                self._home.log.append("reply", **about, **_fingerprint(reply), arrays=sorted(arrays))
            return reply

        return errors_as_codes(message, context, call_logged)

    def admitted(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        try:
            envelope = records.read_envelope(message)
        except ValueError as error:
            raise Refused(Refusal.BAD_REQUEST) from error
        with self._home.lock:
            approval = self._approvals.find(envelope.task)
            if not approval or approval.task.among_peers != self._among_peers:
                raise Refused(Refusal.NOT_APPROVED)
            roster = self._home.invitation.roster
            _check_participants(approval, roster, envelope)
            self._load(approval, len(roster.cards))
            return self._answer_once(approval, envelope, message, lambda: call_next(message, context))

    def last_reply(self, run: str, steps: range) -> RecordDict:
        """For a peer in the asynchronous mode: the stored reply, if it is to one of these steps."""
        if not self._home.policy.allow_unmasked:
            raise Refused(Refusal.POLICY)
        state = self._answered(run)
        return wire.decode(state.reply).content if state and state.step in steps else RecordDict()

    def _load(self, approval: Approval, sites: int) -> None:
        home, task, policy = self._home, approval.task, self._home.policy
        if not self._loaded or self._loaded[0] != approval.id:
            source = (
                Ledger(home).upload(approval.charge)
                if approval.charge
                else self._approvals.frozen_rows(approval)
            )
            self._loaded = (
                approval.id,
                Holding(task, source, policy, home.masker() if task.is_masked(sites) else None),
            )
        self._loaded = approval.id, replace(self._loaded[1], policy=policy)
        source = self.holding().source
        if objections := policy.objections(
            task, sites, len(source.training) if isinstance(source, Rows) else None
        ):
            raise Refused(Refusal.POLICY) from ValueError("; ".join(objections))

    def _answer_once(
        self, approval: Approval, envelope: Envelope, message: Message, compute: Callable[[], Message]
    ) -> Message:
        kind = message.metadata.message_type
        source = f"{envelope.task} {approval.roster} {approval.charge or approval.rows}"
        state = self._answered(envelope.run) or Answered(format=1, source=source)
        if approval.run not in (None, envelope.run) or state.source != source:
            raise Refused(Refusal.OTHER_RUN)

        request, count = f"{kind} {records.content_digest(message.content)}", state.counts.get(kind, 0)
        if request == state.request:
            reply = Message(wire.decode(state.reply).content, reply_to=message)
        elif envelope.step <= state.step:
            raise Refused(Refusal.ANSWERED)
        elif count >= approval.task.quotas.get(REQUESTS[kind], 0):
            raise Refused(Refusal.PAST_APPROVAL)
        else:
            reply = compute()
            changes = {"step": envelope.step, "request": request, "reply": wire.encode(reply)}
            state = state.model_copy(update=changes | {"counts": state.counts | {kind: count + 1}})
            write_atomically(self._run_path(envelope.run), state.model_dump_json(), private=True)
        if not approval.run:
            self._approvals.save(approval.model_copy(update={"run": envelope.run}))
        return reply

    def _answered(self, run: str) -> Answered | None:
        path = self._run_path(run)
        return read_json(path, Answered) if path.is_file() else None

    def _run_path(self, run: str) -> Path:
        return self._home.path / "runs" / f"{run}.json"


def gated_app(gate_for: Callable[[Context], Gate]) -> ClientApp:
    def logged(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        return gate_for(context).logged(message, context, call_next)

    def admitted(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        return gate_for(context).admitted(message, context, call_next)

    return build_app(lambda _, context: gate_for(context).holding(), [errors_as_codes, logged, admitted])


def _check_participants(approval: Approval, roster: Roster, envelope: Envelope) -> None:
    """The same question asked without one site would unmask that site."""
    asked = envelope.participants
    fewest = min(approval.task.min_sites or len(roster.names), len(roster.names))
    known = asked == roster.names or asked == sorted(set(roster.names).intersection(asked))
    if {roster.fingerprint, envelope.roster} != {approval.roster} or not known or len(asked) < fewest:
        raise Refused(Refusal.OTHER_PARTICIPANTS)


def _about(message: Message) -> dict[str, object]:
    about: dict[str, object] = {"kind": message.metadata.message_type[:64]}
    try:
        return about | records.read_envelope(message).model_dump(exclude={"participants"})
    except ValueError:
        return about


def _fingerprint(message: Message) -> dict[str, object]:
    digest = records.content_digest(message.content) if message.has_content() else None
    return {"bytes": len(wire.encode(message)), "sha256": digest}
