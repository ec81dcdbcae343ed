"""A file's bytes, whether or not it is compressed."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from fedsurv.errors import InputError, some_of
from fedsurv.tables.grid import check_size

COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")
_CHUNK = 1 << 22


def unpack(path: Path) -> bytes:
    # Measured first, so that a small file that unpacks past the limit never fills the memory.
    size = 0
    with _opened(path) as file:
        while chunk := file.read(_CHUNK):
            size += len(chunk)
            check_size(path, bytes_=size)
    with _opened(path) as file:
        return file.read(size)


def unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED else path


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    from xopen import xopen

    if path.suffix.lower() != ".zip":
        with xopen(path, "rb", threads=0) as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        # macOS adds a folder of its own to each archive.
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX/" not in name]
        if len(names) != 1:
            raise InputError(f"{path} must hold one file, and holds {some_of(names) or 'none'}")
        check_size(path, bytes_=archive.getinfo(names[0]).file_size)
        with archive.open(names[0]) as file:
            yield file
