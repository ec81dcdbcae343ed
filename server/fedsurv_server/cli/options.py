"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ModelArgument = Annotated[Path, Argument(metavar="DIR/model", help="The model folder of a finished run.")]
OutOption = Annotated[Path, Option(metavar="DIR", help="A new or empty folder for the results.")]
SeedOption = Annotated[
    int, Option(min=0, max=2**32, metavar="S", help="Fixes splits and training, but never the privacy noise.")
]
ListenOption = Annotated[
    str | None, Option(metavar="HOST:PORT", help="Where to listen, if not on the federation's own port.")
]
FederationArgument = Annotated[Path, Argument(metavar="FED", help="The federation's folder.")]
