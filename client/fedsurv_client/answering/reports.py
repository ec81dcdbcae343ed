"""``fedsurv-site report``: the coordinator's final report of a run that this site took part in."""

import hashlib
from pathlib import Path

from fedsurv.errors import FedsurvError, InputError
from fedsurv.files import check_new_file, write_atomically
from fedsurv.link.dialler import LinkError
from fedsurv_client.answering.contact import Route
from fedsurv_client.home.home import Home
from fedsurv_client.home.log_summary import with_names

# The page comes from outside. Whatever it says later, a browser then runs no script and makes no request.
GUARD = (
    b'<!doctype html><meta charset="utf-8"><meta http-equiv="Content-Security-Policy" '
    b"content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'; form-action 'none'\">\n"
)


def fetch_report(home: Home, name: str, run: str | None, proxy: str | None, out: Path) -> str:
    """Of the study's latest finished run, or of the one whose id starts with ``run``. Returns that id."""
    check_new_file(out)
    replies = (entry for entry in with_names(home.log.entries()) if entry["event"] == "reply")
    runs = dict.fromkeys(each["run"] for each in replies if each.get("study") == name)
    wanted = [each for each in reversed(runs) if each.startswith(run or "")]
    if not wanted:
        raise InputError(
            f"this site has taken part in no such run of {name!r}; see `fedsurv-site log --runs`"
        )
    route = Route(home, proxy)
    try:
        with route.contact() as contact:
            for each in wanted:
                if page := contact.report(each):
                    digest = hashlib.sha256(page).hexdigest()
                    home.log.append("fetched", study=name, run=each, sha256=digest)
                    write_atomically(out, GUARD + page)
                    return str(each)
    except LinkError as error:
        raise FedsurvError(route.diagnose(error)) from error
    raise FedsurvError(
        f"the coordinator has no report of {name!r} for this site; the run may not have finished"
    )
