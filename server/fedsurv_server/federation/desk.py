"""What the coordinator does for a site beside a run: it holds its log position, and hands out reports."""

import logging
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, ValidationError

from fedsurv.errors import InputError
from fedsurv.files import file_stem, write_atomically
from fedsurv.link.greeting import (
    GREET,
    REPORT,
    Greeting,
    Holdup,
    Notice,
    Offer,
    ReportRequest,
    SignedPosition,
    Speaker,
)
from fedsurv.link.listener import Call
from fedsurv.link.roster import Card
from fedsurv.protocol.messages import PROTOCOL, Release
from fedsurv.schema import Schema, read_json
from fedsurv_server.federation.registry import Federation

log = logging.getLogger(__name__)

NOTE_SECONDS = 60  # how often a site that has nothing new is noted as seen


class Sighting(Schema):
    format: Literal[1]
    time: AwareDatetime
    release: Release
    position: SignedPosition | None


class _Report(Schema):
    format: Literal[1]
    readers: list[str]  # the keys of the sites that took part
    page: str


class Desk:
    def __init__(self, federation: Federation, offer: Offer | None = None) -> None:
        self._federation = federation
        self._offer = offer
        self._noting = threading.Lock()
        self.holdups: dict[str, Holdup | None] = {}

    @property
    def calls(self) -> dict[str, Call]:
        return {GREET: self._greet, REPORT: self._report}

    def last_seen(self, card: Card) -> Sighting | None:
        path = self._sighting_path(card)
        try:
            return read_json(path, Sighting) if path.is_file() else None
        except InputError as error:
            raise InputError(
                f"{error}\nRestore it, or delete it. The site's next greeting is then taken on trust."
            ) from error

    def keep_report(self, run: str, sites: list[str], page: Path) -> None:
        readers = [card.link_key for card in self._federation.roster.cards if card.name in sites]
        report = _Report(format=1, readers=readers, page=page.read_text(encoding="utf-8"))
        write_atomically(self._report_path(run), report.model_dump_json())

    def _greet(self, name: str, request: bytes) -> bytes:
        try:
            speaker = Speaker.model_validate_json(request)
            same = speaker.protocol == PROTOCOL
            greeting = Greeting.model_validate_json(request) if same else Greeting(release=speaker.release)
        except ValidationError:
            raise InputError("that is not a greeting") from None
        self.holdups[name] = greeting.holdup
        held = self._note(self._federation.card(name), greeting)
        offer = self._offer
        if offer and offer.run == greeting.known_offer:
            offer = offer.model_copy(update={"plan": None})
        roster = self._federation.roster.fingerprint
        return (
            Notice(time=datetime.now(UTC), roster=roster, position=held, offer=offer)
            .model_dump_json()
            .encode()
        )

    def _note(self, card: Card, greeting: Greeting) -> SignedPosition | None:
        with self._noting:
            try:
                last = self.last_seen(card)
            except InputError as error:
                log.error("%s", error)
                raise InputError("the coordinator's record of this site is damaged") from error
            held = last.position if last else None
            now = datetime.now(UTC)
            sighting = Sighting(
                format=1, time=now, release=greeting.release, position=greeting.position or held
            )
            if (
                not last
                or (last.release, held) != (sighting.release, sighting.position)
                or _is_old(last, now)
            ):
                write_atomically(self._sighting_path(card), sighting.model_dump_json())
            return held

    def _report(self, name: str, request: bytes) -> bytes:
        try:
            path = self._report_path(ReportRequest.model_validate_json(request).run)
        except ValidationError:
            raise InputError("that is not a request for a report") from None
        report = read_json(path, _Report) if path.is_file() else None
        if not report or self._federation.card(name).link_key not in report.readers:
            raise InputError("it has no report of a finished run with this id that this site took part in")
        return report.page.encode()

    def _sighting_path(self, card: Card) -> Path:
        return self._federation.path / "sites" / f"{file_stem(card.link_key)}.json"

    def _report_path(self, run: str) -> Path:
        return self._federation.path / "reports" / f"{run}.json"


def _is_old(sighting: Sighting, now: datetime) -> bool:
    return abs((now - sighting.time).total_seconds()) > NOTE_SECONDS
