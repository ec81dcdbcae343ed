"""Writing files, whole or not at all."""

import hashlib
import os
import secrets
from pathlib import Path

from fedsurv.errors import InputError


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


def file_stem(name: str) -> str:
    """For a name that need not be a valid file name, such as a site's."""
    return hashlib.sha256(name.encode()).hexdigest()[:16]


def check_new_file(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists already; give a new file name")


def check_new_folder(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(each.name != "lost+found" for each in path.iterdir())):
        raise InputError(f"{path} is already in use; give a new or empty folder")


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
