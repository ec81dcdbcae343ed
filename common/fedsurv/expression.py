"""Gene expression: reading it, and putting each site's genes on a common scale."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedsurv.arrays import Floats, Ints
from fedsurv.cells import MISSING, Cells
from fedsurv.errors import InputError, some_of
from fedsurv.study import Study
from fedsurv.table import HEADER_ROW, Table, read_header, read_table

# Fewer samples give too poor a mean and spread to stand in for the batch's.
SMALLEST_BATCH = 20


def read_study_table(study: Study, path: Path, columns: Sequence[str], matrix: Path | None = None) -> Table:
    """``columns``, and the study's genes: from further columns, or from a matrix with a row per gene."""
    if not study.expression:
        if matrix:
            raise InputError("--matrix needs a study with an [expression] table")
        return read_table(path, columns)
    if not matrix:
        table = read_table(path, columns)
        wanted = set(study.expression.genes)
        positions = {at: name for at, name in enumerate(read_header(path)) if name in wanted}
        # The first column is read too, so that the rows are there even if no gene is.
        frame = _read_frame(path, [0, *positions]).loc[table.frame.index, list(positions)]
        return with_genes(study, table, frame.set_axis(list(positions.values()), axis=1))
    if not study.outcome.id:
        raise InputError("--matrix needs outcome.id, the column that holds the sample ids")
    table = read_table(path, [*columns, study.outcome.id])
    ids, samples = Cells(table).text(study.outcome.id).tolist(), read_header(matrix)[1:]
    _refuse_repeats(f"{matrix}: these sample ids", samples)
    if unmatched := sorted(set(ids) - set(samples)):
        raise InputError(f"{matrix} has no column for these sample ids of {path}: {some_of(unmatched)}")
    frame = _read_frame(matrix, range(len(samples) + 1))
    frame = frame.iloc[:, 1:].set_axis(frame.iloc[:, 0].astype(str).str.strip()).set_axis(samples, axis=1)
    by_sample = frame.loc[frame.index.isin(study.expression.genes), ids].T
    return with_genes(study, table, by_sample.set_axis(pd.Index(ids, name="sample")), str(matrix))


def with_genes(study: Study, table: Table, frame: pd.DataFrame, source: str | None = None) -> Table:
    """``frame`` has the table's rows, and a column for each of the study's genes that the site has."""
    assert study.expression
    source, genes = source or table.source, study.expression.genes
    frame = frame.loc[:, frame.columns.isin(genes)]
    if not frame.shape[1]:
        raise InputError(f"{source} has none of the study's genes, such as {some_of(genes[:3])}")
    _refuse_repeats(f"{source}: these genes", frame.columns)
    try:
        values = frame.to_numpy(dtype=np.float64, na_value=np.nan)
        wrong = np.isinf(values)
    except (ValueError, TypeError):
        values = frame.apply(pd.to_numeric, errors="coerce").to_numpy(dtype=np.float64)
        wrong = ~np.isfinite(values) & frame.notna().to_numpy()
    for cells, reason in (
        (wrong, "is not a number"),
        ((values < 0) & study.expression.log2, "is negative, so log2 cannot apply"),
    ):
        for row, column in np.argwhere(cells)[:1]:
            place = f"{frame.index.name or 'row'} {frame.index[row]}, gene {frame.columns[column]!r}"
            raise InputError(f"{source}, {place}: {str(frame.iat[row, column])[:60]!r} {reason}")
    everything = np.full((len(frame), len(genes)), np.nan)
    everything[:, pd.Index(genes).get_indexer(frame.columns)] = (
        np.log2(values + 1) if study.expression.log2 else values
    )
    return replace(table, genes=everything)


def standardise(genes: Floats, batch: Ints) -> Floats:
    """Within each batch, fill gaps with the median, then centre and scale. A gene that it lacks stays NaN."""
    scaled = np.empty_like(genes)
    for rows in (batch == number for number in np.unique(batch)):
        own = genes[rows]
        gaps = np.flatnonzero(np.isnan(own).any(axis=0))
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            own[:, gaps] = np.where(np.isnan(own[:, gaps]), np.nanmedian(own[:, gaps], axis=0), own[:, gaps])
        constant = np.ptp(own, axis=0) == 0
        own -= own.mean(axis=0)
        scaled[rows] = own / np.where(constant, np.inf, own.std(axis=0))
    return scaled


def _read_frame(path: Path, positions: Iterable[int]) -> pd.DataFrame:
    try:
        frame = pd.read_csv(
            path,
            header=None,
            skiprows=HEADER_ROW,
            names=range(len(read_header(path))),
            usecols=sorted(set(positions)),
            na_values=list(MISSING),
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
            compression=None,
        )
    except ValueError as error:
        raise InputError(f"{path} cannot be read as a CSV file in UTF-8: {error}") from error
    return frame.set_axis(frame.index + HEADER_ROW + 1)


def _refuse_repeats(subject: str, names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{subject} are there more than once: {some_of(repeated)}")
