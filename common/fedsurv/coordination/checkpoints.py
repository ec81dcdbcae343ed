"""The totals of a run so far, each stored before the next is asked for.

A resumed run starts its analysis from the beginning and is handed these totals until they run out. So no
analysis has state of its own to save, and the result equals that of an undisturbed run.
"""

import shutil
from pathlib import Path
from typing import Literal

from fedsurv.files import write_atomically
from fedsurv.protocol.messages import Total
from fedsurv.schema import Schema, read_json

FOLDER = "checkpoints"


class _Checkpoint(Schema):
    format: Literal[2]
    total: Total


class Checkpoints:
    """Without a folder nothing is kept."""

    def __init__(self, parent: Path | None) -> None:
        self._folder = parent / FOLDER if parent else None

    @property
    def folder(self) -> Path:
        assert self._folder
        return self._folder

    def has(self, step: int) -> bool:
        return bool(self._folder) and self._path(step).is_file()

    def load(self, step: int) -> Total | None:
        return read_json(self._path(step), _Checkpoint).total if self.has(step) else None

    def save(self, step: int, total: Total) -> None:
        if self._folder:
            write_atomically(
                self._path(step), _Checkpoint(format=2, total=total).model_dump_json(), private=True
            )

    def forget_last(self) -> None:
        for path in sorted(self.folder.glob("*.json"))[-1:]:
            path.unlink()

    def discard(self) -> None:
        """They hold exact counts, small ones included."""
        if self._folder and self._folder.exists():
            shutil.rmtree(self._folder)

    def _path(self, step: int) -> Path:
        return self.folder / f"{step:06}.json"
