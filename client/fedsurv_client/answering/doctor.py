"""``fedsurv-site doctor``: all that would stop a run, found before one."""

from collections.abc import Iterator
from typing import Literal

from fedsurv.errors import FedsurvError
from fedsurv.link.dialler import LinkError
from fedsurv_client.answering.contact import Route, roster_fault, warnings_from
from fedsurv_client.home import health
from fedsurv_client.home.approvals import Approvals
from fedsurv_client.home.home import Home
from fedsurv_client.home.restoring import require_up_to_date

Finding = tuple[Literal["ok", "warning", "FAULT"], str]


def examine(home: Home, proxy: str | None) -> Iterator[Finding]:
    """A warning is of something that does not stop a run yet."""
    faults = health.blocking_faults(home)
    if not faults:
        with home.lock:
            Approvals(home).end_expired()
    faults = list(dict.fromkeys(faults + health.damaged_records(home)))
    yield from (("FAULT", fault) for fault in faults)
    if not faults:
        yield "ok", f"The home of {home.card.name!r} is whole, and can be written."
    try:
        yield from _examine_the_line(home, proxy)
    except (FedsurvError, OSError) as error:
        if str(error) not in faults:
            yield "FAULT", str(error)


def _examine_the_line(home: Home, proxy: str | None) -> Iterator[Finding]:
    home.credentials()
    if warning := health.certificate_warning(home):
        yield "warning", warning
    if not home.invitation.address:
        yield (
            "warning",
            "The federation has no coordinator, and peers listen only in a run. No line was tested.",
        )
        return
    route = Route(home, proxy)
    try:
        with route.contact() as contact:
            notice = contact.begin()
            contact.renew()
    except LinkError as error:
        raise FedsurvError(route.diagnose(error)) from error
    yield "ok", f"The coordinator answers at {route}, and knows this site."
    yield from (("warning", warning) for warning in warnings_from(notice))
    if fault := roster_fault(home, notice):
        yield "FAULT", fault
    require_up_to_date(home)
