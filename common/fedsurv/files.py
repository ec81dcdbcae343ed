"""Writing files, whole or not at all."""

import os
import re
import secrets
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from fedsurv.errors import FedsurvError, InputError

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_START = ("=", "+", "-", "@", "\t", "\r")
_HARMLESS = re.compile(r"[-+/]+|[-+]?[\d.]+")  # grades such as "++", and signed numbers


def write_atomically(path: Path, content: bytes | str, *, private: bool = False) -> None:
    """When this returns, the file survives a power cut."""
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
        _sync(path.parent.parent)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(
            partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if private else 0o666)
        ) as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        _sync(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def check_new_file(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists already; give a new file name")


def check_new_folder(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(each.name != "lost+found" for each in path.iterdir())):
        raise InputError(f"{path} is already in use; give a new or empty folder")


@contextmanager
def only_process(lock: Path, busy: str) -> Iterator[None]:
    """The system frees the lock however this process ends."""
    try:
        held = FileLock(lock, timeout=1).acquire()  # outwaits a health check
    except Timeout:
        raise FedsurvError(busy) from None
    with held:
        yield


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


def spreadsheet_text(text: str) -> str:
    """Keep a spreadsheet from running ``text`` as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_START) and not _HARMLESS.fullmatch(text) else text


def write_csv(path: Path, frame: "pd.DataFrame") -> None:
    safe = frame.apply(_as_text) if len(frame) else frame
    write_atomically(path, safe.rename(columns=spreadsheet_text).to_csv(index=False))


def _as_text(cells: "pd.Series[Any]") -> "pd.Series[Any]":
    if cells.dtype.kind in "biuf":
        return cells
    return cells.map(lambda cell: spreadsheet_text(str(cell)), na_action="ignore")


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
