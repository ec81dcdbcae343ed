"""Writing files, whole or not at all."""

import hashlib
import os
import pwd
import secrets
from contextlib import suppress
from pathlib import Path

from fedsurv.errors import InputError


def write_atomically(
    path: Path, content: bytes | str, *, private: bool = False, may_lag: bool = False
) -> None:
    """When this returns, the file survives a power cut. One that ``may_lag`` can then be as it was before."""
    folder = path.parent
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        _sync(folder.parent)
    partial = folder / f".{file_stem(path.name)}-{secrets.token_hex(8)}.partial"
    try:
        with open(
            partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if private else 0o666)
        ) as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        if not may_lag:
            _sync(folder)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path, pattern: str = "**/.*") -> None:
    """Those that a killed writer left. No other process may be writing there."""
    for partial in folder.glob(f"{pattern}.partial"):
        partial.unlink(missing_ok=True)


def file_stem(name: str) -> str:
    """For a name that need not be a valid file name, such as a site's."""
    return hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:16]


def check_new_file(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists already; give a new file name")
    remove_partial_files(path.parent, f".{file_stem(path.name)}-*")


def check_new_folder(path: Path) -> None:
    if path.exists() and (not path.is_dir() or not all(map(_is_nothing, path.iterdir()))):
        raise InputError(f"{path} is already in use; give a new or empty folder")
    remove_partial_files(path, ".*")


def check_not_another_accounts(folder: Path) -> None:
    """Root could write there, but the folder's owner could not open what root had written."""
    if os.geteuid() == 0 and (owner := folder.stat().st_uid):
        name = f"#{owner}"
        with suppress(KeyError):
            name = pwd.getpwuid(owner).pw_name
        raise InputError(
            f"{folder} belongs to another account, which files of root's would lock out. Run this as that "
            f"account, as with `sudo -u '{name}'`"
        )


def _is_nothing(path: Path) -> bool:
    return path.name == "lost+found" or path.match(".*.partial")


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
