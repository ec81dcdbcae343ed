"""The site's Flower ClientApp."""

import logging
from collections.abc import Callable

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedsurv.errors import FedsurvError
from fedsurv.link import wire
from fedsurv.link.dialler import Answerer
from fedsurv.protocol import messages
from fedsurv.protocol.messages import STEP, OtherProtocol, Parsed, Request, Total
from fedsurv.protocol.refusals import Refusal, Refused

log = logging.getLogger(__name__)


def build_app(answerer_for: Callable[[Context], Answerer]) -> ClientApp:
    """For a SuperNode. On the link each message goes straight to the same answerer."""
    app = ClientApp()

    @app.query(STEP.removeprefix("query."))
    def step(message: Message, context: Context) -> Message:
        return errors_as_codes(message, lambda: answerer_for(context)(message))

    wire.quieten()
    return app


def errors_as_codes(message: Message, answer: Callable[[], Message]) -> Message:
    """Flower would send an exception's text to the coordinator, and it can hold a cell's value."""
    try:
        return answer()
    except Exception as error:
        refused = refusal_for(error)
        if refused.refusal == Refusal.FAILED and error is not refused:
            log.exception("Could not answer a request")
        else:
            cause = error.__cause__ if error is refused else error
            log.warning("Refused a request: %s. %s", refused, cause or "")
        return refused.reply_to(message)


def refusal_for(error: Exception) -> Refused:
    if isinstance(error, Refused):
        return error
    return Refused(Refusal.STORAGE if isinstance(error, OSError | FedsurvError) else Refusal.FAILED)


def read_message(message: Message, kind: type[Parsed]) -> tuple[Parsed, bytes]:
    try:
        return messages.read(message, kind)
    except OtherProtocol as error:
        raise Refused(Refusal.OTHER_PROTOCOL, str(error)) from None
    except ValueError as error:
        raise Refused(Refusal.BAD_REQUEST) from error


def read_request(message: Message) -> tuple[Request, Total]:
    request, body = read_message(message, Request)
    if message.metadata.message_type != STEP or (not request.step and (body or request.absent)):
        raise Refused(Refusal.BAD_REQUEST)
    return request, Total(absent=request.absent, content=body)
