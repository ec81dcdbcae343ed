"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument

HomeArgument = Annotated[Path, Argument(metavar="HOME", help="The folder with this site's keys and records.")]
