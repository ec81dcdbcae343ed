"""Noticing a home that was put back to an earlier state, which would spend and answer a second time.

The site signs its log's position and gives it to the coordinator, who hands the last one back. A coordinator
cannot forge one, and gains nothing but what it always could by keeping it back.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Literal

from fedsurv.errors import FedsurvError, InputError
from fedsurv.files import write_atomically
from fedsurv.link.greeting import Position, SignedPosition
from fedsurv.link.keys import read_key
from fedsurv.link.roster import sign
from fedsurv.schema import Schema
from fedsurv_client.home.approvals import Approvals
from fedsurv_client.home.audit_log import End
from fedsurv_client.home.home import LINK_KEY, Home
from fedsurv_client.home.ledger import Ledger, spent
from fedsurv_client.home.records import read_record

FILE = "restored.json"
# A backup that lacks only such entries is as good as the home.
HARMLESS_TO_FORGET = ("created", "joined", "offered", "declined", "request", "refusal", "fetched")


class _Gap(Schema):
    format: Literal[1]
    position: Position  # one that the log did not pass through
    made_good: bool


class Restored(FedsurvError):
    def __init__(self, home: Home, position: Position) -> None:
        super().__init__(
            f"{home.path} is older than it was: this site once signed for {position.entries:,} log entries "
            f"and a spent epsilon of {position.epsilon:g}, and its log does not hold them. It answers "
            "nothing until you restore a newer backup, or run `fedsurv-site recover` to take on what it "
            "has forgotten."
        )


def signed_position(home: Home, end: End) -> SignedPosition:
    with home.lock:
        epsilon, delta = spent(Ledger(home).readable()[0])
    position = Position(
        time=datetime.now(UTC),
        entries=end.entries,
        size=end.size,
        hash=end.hash,
        epsilon=epsilon,
        delta=delta,
    )
    return SignedPosition(
        position=position, signature=sign(read_key(home.path / LINK_KEY), position.statement())
    )


def compare_with(home: Home, held: SignedPosition) -> None:
    """Note the gap, if the log does not pass through the position that the coordinator holds."""
    position = held.position
    if not home.card.has_signed(position.statement(), held.signature):
        raise FedsurvError(
            "The coordinator handed back a log position that this site never signed. Tell it so."
        )
    with home.lock:
        known = _gap(home)
        if not (
            home.log.passes_through(position.size, position.hash) or (known and known.position == position)
        ):
            _save(home, _Gap(format=1, position=position, made_good=False))
            home.log.append("restored", signed_entries=position.entries, signed_hash=position.hash)


def require_up_to_date(home: Home) -> None:
    if position := _open_gap(home):
        raise Restored(home, position)


def recover(home: Home, by: str, confirm: Callable[[str], None]) -> tuple[float, float]:
    """End every approval, which may have been used or withdrawn. Charge and return the forgotten budget."""
    if not (position := _open_gap(home)):
        raise InputError(f"{home.path} is not known to be behind; `fedsurv-site doctor` asks the coordinator")
    confirm(
        f"On {position.time:%Y-%m-%d} this site had spent epsilon {position.epsilon:g}. What the backup "
        f"lacks of that is charged, and every approval is withdrawn ({len(Approvals(home).all())} in all). "
        "Restoring a newer backup would lose nothing."
    )
    with home.lock:
        Approvals(home).withdraw(None, by)
        ledger = Ledger(home)
        # What was charged since the backup was restored is no part of the signed amount.
        epsilon, delta = spent([each for each in ledger.charges() if each.made <= position.time])
        lost = max(position.epsilon - epsilon, 0), max(position.delta - delta, 0)
        charge = ledger.charge_forgotten(*lost).id if any(lost) else None
        home.log.append("recovered", by=by, signed_hash=position.hash, charge=charge)
        _save(home, _Gap(format=1, position=position, made_good=True))
    return lost


def _open_gap(home: Home) -> Position | None:
    gap = _gap(home)
    if not gap or gap.made_good or home.log.passes_through(gap.position.size, gap.position.hash):
        return None
    return gap.position


def _gap(home: Home) -> _Gap | None:
    path = home.path / FILE
    remedy = "Delete it, and run `fedsurv-site doctor` while the coordinator listens."
    return read_record(path, _Gap, remedy) if path.is_file() else None


def _save(home: Home, gap: _Gap) -> None:
    write_atomically(home.path / FILE, gap.model_dump_json(), private=True)
