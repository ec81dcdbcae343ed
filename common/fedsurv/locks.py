"""Keeping processes and threads out of each other's way."""

import errno
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from fedsurv.errors import FedsurvError


def file_lock(path: Path) -> BaseFileLock:
    """The system frees it however its process ends. A marker file would stay, so none may stand in."""
    return FileLock(path, fallback_to_soft=False)


def _acquired(lock: BaseFileLock, seconds: float) -> bool:
    try:
        lock.acquire(timeout=seconds)
    except Timeout:
        return False
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        folder = Path(lock.lock_file).parent
        raise FedsurvError(f"{folder} is on a file system without locks; move it to a local disk") from error
    return True


@contextmanager
def only_process(path: Path, busy: str, patience: float = 1) -> Iterator[None]:
    """By default it waits just long enough to outlast a health check."""
    lock = file_lock(path)
    if not _acquired(lock, patience):
        raise FedsurvError(busy)
    try:
        yield
    finally:
        lock.release()


def is_held(path: Path, patience: float = 0) -> bool:
    lock = file_lock(path)
    if free := _acquired(lock, patience):
        lock.release()
    return not free


class SharedLock:
    """Against other threads and other processes. Threads wake at once, where a file lock alone would poll."""

    def __init__(self, path: Path) -> None:
        self._threads = threading.RLock()
        self._processes = file_lock(path)

    def __enter__(self) -> None:
        with ExitStack() as undo:
            undo.enter_context(self._threads)
            _acquired(self._processes, -1)
            undo.pop_all()

    def __exit__(self, *_: object) -> None:
        self._processes.release()
        self._threads.release()
