"""``fedsurv-site run``: dial the coordinator, answer it, and dial again when the line drops."""

import logging
import time
from pathlib import Path

import grpc
from flwr.app import Message

from fedsurv.errors import FedsurvError, InputError
from fedsurv.link.dialler import LinkError, answer_requests
from fedsurv.locks import only_process
from fedsurv_client.app import answerer
from fedsurv_client.gate import Gate, gated_app
from fedsurv_client.home import SERVICE_LOCK, Home

log = logging.getLogger(__name__)

SHORTEST_WAIT, LONGEST_WAIT = 0.5, 10.0
# Dialling again cannot cure these.
FATAL = (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.ALREADY_EXISTS)


def serve(path: Path, proxy: str | None, *, once: bool) -> None:
    home = Home(path)
    gate, address = Gate(home), home.invitation.address
    if not address:
        raise InputError("this federation has no coordinator; use `fedsurv-site peer`")
    answer, wait, said = answerer(gated_app(lambda _: gate), gate.logged), SHORTEST_WAIT, ""

    def say(news: str) -> None:
        nonlocal said
        if news != said:
            log.info("%s", said := news)

    def answer_and_note(message: Message) -> Message:
        nonlocal wait
        wait = SHORTEST_WAIT
        say("Connected, and answering the coordinator.")
        return answer(message)

    with only_process(path / SERVICE_LOCK, f"another `fedsurv-site run` is using {path}"):
        say(f"Site {home.card.name!r} dials {home.invitation.address}{' through a proxy' if proxy else ''}.")
        while True:
            try:
                answer_requests(
                    home.invitation.address or address, home.credentials(), answer_and_note, proxy
                )
            except LinkError as error:
                if error.status in FATAL:
                    raise FedsurvError(f"the coordinator turned this site away: {error.details!r}") from None
                say(f"Waiting for the coordinator: {error}")
            else:
                say("The coordinator needs nothing more from this site for its run.")
                if once:
                    return
            time.sleep(wait)
            wait = min(2 * wait, LONGEST_WAIT)
