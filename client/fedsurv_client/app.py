"""The site's Flower ClientApp."""

import logging
from collections.abc import Callable

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable
from pydantic import ValidationError

from fedsurv.protocol import Refusal, Refused, study_hash_of
from fedsurv_client.operations import OPERATIONS, Holding

log = logging.getLogger(__name__)

HoldingFor = Callable[[Message, Context], Holding]


def build_app(holding_for: HoldingFor) -> ClientApp:
    """``holding_for`` gives what the site answers a message from, or raises ``Refused``."""
    app = ClientApp(mods=[errors_as_codes])

    def handler(operation: Callable[[Holding, Message], RecordDict]) -> ClientAppCallable:
        def handle(message: Message, context: Context) -> Message:
            holding = holding_for(message, context)
            if study_hash_of(message) != holding.study.hash:
                raise Refused(Refusal.OTHER_STUDY)
            return Message(operation(holding, message), reply_to=message)

        return handle

    for message_type, operation in OPERATIONS.items():
        category, _, action = message_type.partition(".")
        register = app.train() if category == "train" else app.query(action)
        register(handler(operation))
    return app


def errors_as_codes(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Flower would send an exception's text to the coordinator, and it can hold a cell's value."""
    try:
        return call_next(message, context)
    except Refused as refused:
        log.warning("Refused a request: %s", refused.__cause__ or refused)
        return refused.refusal.reply_to(message)
    except ValidationError:
        log.exception("Refused a request")
        return Refusal.BAD_REQUEST.reply_to(message)
    except Exception:
        log.exception("Could not answer a request")
        return Refusal.FAILED.reply_to(message)


def answerer(app: ClientApp) -> Callable[[Message], Message]:
    """Do what a SuperNode does: call the app for each message, with one context for them all."""
    context = Context(run_id=0, node_id=0, node_config={}, state=RecordDict(), run_config={})

    def answer(message: Message) -> Message:
        if message.metadata.message_type not in OPERATIONS or not message.has_content():
            return Refusal.NOT_IN_STUDY.reply_to(message)
        return app(message, context)

    return answer
