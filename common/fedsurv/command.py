"""What the two commands share: arguments, signals and the exit status."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from fedsurv.errors import FedsurvError
from fedsurv.version import __version__

StudyArgument = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file (TOML).")]
TableArgument = Annotated[
    Path,
    typer.Argument(metavar="TABLE", help="One row per patient: CSV, Excel, Parquet, R, SPSS, Stata or SAS."),
]
MatrixOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Expression with a row per gene and a column per sample."),
]
MappingOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="This table's own column names, codes, units and date order (TOML)."),
]
ProxyOption = Annotated[
    str | None,
    typer.Option(metavar="URL", help="An HTTP CONNECT proxy. Default: https_proxy, unless no_proxy says so."),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a study key, such as method.name=fedavg."),
]


def new_command(summary: str) -> typer.Typer:
    # Typer's own tracebacks print local variables, which can be patients' values.
    app = typer.Typer(
        help=summary, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )

    @app.callback(invoke_without_command=True)
    def options(
        version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
    ) -> None:
        if version:
            print(f"fedsurv {__version__}")
            raise typer.Exit

    return app


def argument_text(argument: str) -> str:
    """For an argument that is compared with a file's text. An ASCII locale leaves its accents undecoded."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")


def run_command(app: typer.Typer) -> None:
    # Read when NumPy is first imported. Its idle threads would otherwise spin between small products.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "10")
    # On its way out Python would search all that the libraries have loaded for cycles, several times.
    atexit.register(gc.freeze)
    # A service or a cron job often has an ASCII locale, in which an accented name could not be printed.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")
    # A request to stop unwinds like Ctrl-C, so that child processes are ended too.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, _stop)
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S", handlers=[_Stderr()])
    for package in ("fedsurv", "fedsurv_client", "fedsurv_server"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        app()
    except (FedsurvError, OSError) as error:
        remedy = ". Check its owner and its permissions." * isinstance(error, PermissionError)
        print(f"Error: {error}{remedy}", file=sys.stderr)
        sys.exit(error.exit_status if isinstance(error, FedsurvError) else 1)


class _Stderr(logging.Handler):
    """Looks up stderr for each line, because a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


def _stop(_signal: int, _frame: object) -> None:
    sys.exit("Stopped.")
