"""``fedsurv predict``: a stored model applied to a table."""

from pathlib import Path

import numpy as np
import pandas as pd

from fedsurv.arrays import Floats
from fedsurv.errors import InputError
from fedsurv.files import check_new_file
from fedsurv.models.model import Model
from fedsurv.study import Categorical
from fedsurv.tables.cells import Cells
from fedsurv.tables.expression import Source
from fedsurv.tables.table import Table
from fedsurv.tables.writing import check_ending, write_table

WHAT_IF_CAUTION = (
    "The what-if columns show an association: the prediction for a like patient who has the other value. "
    "They are not the effect of changing it."
)
BATCH_CAUTION = (
    "Genes were standardised within this table, to remove its batch effect. That needs samples "
    "from one platform, and a mix of patients like those that the model was trained on."
)


def predict_file(
    folder: Path,
    source: Source,
    times: str | None,
    what_if: list[str],
    out: Path,
    id_column: str | None = None,
    given: float | None = None,
    intervals: bool = False,
) -> list[str]:
    """Survival is of those who are event-free at the time ``given``. Gives notes for the user."""
    check_new_file(out)
    check_ending(out)
    model = Model.load(folder)
    try:
        at = [model.study.outcome.horizon] if times is None else [float(time) for time in times.split(",")]
    except ValueError:
        raise InputError(f"--times {times}: expected numbers separated by commas, such as 365,1826") from None
    if given is not None and times is None and given > at[0]:
        raise InputError(f"--from {given:g} is after the horizon, {at[0]:g}; give later --times")
    changes = [_changes(model, each) for each in what_if]
    table = source.read(model.study, [*model.inputs, *([id_column] if id_column else [])])
    values = _for_every_row(model.values_of(table), table)
    since = "" if given is None else f"_from_{given:.12g}"

    def columns(rows: Floats, suffix: str) -> dict[str, Floats]:
        predicted = model.predict_values(rows, at, given)
        chances = {"survival": {"": predicted.survival}}
        if predicted.incidence is not None:
            chances["incidence"] = {"": predicted.incidence}
        if intervals:
            bounds = model.intervals(rows, at, given)
            for name, own in chances.items():
                own |= dict(zip(("_lower", "_upper"), bounds[name], strict=True))
        return {f"risk{suffix}": predicted.risk} | {
            f"{name}_{time:.12g}{since}{suffix}{bound}": chance[:, place]
            for name, own in chances.items()
            for place, time in enumerate(at)
            for bound, chance in own.items()
        }

    predictions = columns(values, "")
    incomplete = np.sum(np.isnan(predictions["risk"]) & ~model.has_rare_level(values))
    for position, settings in changes:
        changed = values.copy()
        for label, value in settings.items():
            changed[:, position] = value
            predictions |= columns(changed, f"_if_{label}")
    frame = pd.DataFrame(predictions)
    if id_column in predictions:
        raise InputError(f"--id: {id_column!r} is also the name of a prediction; rename that column")
    if id_column:
        frame.insert(0, id_column, _ids(table, id_column))
    write_table(out, frame)
    notes = [f"Rows left empty for a missing covariate: {incomplete:,}."] if incomplete else []
    notes += _rare_level_notes(model, values, changes)
    notes += [BATCH_CAUTION] if model.genes else []
    return notes + ([WHAT_IF_CAUTION] if what_if else [])


def _rare_level_notes(model: Model, values: Floats, changes: list[tuple[int, dict[str, float]]]) -> list[str]:
    notes = []
    for position, codes in model.design.left_out.items():
        column, covariate = list(model.study.covariates.items())[position]
        assert isinstance(covariate, Categorical)
        tried = {value for changed, settings in changes if changed == position for value in settings.values()}
        for code in codes:
            why = f"too few training patients had {column}={covariate.levels[code]} for an estimate"
            if rows := np.sum(values[:, position] == code):
                notes.append(f"Rows left empty, since {why}: {rows:,}.")
            if code in tried:
                notes.append(f"What-if columns are left empty, since {why}.")
    return notes


def _for_every_row(values: Floats, table: Table) -> Floats:
    """Its position ties a prediction to its patient, so a wholly empty row keeps its place."""
    assert table.filled is not None
    everyone = np.full((len(table.filled), values.shape[1]), np.nan)
    everyone[table.filled] = values
    return everyone


def _ids(table: Table, column: str) -> "pd.Series[str]":
    """As text, which keeps leading zeros and every digit."""
    assert table.filled is not None
    ids = pd.Series("", range(len(table.filled)), dtype=object)
    ids[table.filled] = Cells(table).text(column).to_numpy(dtype=object)
    return ids


def _changes(model: Model, what_if: str) -> tuple[int, dict[str, float]]:
    """``COLUMN`` for each of its levels, or ``COLUMN=VALUE,VALUE``."""
    covariates = model.study.covariates
    column, _, listed = (what_if, "", "") if what_if in covariates else what_if.partition("=")
    if column not in model.inputs:
        raise InputError(f"--what-if: {column!r} is not among the model's covariates")
    covariate = covariates[column]
    cells = [cell.strip() for cell in listed.split(",")]
    if not listed and isinstance(covariate, Categorical):
        cells = [str(level) for level in covariate.levels]
    reader = Cells(Table("--what-if", pd.DataFrame({column: cells}, index=range(1, len(cells) + 1))))
    values = reader.covariates({column: covariate})[:, 0]
    reader.raise_problems()
    if np.isnan(values).any():
        raise InputError(f"--what-if needs values for {column!r}, such as {column}=50,70")
    return list(covariates).index(column), {
        f"{column}={cell}": value for cell, value in zip(cells, values, strict=True)
    }
