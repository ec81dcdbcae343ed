"""What a peer's threads tell each other."""

import threading
from pathlib import Path

from fedsurv.files import file_stem, write_atomically
from fedsurv.protocol.peers import POLL_SECONDS
from fedsurv.protocol.refusals import Refusal


class Board:
    def __init__(self, folder: Path, peers: list[str]) -> None:
        # A peer that is done may be gone after a restart, so that is kept on disk.
        self._marks = {peer: folder / f"{file_stem(peer)}.done" for peer in peers}
        self.done = {peer for peer, mark in self._marks.items() if mark.exists()}
        self.refusal: Refusal | None = None  # one that ended the run at this site
        self.mismatch: str | None = None  # why another peer's release cannot take part
        self.latest: dict[int, bytes] = {}  # this site's last free round, by step
        self._news = threading.Event()

    def note_done(self, peer: str) -> None:
        if peer not in self.done:  # by the time that it says so again, the folder may be going
            write_atomically(self._marks[peer], "")
            self.done.add(peer)
        self.announce()

    def announce(self) -> None:
        self._news.set()

    def wait_for_news(self) -> None:
        self._news.wait(POLL_SECONDS)
        self._news.clear()
