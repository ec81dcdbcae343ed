"""The site's Flower ClientApp."""

import logging
from collections.abc import Callable, Sequence

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable, Mod

from fedsurv.errors import FedsurvError
from fedsurv.link import wire
from fedsurv.privacy import fixed_point
from fedsurv.protocol import records
from fedsurv.protocol.refusals import Refusal, Refused
from fedsurv.protocol.requests import REQUESTS, ScoringRequest
from fedsurv_client.holding import Holding
from fedsurv_client.operations import OPERATIONS, Given
from fedsurv_client.request_checks import check_request

log = logging.getLogger(__name__)

Answerer = Callable[[Message], Message]


def build_app(holding_for: Callable[[Message, Context], Holding], mods: Sequence[Mod]) -> ClientApp:
    app = ClientApp(mods=list(mods))

    def handle(message: Message, context: Context) -> Message:
        return Message(_reply_content(holding_for(message, context), message), reply_to=message)

    for message_type in REQUESTS:
        category, _, action = message_type.partition(".")
        (app.train() if category == "train" else app.query(action))(handle)
    return app


def errors_as_codes(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Flower would send an exception's text to the coordinator, and it can hold a cell's value."""
    try:
        return call_next(message, context)
    except Refused as refused:
        log.warning("Refused a request: %s. %s", refused, refused.__cause__ or "")
        return refused.refusal.reply_to(message)
    except (OSError, FedsurvError) as error:
        log.error("Could not answer a request: %s", error)
        return Refusal.STORAGE.reply_to(message)
    except Exception:
        log.exception("Could not answer a request")
        return Refusal.FAILED.reply_to(message)


def answerer(app: ClientApp, observer: Mod = errors_as_codes) -> Answerer:
    """Do what a SuperNode does. A message that the app has no handler for is refused through ``observer``."""
    context = wire.empty_context()

    def answer(message: Message) -> Message:
        if message.metadata.message_type in REQUESTS and message.has_content():
            return app(message, context)
        return observer(message, context, lambda unknown, _: Refusal.PAST_APPROVAL.reply_to(unknown))

    return answer


def rehearsal_answerer(holding: Callable[[], Holding]) -> Answerer:
    """A site of a simulation, which needs no approval and keeps no records."""
    return answerer(build_app(lambda *_: holding(), [errors_as_codes]))


def _reply_content(holding: Holding, message: Message) -> RecordDict:
    task = holding.task
    try:
        envelope, request = records.read_envelope(message), records.read_request(message)
        if envelope.task != task.hash:
            raise Refused(Refusal.NOT_APPROVED)
        if type(request) not in task.quotas:
            raise Refused(Refusal.PAST_APPROVAL)
        check_request(task, request)
        weights = records.read_arrays(message, request.weight_shapes(task.study))
        if isinstance(request, ScoringRequest):
            request.model.with_weights(weights)  # raises unless they are the weights that its hash covers
    except ValueError as error:
        raise Refused(Refusal.BAD_REQUEST) from error
    if isinstance(holding.source, bytes):
        return records.upload_content(holding.source)

    given = Given(task.study, holding.source, holding.policy, weights, envelope.step)
    arrays = OPERATIONS[type(request)](given, request)
    if request.about_one_site:
        return records.arrays_content(arrays)
    try:
        digits = fixed_point.encode(arrays)
    except OverflowError as error:
        raise Refused(Refusal.OVERFLOW) from error
    if not holding.masker:
        return records.arrays_content(arrays)
    # Sites that were asked different questions get masks that do not cancel.
    occasion = f"{message.metadata.message_type} {records.content_digest(message.content)}".encode()
    return records.arrays_content({records.MASKED: holding.masker.mask(digits, occasion)})
