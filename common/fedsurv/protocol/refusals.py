"""All that a site says about a failure. An exception's text can hold a cell's value, so it never leaves."""

from enum import IntEnum

from flwr.app import Error, Message

# Only a site of protocol 1 gives this code, which is how it answers a handshake.
PROTOCOL_1_CODE = 102


class Refusal(IntEnum):
    FAILED = 100
    NOT_APPROVED = 101
    BAD_REQUEST = 103
    BAD_REPLY = 104
    POLICY = 105
    OTHER_RUN = 106
    OTHER_PARTICIPANTS = 107
    ANSWERED = 108
    STORAGE = 109
    OVERFLOW = 110
    OTHER_PROTOCOL = 111
    OTHER_SETTINGS = 112
    OLD_APPROVAL = 113
    OUT_OF_STEP = 114
    OUT_OF_TURN = 115
    UNVERIFIED = 116
    IMPOSSIBLE = 117
    WITHDRAWN = 118
    STOPPED = 119
    FINISHED = 120
    OVERTAKEN = 121
    SMALL_CHANGE = 122
    EXPIRED = 123
    RESTORED = 124
    DECLINED = 125

    @property
    def reason(self) -> str:
        return _REASONS[self]

    @property
    def ends_the_run(self) -> bool:
        """These are stored like a reply, so that trying again tells nothing more."""
        faults = (Refusal.FAILED, Refusal.OVERFLOW, Refusal.UNVERIFIED, Refusal.IMPOSSIBLE)
        return self in (*faults, Refusal.STOPPED, Refusal.FINISHED, Refusal.OVERTAKEN, Refusal.SMALL_CHANGE)


_REASONS = {
    Refusal.FAILED: "it could not work out its reply; the cause is in the site's own output",
    Refusal.NOT_APPROVED: "it has not approved this exact study or validation, or has withdrawn",
    Refusal.BAD_REQUEST: "the message is not a request, or has something extra in it",
    Refusal.BAD_REPLY: "it sent something other than its own reply to the request",
    Refusal.POLICY: "its policy does not allow this",
    Refusal.OTHER_RUN: "its approval went to another run; resume that one, or ask the site to approve again",
    Refusal.OTHER_PARTICIPANTS: "it approved another roster; it must join the current one and approve again",
    Refusal.ANSWERED: "it has already answered this step, and only resends that reply",
    Refusal.STORAGE: "it could not read or write its own records; `fedsurv-site doctor` there says why",
    Refusal.OVERFLOW: "its sums are too large or not finite, as when a fit diverges",
    Refusal.OTHER_PROTOCOL: "it speaks another protocol",
    Refusal.OTHER_SETTINGS: (
        "it approved this study with other defaults in force; all must run one release, and approve again"
    ),
    Refusal.OLD_APPROVAL: (
        "it approved this study under fedsurv 0.1.0, when sites did not see the totals; it must approve again"
    ),
    Refusal.OUT_OF_STEP: "it has not been given the totals of all earlier steps",
    Refusal.OUT_OF_TURN: "it is another peer's turn to add this step",
    Refusal.UNVERIFIED: "the total that it was given is not the sum of the sites' shares",
    Refusal.IMPOSSIBLE: "honest sites could not have given the total that it was given",
    Refusal.WITHDRAWN: "it withdrew from this run, which cannot go on; start a new one",
    Refusal.STOPPED: "the analysis stops at the last total, for a reason that every party can work out",
    Refusal.FINISHED: "it has finished this run, and has deleted its totals",
    Refusal.OVERTAKEN: "it has taken part in a run that this one was not compared with; start a new one",
    Refusal.DECLINED: "it has declined this study. Its reason is not sent, so ask it",
    Refusal.EXPIRED: "the study has expired, and its approval with it",
    Refusal.RESTORED: (
        "its home is older than its own last report of it, as after restoring a backup; "
        "`fedsurv-site doctor` there says what to do"
    ),
    Refusal.SMALL_CHANGE: (
        "its sums are not masked, and differ from an earlier run's by a few patients; it can keep the same "
        "patients, or approve with --allow-small-change"
    ),
}


class Refused(Exception):
    """``reason`` leaves the site, so it must not depend on a patient."""

    def __init__(self, refusal: Refusal, reason: str | None = None) -> None:
        self.refusal = refusal
        self.reason = reason or refusal.reason
        super().__init__(self.reason)

    def reply_to(self, message: Message) -> Message:
        return Message(Error(self.refusal.value, self.reason), reply_to=message)
