"""Errors that a command shows as one message, without a traceback."""

from collections.abc import Sequence


class FedsurvError(Exception):
    """The job failed for a known reason."""

    exit_status = 1


class InputError(FedsurvError, ValueError):
    """A file or an option is wrong, and the message says how."""

    exit_status = 2


class DeadEnd(FedsurvError):
    """A run that resuming cannot help."""


class Stopped(DeadEnd, InputError):
    """The totals do not allow the study."""


def some_of(names: Sequence[str], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
