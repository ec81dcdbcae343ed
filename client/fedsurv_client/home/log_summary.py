"""The audit log for a reader: entries with their study's name, and what left in each run."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from fedsurv_client.home.audit_log import Entry


@dataclass
class RunSummary:
    study: str | None  # None if the site never approved it, and was never offered it
    first: str
    last: str = ""
    replies: int = 0
    bytes: int = 0
    queries: Counter[str] = field(default_factory=Counter)
    unmasked: set[str] = field(default_factory=set)
    tells_masks: bool = True  # the log of fedsurv 0.1.0 does not
    refusals: Counter[str] = field(default_factory=Counter)


def with_names(entries: Iterable[Entry]) -> Iterator[Entry]:
    """A request names its study by hash alone."""
    names: dict[str, str] = {}
    for entry in entries:
        if "task" in entry and entry.get("study"):
            names[entry["task"]] = entry["study"]
        name = names.get(entry.get("task", ""))
        yield {"time": entry["time"], "event": entry["event"], "study": name} | entry if name else entry


def add_to_runs(runs: dict[str, RunSummary], entry: Entry) -> None:
    """``runs`` is by id."""
    if entry["event"] not in ("reply", "refusal") or not entry.get("run"):
        return
    run = runs.setdefault(entry["run"], RunSummary(entry.get("study"), entry["time"]))
    run.study = run.study or entry.get("study")
    run.last = entry["time"]
    if entry["event"] == "refusal":
        run.refusals[entry["reason"]] += 1
        return
    run.replies += 1
    run.bytes += entry["bytes"]
    run.queries.update(entry.get("queries", [entry["kind"]]))
    shared = "peer" in entry and "queries" not in entry  # a total, or a peer's own weights
    run.unmasked.update([entry["kind"]] if shared else entry.get("unmasked", ()))
    run.tells_masks &= "queries" in entry or shared


def gap_warning(entry: Entry) -> str | None:
    if entry["event"] != "restored":
        return None
    return (
        f"On {entry['time'][:10]} this home was found to be from an old backup. Its log lacks entries that "
        "it once had, so more may have been decided and more may have left than is shown here."
    )


def entry_line(entry: Entry) -> str:
    details = {
        key: value for key, value in entry.items() if key not in ("time", "event", "previous") and value
    }
    pairs = " ".join(f"{key}={json.dumps(value)}" for key, value in details.items())
    return f"{entry['time']} {entry['event']:<9} {pairs}"


def run_lines(runs: dict[str, RunSummary]) -> Iterator[str]:
    for identifier, run in runs.items():
        study = repr(run.study) if run.study else "an unknown study"
        yield f"Run {identifier[:12]} of {study}, from {run.first} to {run.last}"
        yield f"  replies: {run.replies:,}, with {run.bytes:,} bytes"
        for kind, count in run.queries.items():
            yield f"  {count:>7,}  {kind}{', not masked' if kind in run.unmasked else ''}"
        for reason, count in run.refusals.items():
            yield f"  {count:>7,}  refused: {reason}"
