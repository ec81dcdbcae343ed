"""The site's record of every approval, request, refusal and reply.

Each line holds the hash of the one before, so an edit breaks the chain. A second file notes where the log
ends, so cutting off its tail shows too.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO, Literal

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


class AuditLog:
    def __init__(self, folder: Path, lock: SharedLock) -> None:
        self.path, self._end_path, self._lock = folder / "audit.jsonl", folder / "audit-end.json", lock

    def start(self, **details: object) -> None:
        write_atomically(self.path, "", private=True)
        write_atomically(self._end_path, End().model_dump_json(), private=True)
        self.append("created", format=1, **details)

    def append(self, event: str, **details: object) -> None:
        """Returns once the entry is on disk."""
        with self._lock, self._open("r+b") as file:
            end = self.end()
            file.seek(end.size)
            # After a crash, whole lines past the noted end are kept. Half a line was never acted on.
            for line in file.readlines():
                end = end.after(line) if line.endswith(b"\n") else end
            now = datetime.now(UTC).isoformat(timespec="seconds")
            line = json.dumps({"time": now, "event": event, **details, "previous": end.hash}).encode() + b"\n"
            file.seek(end.size)
            file.write(line)
            file.truncate()
            file.flush()
            os.fsync(file.fileno())
            write_atomically(self._end_path, end.after(line).model_dump_json(), private=True)

    def end(self) -> End:
        """As noted, without reading the log."""
        end = read_record(self._end_path, End)
        with self._open("rb") as file:
            if file.seek(0, os.SEEK_END) < end.size:
                raise LogDamaged(f"{self.path} has been cut short")
        return end

    def passes_through(self, size: int, last_hash: str) -> bool:
        """Whether the log once ended there. That line's hash covers all before it."""
        return hashlib.sha256(self._line_before(size)).hexdigest() == last_hash

    def last_event(self) -> str:
        try:
            return str(json.loads(self._line_before(self.end().size))["event"])
        except (ValueError, KeyError, TypeError):
            raise LogDamaged(f"{self.path} was changed at its end") from None

    def _line_before(self, size: int) -> bytes:
        with self._open("rb") as file:
            start = file.seek(max(size - LONGEST_ENTRY, 0))
            return b"".join(file.read(size - start).splitlines(keepends=True)[-1:])

    def follow(self) -> Iterator[Entry]:
        """Every entry, and then each new one, for ever."""
        end = End()
        while True:
            for entry, reached in self._walk(end):
                end = reached
                yield entry
            time.sleep(FOLLOW_SECONDS)

    def entries(self) -> Iterator[Entry]:
        """Raises ``LogDamaged`` where the chain breaks."""
        return (entry for entry, _ in self._walk(End()))

    def verify(self) -> End:
        end = End()
        for _, reached in self._walk(End()):
            end = reached
        return end

    def _open(self, mode: Literal["rb", "r+b"]) -> BinaryIO:
        try:
            return self.path.open(mode)
        except FileNotFoundError:
            raise LogDamaged(f"{self.path} is missing") from None

    def _walk(self, end: End) -> Iterator[tuple[Entry, End]]:
        noted = read_record(self._end_path, End)
        with self._open("rb") as file:
            file.seek(end.size)
            for number, line in enumerate(file, start=end.entries + 1):
                if not line.endswith(b"\n") and end.entries >= noted.entries:
                    break
                try:
                    entry = json.loads(line)
                    intact = entry["previous"] == end.hash
                except (ValueError, KeyError, TypeError):
                    intact = False
                end = end.after(line)
                if not intact or (end.entries == noted.entries and end != noted):
                    raise LogDamaged(f"{self.path} was changed at or just before line {number}")
                yield entry, end
        if end.entries < noted.entries:
            raise LogDamaged(f"{self.path} ends after {end.entries} of its {noted.entries} entries")
