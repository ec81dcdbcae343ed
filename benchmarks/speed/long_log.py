"""A site whose audit log has grown long, against a new one."""

import statistics
import timeit
from collections.abc import Iterator
from pathlib import Path

from consortium import Consortium, method
from fedsurv_client.home.home import Home
from speed.link import round_on_the_link
from speed.measure import Row, duration
from support import succeed

ENTRIES, TURNS, MOST = 100_000, 3, 2


def after_many_entries(folder: Path) -> Iterator[Row]:
    with Consortium(folder / "new") as new, Consortium(folder / "old") as old:
        for home in old.homes.values():
            _lengthen(Home(home))
        for work, measure in (("`approve`", _approving), ("One FedAvg round", _round)):
            turns = [(measure(old), measure(new)) for _ in range(TURNS)]
            long, short = map(statistics.median, zip(*turns, strict=True))
            yield Row(
                f"{work}, after {ENTRIES:,} log entries",
                duration(long),
                f"A new home: {duration(short)}",
                "At most twice the time",
                long <= MOST * short,
            )


def _lengthen(home: Home) -> None:
    """With entries of the usual size."""
    about = {"kind": "query.step", "run": "0" * 32, "step": 1, "bytes": 1000}
    about |= dict.fromkeys(("task", "roster", "sha256"), "0" * 64)
    for number in range(1, ENTRIES + 1):
        (home.log.announce if number % 4 else home.log.append)("request", **about)


def _approving(consortium: Consortium) -> float:
    home, table = consortium.homes["site0"], consortium.tables["site0"]
    study = consortium.new_file(method("cox"))
    return timeit.timeit(lambda: succeed("fedsurv-site", "approve", home, study, table, "--yes"), number=1)


def _round(consortium: Consortium) -> float:
    return round_on_the_link(consortium, rounds=200)[0]
