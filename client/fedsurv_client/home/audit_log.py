"""The site's record of every approval, request, refusal and reply.

Each line holds the hash of the one before, so an edit breaks the chain. A second file notes where the log
ends, so cutting off its tail shows too.
"""

import hashlib
import json
import os
import time
from collections import deque
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

from fedsurv.errors import FedsurvError
from fedsurv.files import write_atomically
from fedsurv.locks import SharedLock
from fedsurv.schema import Schema
from fedsurv_client.home.records import read_record

Entry = dict[str, Any]


FOLLOW_SECONDS = 0.5
LONGEST_ENTRY = 2**16


class LogDamaged(FedsurvError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what}. Keep a copy as evidence, and restore the home from a backup.")


class End(Schema):
    format: Literal[1] = 1
    entries: int = 0
    size: int = 0
    hash: str = ""

    def after(self, line: bytes) -> "End":
        return End(
            entries=self.entries + 1, size=self.size + len(line), hash=hashlib.sha256(line).hexdigest()
        )


class _Line(NamedTuple):
    """With where the log ends after it."""

    text: bytes
    entries: int
    size: int
    hash: str

    @property
    def end(self) -> End:
        return End(entries=self.entries, size=self.size, hash=self.hash)


START = End()


class AuditLog:
    def __init__(self, folder: Path, lock: SharedLock) -> None:
        self.path, self._end_path, self._lock = folder / "audit.jsonl", folder / "audit-end.json", lock

    def start(self, **details: object) -> None:
        write_atomically(self.path, "", private=True)
        write_atomically(self._end_path, START.model_dump_json(), private=True)
        self.append("created", format=1, **details)

    def append(self, event: str, **details: object) -> None:
        """Returns once the entry, and every one before it, is on disk."""
        with self._lock, self._open("r+b") as file:
            end = self._write(file, event, details)
            os.fsync(file.fileno())
            write_atomically(self._end_path, end.model_dump_json(), private=True, may_lag=True)

    def announce(self, event: str, **details: object) -> None:
        """For an entry that an ``append`` follows before anything leaves. Only a power cut can lose it."""
        with self._lock, self._open("r+b") as file:
            self._write(file, event, details)

    def end(self) -> End:
        """As noted, without reading the log."""
        with self._open("rb") as file:
            return self._noted(file)

    def _noted(self, file: BinaryIO) -> End:
        end = read_record(self._end_path, End)
        if file.seek(0, os.SEEK_END) < end.size:
            raise LogDamaged(f"{self.path} has been cut short")
        return end

    def _write(self, file: BinaryIO, event: str, details: dict[str, object]) -> End:
        end = self._noted(file)
        file.seek(end.size)
        # Whole lines past the noted end are kept. Half a line, after a crash, was never acted on.
        for line in file.readlines():
            if line.endswith(b"\n"):
                end = end.after(line)
            else:
                file.truncate(end.size)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        line = json.dumps({"time": now, "event": event, **details, "previous": end.hash}).encode() + b"\n"
        file.seek(end.size)
        file.write(line)
        file.flush()
        return end.after(line)

    def passes_through(self, size: int, last_hash: str) -> bool:
        """Whether the log once ended there. That line's hash covers all before it."""
        with self._open("rb") as file:
            start = file.seek(max(size - LONGEST_ENTRY, 0))
            line = b"".join(file.read(size - start).splitlines(keepends=True)[-1:])
        return hashlib.sha256(line).hexdigest() == last_hash

    def follow(self) -> Iterator[Entry]:
        """Every entry, and then each new one, for ever."""
        end = START
        while True:
            for line in self._walk(end):
                end = line.end
                yield self._parsed(line)
            time.sleep(FOLLOW_SECONDS)

    def entries(self) -> Iterator[Entry]:
        """Raises ``LogDamaged`` where the chain breaks."""
        return map(self._parsed, self._walk(START))

    def end_of_last(self, after: End, *, but: Collection[str]) -> tuple[End | None, End]:
        """Where its last entry ``after`` that end stops, leaving out those events; and how far it was read.

        The lock only tells how much is on disk, since reading a long log would hold up a run.
        """
        with self._lock, self._open("rb") as file:
            size = file.seek(0, os.SEEK_END)
        last = reached = None
        for reached in takewhile(lambda line: line.size <= size, self._walk(after)):
            if self._parsed(reached).get("event") not in but:
                last = reached
        return last.end if last else None, reached.end if reached else after

    def charges(self) -> set[str]:
        """The ids that it mentions. Few lines have one, and parsing the others would take long."""
        mentions = (self._parsed(line) for line in self._walk(START) if b'"charge": "' in line.text)
        return {entry["charge"] for entry in mentions if entry.get("charge")}

    def verify(self) -> End:
        last = deque(self._walk(START), maxlen=1)
        return last[0].end if last else START

    def _open(self, mode: Literal["rb", "r+b"]) -> BinaryIO:
        try:
            return self.path.open(mode)
        except FileNotFoundError:
            raise LogDamaged(f"{self.path} is missing") from None

    def _walk(self, after: End) -> Iterator[_Line]:
        noted = read_record(self._end_path, End)
        line = _Line(b"", after.entries, after.size, after.hash)
        with self._open("rb") as file:
            file.seek(after.size)
            for text in file:
                if line.entries >= noted.entries and not text.endswith(b"\n"):
                    break
                follows = text.endswith(f'"previous": "{line.hash}"}}\n'.encode())
                line = _Line(text, line.entries + 1, line.size + len(text), hashlib.sha256(text).hexdigest())
                if not follows or (line.entries == noted.entries and line.end != noted):
                    raise self._changed(line)
                yield line
        if line.entries < noted.entries:
            raise LogDamaged(f"{self.path} ends after {line.entries} of its {noted.entries} entries")

    def _parsed(self, line: _Line) -> Entry:
        try:
            entry: Entry = json.loads(line.text)
        except ValueError:
            raise self._changed(line) from None
        return entry

    def _changed(self, line: _Line) -> LogDamaged:
        return LogDamaged(f"{self.path} was changed at or just before line {line.entries}")
