"""Checks of a home. Each finding names a cause and its remedy."""

import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import partial

from fedsurv.errors import FedsurvError
from fedsurv.link.keys import read_key
from fedsurv.link.roster import expiry, key_id
from fedsurv.locks import is_held
from fedsurv_client.home import runs
from fedsurv_client.home.approvals import LOCKED_FOLDERS, Approvals
from fedsurv_client.home.history import history_damage, history_key
from fedsurv_client.home.home import FILES, LINK_KEY, LOCK, Home
from fedsurv_client.home.ledger import Ledger
from fedsurv_client.home.records import Damaged, read_records, records_in
from fedsurv_client.home.restoring import require_up_to_date

FEWEST_FREE_BYTES = 20 * 10**6
LOCK_SECONDS = 15
RENEWAL = timedelta(days=60)


def faults(*checks: Callable[[], object]) -> list[str]:
    found = []
    for check in checks:
        try:
            check()
        except (FedsurvError, OSError) as error:
            found.append(str(error))
    return list(dict.fromkeys(found))


def check_access(home: Home) -> None:
    """The other checks would take what this finds for damage."""
    waiting = [home.path / name for name in (*FILES, *LOCKED_FOLDERS)]
    for path in waiting:
        needs = os.R_OK | (os.W_OK | os.X_OK if path.is_dir() else os.W_OK * (path.suffix == ".lock"))
        if not os.access(path, needs) and path.exists():
            raise FedsurvError(
                f"This account may not use {path}. Give the whole home back to the site's account with "
                "`chown -R`, and check its permissions and its mount."
            )
        waiting += records_in(path, "*") if path.is_dir() else ()


def blocking_faults(home: Home) -> list[str]:
    """Those that stop every run. They are quick to find."""
    return faults(lambda: check_access(home)) or faults(
        lambda: check_disk(home),
        lambda: _check_lock(home),
        lambda: _check_keys(home),
        lambda: home.policy,
        home.log.end,
        lambda: require_up_to_date(home),
    )


def damaged_records(home: Home) -> list[str]:
    """Each stops only the runs that need it. All of the home is read."""
    if closed := faults(lambda: check_access(home)):
        return closed
    approvals = Approvals(home)
    states = read_records(home.path.glob(f"{runs.FOLDER}/*/{runs.STATE_FILE}"), runs.RunState, runs.REMEDY)[1]
    whole = approvals.all()
    live = [each for each in whole if each.rows and not approvals.ending_of(each)]
    approved_runs = {each.run for each in whole}
    damaged: Iterable[Damaged] = (
        *approvals.damaged().values(),
        *Ledger(home).readable()[1],
        *history_damage(home),
        *(error for path, error in states.items() if path.parent.name in approved_runs),
    )
    frozen = [partial(approvals.frozen_rows, each) for each in live]
    return list(
        dict.fromkeys(
            [
                *map(str, damaged),
                *faults(home.log.verify, lambda: _check_history_key(home), Ledger(home).charges, *frozen),
            ]
        )
    )


def certificate_warning(home: Home) -> str | None:
    end = expiry(home.invitation.certificate)
    if end - datetime.now(UTC) > RENEWAL:
        return None
    return (
        f"This site's certificate expires on {end:%Y-%m-%d}. Ask the coordinator for `fedsurv federation "
        "renew` and a new invitation, then run `fedsurv-site join`."
    )


def check_disk(home: Home) -> None:
    try:
        with tempfile.TemporaryFile(dir=home.path) as probe:
            probe.write(bytes(2**16))
            probe.flush()
            os.fsync(probe.fileno())
        if home.log.path.exists():
            home.log.path.open("ab").close()
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = (
            "The disk is full; free some space."
            if full
            else "Check its owner, its permissions and its mount."
        )
        raise FedsurvError(f"{home.path} cannot be written: {error.strerror}. {remedy}") from error
    if (free := shutil.disk_usage(home.path).free) < FEWEST_FREE_BYTES:
        raise FedsurvError(f"The disk of {home.path} is full, with {free // 10**6} MB left; free some space.")


def _check_history_key(home: Home) -> None:
    if any(home.path.glob("history/*")):
        history_key(home)


def _check_lock(home: Home) -> None:
    if is_held(home.path / LOCK, LOCK_SECONDS):
        raise FedsurvError(f"A process is stuck with the lock on {home.path}. End it, or restart the site.")


def _check_keys(home: Home) -> None:
    home.credentials()
    home.secrets()
    if key_id(read_key(home.path / LINK_KEY).public_key()) != home.card.link_key:
        raise Damaged(f"{home.path / LINK_KEY} is not this site's key")
