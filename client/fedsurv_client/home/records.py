"""Reading a home's files. One that is damaged is named with a remedy, and never taken for an empty one."""

from collections.abc import Iterable
from pathlib import Path

from fedsurv.errors import FedsurvError, InputError
from fedsurv.schema import Stored, reread

RESTORE = "Restore it from a backup."


class Damaged(FedsurvError):
    def __init__(self, cause: object, remedy: str = RESTORE) -> None:
        super().__init__(f"A file is damaged or missing: {cause}. {remedy}")


class Unreadable(Damaged):
    """The file is there, and may be whole, so nothing may be deleted on its account."""

    def __init__(self, cause: object) -> None:
        FedsurvError.__init__(self, f"A file cannot be read: {cause}. Check its owner and its permissions.")


def records_in(folder: Path, pattern: str = "*.json") -> list[Path]:
    """``Path.glob`` would take a folder that it may not list for an empty one."""
    try:
        return sorted(path for path in folder.iterdir() if path.match(pattern))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise Unreadable(f"{folder}: {error.strerror}") from error


def read_record(path: Path, schema: type[Stored], remedy: str = RESTORE) -> Stored:
    try:
        return reread(path, schema)
    except InputError as error:
        cause = error.__cause__
        if isinstance(cause, OSError) and not isinstance(cause, FileNotFoundError):
            raise Unreadable(error) from error
        raise Damaged(error, remedy) from error


def read_records(
    paths: Iterable[Path], schema: type[Stored], remedy: str = RESTORE
) -> tuple[list[Stored], dict[Path, Damaged]]:
    """Those that are whole, and those that are not, so that these block nothing else."""
    whole = []
    damaged = {}
    for path in sorted(paths):
        try:
            whole.append(read_record(path, schema, remedy))
        except Damaged as error:
            damaged[path] = error
    return whole, damaged
