"""Folding a patient's rows into one, for exports that have a row per visit or form."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.errors import InputError
from fedsurv.study import Level, Study
from fedsurv.tables.cells import Cells
from fedsurv.tables.mapping import declared_codes
from fedsurv.tables.names import is_listed, plain
from fedsurv.tables.numbers import MISSING, MISSING_NUMBER
from fedsurv.tables.table import Table, listed_missing


def fold(study: Study, table: Table, identifier: str) -> Table:
    """Every row of a patient gets each value that one of them has, so that any one stands for all."""
    cells = Cells(table)
    cells.raise_problems()
    ids = cells.text(identifier).str.lower()
    cells.flag(identifier, ids.isin(MISSING).to_numpy(dtype=bool), "names no patient to fold this row into")
    cells.raise_problems()
    patient = pd.factorize(ids)[0]
    rows = table.frame.index.to_numpy()
    levels = declared_codes(study)
    problems = []
    sources = {}
    for column in map(str, table.frame.columns.drop(identifier)):
        text = cells.text(column)
        value = _values(table, column, text, levels.get(column))
        filled = value >= 0
        if column in table.choices:  # a date of death on one row comes before a last contact on another
            choice = np.where(filled, table.choices[column], np.inf)
            filled &= choice == pd.Series(choice).groupby(patient).transform("min").to_numpy()
        source = sources[column] = _first_of_patient(patient, filled)
        differing = np.flatnonzero(filled & (value != value[source]))
        for at in differing[:1]:
            others = len(np.unique(patient[differing])) - 1
            problems.append(
                f"{table.source}, row {rows[at]}, column {cells.name(column)}: {text.iloc[at][:60]!r} "
                f"disagrees with {text.iloc[source[at]][:60]!r} on row {rows[source[at]]} of that patient"
                + (f" (and {others:,} more patients)" if others else "")
            )
    if problems:
        raise InputError(
            "\n".join([*problems, "Rows can be folded only where they agree. Export one value of each"])
        )
    return replace(
        table,
        frame=table.frame.assign(
            **{column: table.frame[column].array.take(at) for column, at in sources.items()}
        ),
        genes=None if table.genes is None else _fold_genes(study, table, table.genes, patient),
        typed={column: typed[sources.get(column, slice(None))] for column, typed in table.typed.items()},
        folded_from={column: rows[at] for column, at in sources.items()},
    )


def _values(table: Table, column: str, text: "pd.Series[str]", levels: tuple[Level, ...] | None) -> Ints:
    """A number for each distinct value, and -1 where there is none."""
    own = table.mapping.of(column)
    missing = MISSING if levels else MISSING_NUMBER
    meant = [*(levels or ()), *own.codes]
    rows, spellings = pd.factorize(text)
    keys = [
        None
        if not each or (each.lower() in missing and not is_listed(each, meant))
        else re.sub(r"^([-+]?[0-9]+)[.,]00?$", r"\1", plain(each))
        for each in spellings
    ]
    value = pd.factorize(np.array(keys, dtype=object))[0][rows]
    return np.where(listed_missing(text, own.missing, table.labels.get(column, {})), -1, value)


def _first_of_patient(patient: Ints, filled: Bools) -> Ints:
    """For each row, the position of its patient's first filled row, or else its own."""
    first = np.full(patient.max() + 1, len(patient))
    np.minimum.at(first, patient[filled], np.flatnonzero(filled))
    return np.where(first[patient] < len(patient), first[patient], np.arange(len(patient)))


def _fold_genes(study: Study, table: Table, genes: Floats, patient: Ints) -> Floats:
    folded = pd.DataFrame(genes).groupby(patient).first().to_numpy()[patient]
    for row, gene in np.argwhere(abs(genes - folded) > 0)[:1]:
        raise InputError(
            f"{table.source}, row {table.frame.index[row]}, gene {study.genes[gene]!r}: "
            "it disagrees with an earlier row of the same patient"
        )
    return folded
