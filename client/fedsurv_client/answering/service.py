"""``fedsurv-site run``: dial the coordinator, answer it, and dial again when the line drops."""

import logging
import threading
from pathlib import Path

import grpc
from flwr.app import Message

from fedsurv.errors import FedsurvError, InputError
from fedsurv.link.dialler import Answerer, answer_requests, keep_dialling
from fedsurv.locks import only_process
from fedsurv_client.answering.gate import Gate
from fedsurv_client.home.home import SERVICE_LOCK, Home

log = logging.getLogger(__name__)

LONGEST_WAIT = 10.0
# Dialling again cannot cure these.
FATAL = (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.ALREADY_EXISTS)


def serve(path: Path, proxy: str | None, *, once: bool) -> None:
    home = Home(path)
    address = home.invitation.address
    if not address:
        raise InputError("this federation has no coordinator; use `fedsurv-site peer`")
    gate = Gate(home)
    said = ""

    def say(news: str) -> None:
        nonlocal said
        if news != said:
            log.info("%s", said := news)

    def answer(message: Message) -> Message:
        say("Connected, and answering the coordinator.")
        return gate.answer(message)

    def dial(answerer: Answerer) -> None:
        answer_requests(home.invitation.address or address, home.credentials(), answerer, proxy)

    with only_process(path / SERVICE_LOCK, f"another `fedsurv-site run` is using {path}"):
        say(f"Site {home.card.name!r} dials {address}{' through a proxy' if proxy else ''}.")
        for error in keep_dialling(dial, answer, LONGEST_WAIT, threading.Event()):
            if error and error.status in FATAL:
                raise FedsurvError(f"the coordinator turned this site away: {error.details!r}")
            if error:
                say(f"Waiting for the coordinator: {error}")
                continue
            say("The coordinator needs nothing more from this site for its run.")
            if once:
                return
