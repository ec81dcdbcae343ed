"""Keeping processes and threads out of each other's way."""

import errno
import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fedsurv.errors import FedsurvError

POLL_SECONDS = 0.05


def _lock(path: Path, patience: float | None) -> int | None:
    """A descriptor that holds the lock until it is closed, however its process ends. None if time ran out."""
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + (patience or 0)
    with ExitStack() as undo:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
        undo.callback(os.close, descriptor)
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if patience is None else fcntl.LOCK_NB))
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    return None
                time.sleep(POLL_SECONDS)
            except OSError as error:
                if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    raise
                raise FedsurvError(
                    f"{path.parent} is on a file system without locks; move it to a local disk"
                ) from error
            else:
                undo.pop_all()
                return descriptor


def _unlock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may hold a copy of the descriptor
    os.close(descriptor)


@contextmanager
def only_process(path: Path, busy: str, patience: float = 1) -> Iterator[None]:
    """By default it waits just long enough to outlast a health check."""
    if (descriptor := _lock(path, patience)) is None:
        raise FedsurvError(busy)
    try:
        yield
    finally:
        _unlock(descriptor)


def is_held(path: Path, patience: float = 0) -> bool:
    if (descriptor := _lock(path, patience)) is not None:
        _unlock(descriptor)
    return descriptor is None


class SharedLock:
    """Against other threads and other processes. The thread that holds it may enter it again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._threads = threading.RLock()
        self._entered: list[int | None] = []  # the outermost has the descriptor

    def __enter__(self) -> None:
        self._threads.acquire()
        try:
            self._entered.append(None if self._entered else _lock(self._path, None))
        except BaseException:
            self._threads.release()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            if (descriptor := self._entered.pop()) is not None:
                _unlock(descriptor)
        finally:
            self._threads.release()
