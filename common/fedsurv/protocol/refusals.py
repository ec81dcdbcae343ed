"""All that a site says about a failure. An exception's text can hold a cell's value, so it never leaves."""

from enum import IntEnum

from flwr.app import Error, Message


class Refusal(IntEnum):
    FAILED = 100
    NOT_APPROVED = 101
    PAST_APPROVAL = 102
    BAD_REQUEST = 103
    BAD_REPLY = 104
    POLICY = 105
    OTHER_RUN = 106
    OTHER_PARTICIPANTS = 107
    ANSWERED = 108
    STORAGE = 109
    OVERFLOW = 110

    @property
    def reason(self) -> str:
        return _REASONS[self]

    def reply_to(self, message: Message) -> Message:
        return Message(Error(self.value, self.reason), reply_to=message)


_REASONS = {
    Refusal.FAILED: "it could not work out its reply; the cause is in the site's own output",
    Refusal.NOT_APPROVED: "it has not approved this exact study or validation, or has withdrawn",
    Refusal.PAST_APPROVAL: "the request goes past what it approved",
    Refusal.BAD_REQUEST: "the request does not fit the study",
    Refusal.BAD_REPLY: "it sent something other than its own reply to the request",
    Refusal.POLICY: "its policy does not allow this",
    Refusal.OTHER_RUN: "its approval went to another run; resume that one, or ask the site to approve again",
    Refusal.OTHER_PARTICIPANTS: "it approved another roster; it must join the current one and approve again",
    Refusal.ANSWERED: "it has already answered this step, and only resends that reply",
    Refusal.STORAGE: "it could not read or write its own records; its disk may be full",
    Refusal.OVERFLOW: "its sums are too large or not finite, as when a fit diverges",
}


class Refused(Exception):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.reason)
        self.refusal = refusal
