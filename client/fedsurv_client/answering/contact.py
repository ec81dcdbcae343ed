"""A site's calls to its coordinator, beside the steps of a run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import grpc
from pydantic import ValidationError

from fedsurv.errors import FedsurvError, InputError
from fedsurv.link.diagnosis import SET_THE_CLOCK, another_release, diagnose
from fedsurv.link.dialler import Line, LinkError
from fedsurv.link.greeting import GREET, REPORT, Greeting, Holdup, Notice, ReportRequest, Speaker
from fedsurv.link.proxy import proxy_for
from fedsurv.protocol.messages import PROTOCOL
from fedsurv.version import __version__
from fedsurv_client.home.audit_log import START, End
from fedsurv_client.home.home import Home
from fedsurv_client.home.restoring import (
    HARMLESS_TO_FORGET,
    compare_with,
    require_up_to_date,
    signed_position,
)

LARGEST_CLOCK_ERROR_SECONDS = 300


class Route:
    """How the site reaches its coordinator now. A new invitation can change that."""

    def __init__(self, home: Home, proxy: str | None) -> None:
        if not (address := home.invitation.address):
            raise InputError("this federation has no coordinator; use `fedsurv-site peer`")
        self._home = home
        self.address = address
        self.credentials = home.credentials()
        self.proxy = proxy_for(address, proxy)

    def __str__(self) -> str:
        return self.address + (f" through the proxy {self.proxy.address}" if self.proxy else "")

    @contextmanager
    def contact(self) -> Iterator["Contact"]:
        with Line(self.address, self.credentials, self.proxy) as line:
            yield Contact(self._home, line)

    def diagnose(self, error: LinkError) -> str:
        return diagnose(error, self.address, self.credentials, self.proxy)


class Contact:
    def __init__(self, home: Home, line: Line) -> None:
        self.line = line
        self._home = home
        self._handed_over = START  # up to here, the log needs no newer position than the coordinator's
        self.known_offer: str | None = None

    def begin(self) -> Notice:
        """The position that the coordinator holds is checked before it is given a newer one."""
        notice = self._greet(Greeting())
        if notice.position:
            compare_with(self._home, notice.position)
            held = notice.position.position
            if self._home.log.passes_through(held.size, held.hash):
                self._handed_over = End(entries=held.entries, size=held.size, hash=held.hash)
        return notice

    def renew(self, holdup: Holdup | None = None) -> Notice:
        position, reached = None, self._handed_over
        # A home that is behind, or whose log is damaged, must not replace the evidence of that.
        with suppress(FedsurvError):
            require_up_to_date(self._home)
            end, read = self._home.log.end_of_last(self._handed_over, but=HARMLESS_TO_FORGET)
            position, reached = signed_position(self._home, end) if end else None, read
        notice = self._greet(Greeting(position=position, holdup=holdup, known_offer=self.known_offer))
        self._handed_over = reached
        return notice

    def report(self, run: str) -> bytes | None:
        try:
            return self.line.call(REPORT, ReportRequest(run=run).model_dump_json().encode())
        except LinkError as error:
            if error.status == grpc.StatusCode.INVALID_ARGUMENT:
                return None
            raise

    def _greet(self, greeting: Greeting) -> Notice:
        answer = self.line.call(GREET, greeting.model_dump_json().encode())
        try:
            speaker = Speaker.model_validate_json(answer)
            if speaker.protocol != PROTOCOL:
                raise FedsurvError(another_release(f"release {speaker.release}"))
            return Notice.model_validate_json(answer)
        except ValidationError:
            raise FedsurvError(another_release("what seems another release")) from None


def warnings_from(notice: Notice) -> list[str]:
    """Of what lets a run work for now."""
    found = []
    if notice.release != __version__:
        found.append(another_release(f"release {notice.release}"))
    ahead = (datetime.now(UTC) - notice.time).total_seconds()
    if abs(ahead) > LARGEST_CLOCK_ERROR_SECONDS:
        found.append(
            f"A clock is wrong: this machine's is {abs(ahead) / 60:,.0f} minutes "
            f"{'ahead of' if ahead > 0 else 'behind'} the coordinator's. {SET_THE_CLOCK}"
        )
    return found


def roster_fault(home: Home, notice: Notice) -> str | None:
    if notice.roster == home.invitation.roster.fingerprint:
        return None
    return "The roster has changed. Ask the coordinator for a new invitation, join, and approve again."
