"""``fedsurv-site record``: one page to file, of what was decided on a study and what then left."""

from datetime import UTC, datetime
from itertools import groupby

import fedsurv.analyses  # noqa: F401  (defines the queries)
from fedsurv.errors import InputError
from fedsurv.protocol.query import sentences
from fedsurv.report.filling import fill
from fedsurv.version import __version__
from fedsurv_client.home.audit_log import Entry
from fedsurv_client.home.decisions import Decision
from fedsurv_client.home.home import Home
from fedsurv_client.home.ledger import Ledger
from fedsurv_client.home.log_summary import RunSummary, add_to_runs, gap_warning, with_names

EVENTS = {
    "offered": "Offered by the coordinator",
    "approved": "Approved",
    "declined": "Declined",
    "charged": "Privacy budget charged",
    "exported": "Upload written to a file",
    "fetched": "Report fetched",
    "withdrawn": "Withdrawn",
    "expired": "Expired",
    "recovered": "Home recovered from an old backup, which withdrew every approval",
}


def record_page(home: Home, name: str) -> str:
    runs: dict[str, RunSummary] = {}
    events = []
    gaps: list[str] = []
    with home.lock:
        end = home.log.verify()
        for entry in with_names(home.log.entries()):
            gaps += filter(None, [gap_warning(entry)])
            if entry["event"] == "recovered":
                events.append(entry)
            if entry.get("study") == name:
                add_to_runs(runs, entry)
                if entry["event"] in EVENTS:
                    events.append(entry)
    if not any(each["event"] in ("approved", "declined") for each in events):
        raise InputError(f"this site has not decided on any study named {name!r}")
    decisions = {
        each["decision"]: Decision.load(home, each["decision"]) for each in events if "decision" in each
    }
    return fill(
        "record.html",
        name=name,
        site=home.card,
        made=datetime.now(UTC),
        release=__version__,
        end=end,
        gaps=gaps,
        events=events,
        labels=EVENTS,
        charges={charge.id: charge for charge in Ledger(home).readable()[0]},
        decisions=decisions,
        shown=_shown_once(events, decisions),
        blocks=_blocks,
        runs=runs,
        sentences=sentences(),
    )


def _shown_once(events: list[Entry], decisions: dict[str, Decision]) -> list[tuple[Entry, Decision]]:
    """The text of each approval, without repeats. If there is none, that of the last refusal."""
    decided = [(each, decisions[each["decision"]]) for each in events if "decision" in each]
    approved = {
        str(decision.shown): (each, decision) for each, decision in decided if each["event"] == "approved"
    }
    return list(approved.values()) or decided[-1:]


def _blocks(lines: list[str]) -> list[tuple[bool, list[str]]]:
    """Runs of items, and runs of paragraphs."""
    runs = groupby(lines, lambda line: line.startswith("- "))
    return [(items, [line.removeprefix("- ") for line in run]) for items, run in runs]
