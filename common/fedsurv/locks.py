"""Keeping processes and threads out of each other's way."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedsurv.errors import FedsurvError


@contextmanager
def only_process(lock: Path, busy: str) -> Iterator[None]:
    """The system frees the lock however this process ends."""
    try:
        held = FileLock(lock, timeout=1).acquire()  # outwaits a health check
    except Timeout:
        raise FedsurvError(busy) from None
    with held:
        yield


def is_held(lock: Path) -> bool:
    try:
        with FileLock(lock, blocking=False):
            return False
    except Timeout:
        return True


class SharedLock:
    """Against other threads and other processes. Threads wake at once, where a file lock alone would poll."""

    def __init__(self, path: Path) -> None:
        self._threads, self._processes = threading.RLock(), FileLock(path)

    def __enter__(self) -> None:
        with ExitStack() as undo:
            undo.enter_context(self._threads)
            self._processes.acquire()
            undo.pop_all()

    def __exit__(self, *_: object) -> None:
        self._processes.release()
        self._threads.release()
