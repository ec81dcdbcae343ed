"""``fedsurv-site run``: dial the coordinator, answer it, and dial again when the line drops."""

import gc
import logging
import threading
import time
from contextlib import suppress
from pathlib import Path

import grpc
from flwr.app import Message

from fedsurv.errors import FedsurvError, InputError
from fedsurv.link.dialler import CALL_SECONDS, Answerer, LinkError, keep_dialling
from fedsurv.link.greeting import Holdup, Notice, Offer
from fedsurv.locks import only_process
from fedsurv.protocol import messages
from fedsurv.protocol.messages import Request, Share
from fedsurv_client.answering.contact import Contact, Route, roster_fault, warnings_from
from fedsurv_client.answering.gate import Gate
from fedsurv_client.home.health import blocking_faults, certificate_warning
from fedsurv_client.home.home import SERVICE_LOCK, Home
from fedsurv_client.home.offers import Offers
from fedsurv_client.home.pulse import Pulse
from fedsurv_client.home.restoring import Restored, require_up_to_date

log = logging.getLogger(__name__)

LONGEST_WAIT = 10.0
GREETING_SECONDS = 5.0
LOOKING_SECONDS = 0.25  # for a new approval
# Dialling again cannot cure these.
FATAL = (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.ALREADY_EXISTS)


class _Unfit(LinkError):
    """The line works, but the two ends cannot work together now."""

    def __init__(self, cause: Exception) -> None:
        super().__init__("the coordinator", grpc.StatusCode.FAILED_PRECONDITION, str(cause))


def serve(path: Path, proxy: str | None, *, once: bool) -> None:
    service = _Service(Home(path), proxy)
    with only_process(path / SERVICE_LOCK, f"another `fedsurv-site run` is using {path}"):
        service.run(once)


class _Service:
    def __init__(self, home: Home, proxy: str | None) -> None:
        self._home = home
        self._proxy = proxy
        self._route = Route(home, proxy)
        self._gate = Gate(home)
        self._pulse = Pulse(home)
        self._warned: set[str] = set()
        self._was_connected = False

    def run(self, once: bool) -> None:
        pulse = self._pulse
        pulse.say(f"Site {self._home.card.name!r} dials {self._route}.")
        self._warn([*blocking_faults(self._home), certificate_warning(self._home)])
        diagnosed = None
        gc.freeze()  # each full collection would otherwise walk all that the libraries hold
        with pulse.beating():
            for error in keep_dialling(self._dial, self._gate.answer, LONGEST_WAIT, threading.Event()):
                pulse.allow(5 * CALL_SECONDS)
                gc.collect()
                if error and error.status in FATAL:
                    raise FedsurvError(self._route.diagnose(error))
                if not error:
                    pulse.say("The coordinator needs nothing more from this site for its run.")
                    if once:
                        return
                elif self._was_connected or str(error) != diagnosed:
                    cause = error.details if isinstance(error, _Unfit) else self._route.diagnose(error)
                    pulse.say(f"Waiting for the coordinator. {cause}")
                diagnosed = str(error)

    def _dial(self, answer: Answerer) -> None:
        self._was_connected = False
        try:
            self._route = Route(self._home, self._proxy)
            with self._route.contact() as contact:
                offer = self._await_a_run(contact)
                self._pulse.say("Connected, and answering the coordinator.")
                self._pulse.allow()
                contact.line.answer_requests(lambda message: self._reply(contact, offer, answer, message))
        except LinkError:
            raise
        except (FedsurvError, OSError) as error:
            raise _Unfit(error) from error

    def _await_a_run(self, contact: Contact) -> Offer:
        """Until there is one to answer. So a run waits for a site that has yet to decide."""
        notice = contact.begin()
        self._was_connected = True
        self._warn(
            [*warnings_from(notice), roster_fault(self._home, notice), certificate_warning(self._home)]
        )
        while True:
            self._pulse.allow(5 * CALL_SECONDS)
            holdup = self._consider(contact, notice)
            offer = notice.offer
            notice = contact.renew(holdup)
            if offer and not holdup:
                return offer
            due = time.monotonic() + GREETING_SECONDS
            while time.monotonic() < due and bool(notice.offer) == bool(offer):
                if holdup and self._consider(contact, notice) != holdup:
                    break
                time.sleep(LOOKING_SECONDS)

    def _consider(self, contact: Contact, notice: Notice) -> Holdup | None:
        try:
            require_up_to_date(self._home)
        except Restored as error:
            self._warn([str(error)])
            if notice.offer:
                return None  # the run is told, by a refusal
        if not notice.offer:
            self._pulse.say("Connected. No run is under way.")
            return None
        offers = Offers(self._home)
        try:
            offered = offers.receive(notice.offer)
        except InputError as error:
            contact.known_offer = None
            self._pulse.say(f"Connected. A study is on offer, but {error}")
            return "unapproved"
        except (FedsurvError, OSError):
            return None  # the run is told, by a refusal
        contact.known_offer = offered.run
        if holdup := offers.holdup(offered):
            name = offered.plan.study.name
            self._pulse.say(f"Connected. The study {name!r} waits for a decision; see `fedsurv-site offers`.")
        return holdup

    def _reply(self, contact: Contact, offer: Offer, answer: Answerer, message: Message) -> Message:
        self._pulse.allow(offer.deadline + CALL_SECONDS)
        reply = answer(message)
        if _is_a_milestone(message, reply):
            contact.renew()
        self._pulse.allow()
        return reply

    def _warn(self, warnings: list[str | None]) -> None:
        for warning in warnings:
            if warning and warning not in self._warned:
                self._warned.add(warning)
                log.warning("%s", warning)


def _is_a_milestone(request: Message, reply: Message) -> bool:
    """An approval is used up and a charge is made by step 1, and the last reply is empty."""
    with suppress(ValueError):
        return messages.read(request, Request)[0].step <= 1 or not messages.read(reply, Share)[1]
    return False
