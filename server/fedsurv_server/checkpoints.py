"""What the sites have answered so far.

A resumed run starts its method from the beginning and is handed these answers until they run out. So no
method has state of its own to save, and the result equals that of an undisturbed run.
"""

import shutil
import time
from pathlib import Path
from typing import Literal

from fedsurv.arrays import Weights, pack, unpack
from fedsurv.files import file_stem, write_atomically
from fedsurv.schema import Schema, read_json


class Step(Schema):
    format: Literal[1] = 1
    request: str  # a hash of what was asked
    sizes: dict[str, int]  # the bytes that each site sent
    answers: dict[str, bytes]  # by site, or under "" their total

    @staticmethod
    def of(request: str, sizes: dict[str, int], answers: dict[str, Weights]) -> "Step":
        return Step(
            request=request, sizes=sizes, answers={name: pack(each) for name, each in answers.items()}
        )

    @property
    def arrays(self) -> dict[str, Weights]:
        return {name: unpack(self.answers[name]) for name in sorted(self.answers)}


class Checkpoints:
    """Without an output folder nothing is kept."""

    def __init__(self, out: Path | None) -> None:
        self._folder = out / "checkpoints" if out else None

    def load(self, number: int) -> Step | None:
        if self._folder and (path := self._path(number)).is_file():
            return read_json(path, Step)
        return None

    def save(self, number: int, step: Step) -> None:
        if self._folder:
            write_atomically(self._path(number), step.model_dump_json(), private=True)

    def wait_for(self, number: int, seconds: float) -> bytes | None:
        deadline = time.monotonic() + seconds
        while not self._path(number).is_file():
            if time.monotonic() > deadline:
                return None
            time.sleep(0.005)
        return self._path(number).read_bytes()

    def forget_last(self) -> None:
        for path in sorted(self._path(0).parent.glob("*.json"))[-1:]:
            path.unlink()

    def note_done(self, peer: str) -> None:
        write_atomically(self._done_path(peer), "")

    def is_done(self, peer: str) -> bool:
        return self._done_path(peer).exists()

    def _done_path(self, peer: str) -> Path:
        return self._path(0).with_name(f"{file_stem(peer)}.done")

    def _path(self, number: int) -> Path:
        assert self._folder
        return self._folder / f"{number:06}.json"

    def discard(self) -> None:
        """They hold exact counts, which a finished report suppresses where they are small."""
        if self._folder and self._folder.exists():
            shutil.rmtree(self._folder)
