"""How a running site shows that it is alive, and what its line is doing."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Literal

from fedsurv.errors import FedsurvError
from fedsurv.files import write_atomically
from fedsurv.schema import Schema
from fedsurv_client.home.approvals import Approvals
from fedsurv_client.home.home import Home
from fedsurv_client.home.records import read_records

log = logging.getLogger(__name__)

FILE = "line.json"
BEAT_SECONDS = 5.0
STUCK_SECONDS = 30.0
TIDY_SECONDS = 60.0


class LineState(Schema):
    format: Literal[1] = 1
    news: str
    since: datetime
    beat: datetime
    overdue: bool  # it has been at one task for longer than that can take

    @property
    def is_stuck(self) -> bool:
        return self.overdue or (datetime.now(UTC) - self.beat).total_seconds() > STUCK_SECONDS


def line_state(home: Home) -> LineState | None:
    return next(iter(read_records(home.path.glob(FILE), LineState)[0]), None)


class Pulse:
    """A beat takes the home's lock and writes a file, so it stops if either cannot be done."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._news = ""
        self._since = datetime.now(UTC)
        self._due = float("inf")
        self._changed = threading.Event()
        self._stopping = False

    def say(self, news: str) -> None:
        if news != self._news:
            log.info("%s", news)
            self._since = datetime.now(UTC)
            self._news = news
            self._changed.set()

    def allow(self, seconds: float = float("inf")) -> None:
        """The site counts as stuck unless this is called again within that time."""
        self._due = time.monotonic() + seconds

    @contextmanager
    def beating(self) -> Iterator[None]:
        thread = threading.Thread(target=self._beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopping = True
            self._changed.set()
            thread.join(BEAT_SECONDS)

    def _beat(self) -> None:
        tidied = -TIDY_SECONDS
        complaint = ""
        while not self._stopping:
            self._changed.clear()
            try:
                with self._home.lock:
                    if time.monotonic() - tidied >= TIDY_SECONDS:
                        tidied = time.monotonic()
                        Approvals(self._home).end_expired()
                    overdue = time.monotonic() > self._due
                    state = LineState(
                        news=self._news, since=self._since, beat=datetime.now(UTC), overdue=overdue
                    )
                    write_atomically(self._home.path / FILE, state.model_dump_json(), private=True)
            except (OSError, FedsurvError) as error:
                if complaint != (complaint := str(error)):
                    log.warning("Cannot write to the home: %s", error)
            self._changed.wait(BEAT_SECONDS)
