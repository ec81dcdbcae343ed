"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedsurv.command import argument_text

HomeArgument = Annotated[Path, Argument(metavar="HOME", help="The folder with this site's keys and records.")]
NamedStudyArgument = Annotated[
    str, Argument(metavar="STUDY", help="The study file, or the name of a study that this site knows.")
]
ByOption = Annotated[
    str | None, Option(metavar="NAME", parser=argument_text, help="Who decides. Default: the login name.")
]
ValidateOption = Annotated[
    Path | None, Option(metavar="MODEL", help="One scoring of this model, in place of training.")
]
