"""Errors that a command shows as one message, without a traceback."""


class FedsurvError(Exception):
    """The job failed for a known reason."""

    exit_status = 1


class InputError(FedsurvError, ValueError):
    """A file or an option is wrong, and the message says how."""

    exit_status = 2
