"""A finished run's output folder, as Python objects."""

import html
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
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
from fedsurv.schema import read_text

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


@dataclass(frozen=True, repr=False)
class StudyResults:
    """Of a study, of one analysis in its plan, or of a comparison of models."""

    _folder: Path
    summary: dict[str, Any]  # results.json
    _whole: "StudyResults | None" = None  # of which this is one analysis
    _draw: Callable[[], object] = field(default=lambda: None)  # adds the report, if that was put off

    @staticmethod
    def load(folder: Path, draw: Callable[[], object] = lambda: None) -> "StudyResults":
        return StudyResults(folder, _read_summary(folder), None, draw)

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """By the name of their files, without the ending."""
        return {
            path.stem: read_csv(path, None if path.stem == "cohort" else TEXT_COLUMNS)
            for path in sorted(self._folder.glob("*.csv"))
        }

    @cached_property
    def analyses(self) -> dict[str, "StudyResults"]:
        folders = {name: self._folder / ANALYSES_FOLDER / name for name in self.summary.get("analyses", ())}
        return {name: StudyResults(folder, _read_summary(folder), self) for name, folder in folders.items()}

    @cached_property
    def model(self) -> Model:
        if self.analyses:
            raise InputError(
                f"a plan has a model for each analysis, such as analyses[{next(iter(self.analyses))!r}].model"
            )
        if "verdict" in self.summary:
            raise InputError("a comparison keeps no model; simulate the one that you choose")
        return Model.load(self._folder / "model")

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
        return list(self.summary.get("notices", ()))

    @property
    def report(self) -> str:
        """The page's HTML. The analyses of a plan share one."""
        if self._whole:
            return self._whole.report
        self._draw()
        return read_text(self._folder / REPORT_FILE)

    def save(self, out: str | PathLike[str]) -> None:
        """Copy the whole output into a new or empty folder."""
        if self._whole:
            return self._whole.save(out)
        check_new_folder(Path(out))
        self._draw()
        # The summary comes last, since it marks a folder as complete.
        last = self._folder / RESULTS_FILE
        shutil.copytree(
            self._folder,
            out,
            ignore=lambda within, _: [last.name] * (Path(within) == last.parent),
            dirs_exist_ok=True,
        )
        return write_atomically(Path(out) / RESULTS_FILE, last.read_bytes())

    def __repr__(self) -> str:
        parts = {"tables": list(self.tables), "analyses": list(self.analyses)}
        listed = "".join(f"; {kind}: {', '.join(own)}" for kind, own in parts.items() if own)
        return f"<Results of {self.summary['study']['name']!r}{listed}>"

    def _repr_html_(self) -> str:
        """For Jupyter. The frame keeps the report's styles and the notebook's apart."""
        if self._whole:
            shown = (name for name in ("effects", "coefficients") if name in self.tables)
            return "".join(
                self.tables[name].to_html(index=False, na_rep="") for name in shown
            ) or html.escape(repr(self))
        style = "width: 100%; height: 80vh; border: 0; background: white"
        return f'<iframe sandbox title="Report" style="{style}" srcdoc="{html.escape(self.report)}"></iframe>'


def _read_summary(folder: Path) -> dict[str, Any]:
    path = folder / RESULTS_FILE
    if not path.is_file():
        raise InputError(f"{folder} has no {RESULTS_FILE}, so it is not the output of a finished run")
    try:
        summary: dict[str, Any] = json.loads(read_text(path))
        is_newer = summary["format"] > NEWEST_FORMAT
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or was not written by fedsurv") from error
    if is_newer:
        raise InputError(f"{path} is from a later release of fedsurv; upgrade to open it")
    return summary
