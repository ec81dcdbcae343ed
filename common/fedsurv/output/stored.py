"""A finished run's output folder, as Python objects."""

import html
import json
import tempfile
from collections.abc import Callable
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from fedsurv.csv_files import read_csv
from fedsurv.errors import InputError
from fedsurv.files import check_new_folder, write_atomically
from fedsurv.models.model import Model
from fedsurv.report import REPORT_FILE
from fedsurv.results.summary import ANALYSES_FOLDER, RESULTS_FILE

# These hold names, which may look like numbers.
TEXT_COLUMNS = (
    "analysis",
    "arm",
    "control",
    "covariate",
    "gene",
    "label",
    "level",
    "of",
    "site",
    "term",
    "treated",
)
NEWEST_FORMAT = 1


Files = dict[str, bytes]  # by their paths within the folder


def files_in(folder: Path, pattern: str = "*") -> Files:
    paths = (path for path in sorted(folder.rglob(pattern)) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if path.name[0] != "."}


class StudyResults:
    """Of a study, of one analysis in its plan, or of a comparison of models.

    It holds a copy of the files, so it stays the same whatever becomes of their folder.
    """

    def __init__(
        self, files: Files, draw: Callable[[], Files] | None = None, whole: "StudyResults | None" = None
    ) -> None:
        self.summary: dict[str, Any] = json.loads(files[RESULTS_FILE])
        self._files = files
        self._draw = draw  # gives the report's files, if those were put off
        self._whole = whole  # of which this is one analysis

    @staticmethod
    def load(folder: Path, pattern: str = "*") -> "StudyResults":
        path = folder / RESULTS_FILE
        if not path.is_file():
            raise InputError(f"{folder} is not the output folder of a finished run, which has {RESULTS_FILE}")
        try:
            is_newer = json.loads(path.read_bytes())["format"] > NEWEST_FORMAT
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged, or was not written by fedsurv") from error
        if is_newer:
            raise InputError(f"{path} is from a later release of fedsurv; upgrade to open it")
        return StudyResults(files_in(folder, pattern))

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """By the name of their files, without the ending."""
        return {
            name.removesuffix(".csv"): read_csv(content, None if name == "cohort.csv" else TEXT_COLUMNS)
            for name, content in self._files.items()
            if name.endswith(".csv") and "/" not in name
        }

    @cached_property
    def analyses(self) -> dict[str, "StudyResults"]:
        return {
            name: StudyResults(self._within(f"{ANALYSES_FOLDER}/{name}/"), whole=self)
            for name in self.summary.get("analyses", ())
        }

    @cached_property
    def model(self) -> Model:
        if self.analyses:
            first = next(iter(self.analyses))
            raise InputError(f"a plan has a model for each analysis, such as analyses[{first!r}].model")
        if "verdict" in self.summary:
            raise InputError("a comparison keeps no model; simulate the one that you choose")
        with tempfile.TemporaryDirectory() as folder:
            _write(Path(folder), self._within("model/"))
            return Model.load(Path(folder))

    @property
    def metrics(self) -> pd.DataFrame:
        """The ``mean`` and ``se`` by arm and metric. The arms of a comparison are its models."""
        rows = [
            {"arm": arm, "metric": metric, **estimate}
            for arm, own in self.summary["metrics"].items()
            for metric, estimate in own.items()
        ]
        table = pd.DataFrame(rows, columns=["arm", "metric", "mean", "se"])
        return table.set_index(["arm", "metric"]).astype(float)

    @property
    def notices(self) -> list[str]:
        """A plan's include those of its analyses."""
        within = (f"In {name!r}: {each}" for name, own in self.analyses.items() for each in own.notices)
        return [*self.summary.get("notices", ()), *within]

    @property
    def report(self) -> str:
        """The page's HTML. The analyses of a plan share one."""
        files = (self._whole or self)._with_report()
        if REPORT_FILE not in files:
            raise InputError(
                f"these results have no {REPORT_FILE}; that of an analysis is in its plan's folder"
            )
        return files[REPORT_FILE].decode()

    def save(self, out: str | PathLike[str]) -> None:
        """Write the whole output into a new or empty folder."""
        check_new_folder(Path(out))
        _write(Path(out), (self._whole or self)._with_report())

    def _with_report(self) -> Files:
        if self._draw:
            self._files, self._draw = self._files | self._draw(), None
        return self._files

    def _within(self, folder: str) -> Files:
        return {
            name.removeprefix(folder): own for name, own in self._files.items() if name.startswith(folder)
        }

    def __reduce__(self) -> tuple[object, ...]:
        return StudyResults, (self._with_report(), None, self._whole)

    def __repr__(self) -> str:
        parts = {"tables": list(self.tables), "analyses": list(self.analyses)}
        listed = "".join(f"; {kind}: {', '.join(own)}" for kind, own in parts.items() if own)
        siblings = self._whole.analyses.items() if self._whole else ()
        part = "".join(f"the analysis {name!r} of " for name, own in siblings if own is self)
        return f"<Results of {part}{self.summary['study']['name']!r}{listed}>"

    def _repr_html_(self) -> str:
        """For Jupyter. The frame keeps the report's styles and the notebook's apart."""
        if self._whole or REPORT_FILE not in self._with_report():
            shown = [self.tables[name] for name in ("effects", "coefficients") if name in self.tables]
            notes = "".join(f"<p>{html.escape(each)}</p>" for each in [repr(self), *self.notices])
            return notes + "".join(table.to_html(index=False, na_rep="") for table in shown)
        style = "width: 100%; height: 80vh; border: 0; background: white"
        return f'<iframe sandbox title="Report" style="{style}" srcdoc="{html.escape(self.report)}"></iframe>'


def _write(folder: Path, files: Files) -> None:
    """The summary comes last, since it marks a folder as complete."""
    for name in sorted(files, key=lambda name: name == RESULTS_FILE):
        write_atomically(folder / name, files[name])
