"""A study's table with its genes, and putting each site's genes on a common scale."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.errors import InputError, some_of
from fedsurv.study import Study
from fedsurv.tables.cells import Cells
from fedsurv.tables.folding import fold
from fedsurv.tables.formats import read_grid
from fedsurv.tables.grid import ROW_NAMES, Grid
from fedsurv.tables.mapping import Mapping
from fedsurv.tables.numbers import Notation, read_numbers
from fedsurv.tables.repeats import check_merged_rows
from fedsurv.tables.table import TEXT, Table, read_table
from fedsurv.tables.typed import as_text

# Fewer samples give too poor a mean and spread to stand in for the batch's.
SMALLEST_BATCH = 20


@dataclass(frozen=True)
class Source:
    table: Path | pd.DataFrame
    matrix: Path | None = None  # expression with a row per gene
    mapping: Path | None = None

    def read(self, study: Study, columns: Sequence[str]) -> Table:
        """``columns``, and the study's genes."""
        mapping = Mapping.load(self.mapping, study)
        identifier = study.outcome.id
        folds = mapping.repeated_ids == "fold"
        if self.matrix and not (study.genes and identifier):
            raise InputError("--matrix needs a study with [expression] and with outcome.id, the sample ids")
        if identifier and (self.matrix or folds):
            columns = [*columns, identifier]
        unmapped = [column for column in columns if column not in study.columns]
        table, grid = read_table(self.table, columns, mapping, () if self.matrix else study.genes, unmapped)
        if set(study.columns) <= set(columns):
            check_merged_rows(study, table)
        if identifier and self.matrix:
            table = _with_matrix(study, table, identifier, self.matrix)
        elif study.genes:
            table = _with_gene_columns(study, table, grid)
        return fold(study, table, identifier) if identifier and folds else table


def with_genes(study: Study, table: Table, frame: pd.DataFrame, source: str | None = None) -> Table:
    """``frame`` has the table's rows, and a column of numbers for each gene that the site has."""
    assert study.expression
    source = source or table.source
    genes = study.expression.genes
    frame = frame.loc[:, frame.columns.isin(genes)]
    if not frame.shape[1]:
        raise InputError(f"{source} has none of the study's genes, such as {some_of(genes[:3])}")
    _refuse_repeats(f"{source}: these genes", frame.columns)
    values = frame.to_numpy(dtype=np.float64, na_value=np.nan)
    for row, column in np.argwhere(np.isinf(values) | (values < 0) & study.expression.log2)[:1]:
        place = f"{frame.index.name or 'row'} {frame.index[row]}, gene {frame.columns[column]!r}"
        raise InputError(f"{source}, {place}: {values[row, column]:g} is infinite, or negative under log2")
    everything = np.full((len(frame), len(genes)), np.nan)
    everything[:, pd.Index(genes).get_indexer(frame.columns)] = (
        np.log2(values + 1) if study.expression.log2 else values
    )
    return replace(table, genes=everything)


def mostly_blank(genes: Floats, batch: Ints) -> Bools:
    """The samples that lack over half of the genes that their batch has."""
    blank = np.zeros(len(genes), dtype=bool)
    for rows in (batch == number for number in np.unique(batch)):
        known = ~np.isnan(genes[rows])
        usual = known[:, 2 * known.sum(axis=0) >= max(known.any(axis=1).sum(), 1)]
        blank[rows] = 2 * usual.sum(axis=1) < max(usual.shape[1], 1)
    return blank


def standardise(genes: Floats, batch: Ints) -> Floats:
    """Within each batch, fill gaps with the median, then centre and scale.

    A gene that over half of a batch lacks is NaN for all of it.
    """
    scaled = np.empty_like(genes)
    for rows in (batch == number for number in np.unique(batch)):
        own = genes[rows]
        lacking = np.isnan(own).mean(axis=0)
        gaps = np.flatnonzero((lacking > 0) & (lacking <= 0.5))
        own[:, gaps] = np.where(np.isnan(own[:, gaps]), np.nanmedian(own[:, gaps], axis=0), own[:, gaps])
        own[:, lacking > 0.5] = np.nan
        constant = np.ptp(own, axis=0) == 0
        own -= own.mean(axis=0)
        scaled[rows] = own / np.where(constant, np.inf, own.std(axis=0))
    return scaled


def _with_gene_columns(study: Study, table: Table, grid: Grid) -> Table:
    wanted = set(study.genes)
    positions = [at for at, name in enumerate(grid.header) if name.strip() in wanted]
    rows = np.searchsorted(grid.rows, table.frame.index)
    values = _block(table.source, grid, positions, rows, table.mapping)
    return with_genes(
        study, table, pd.DataFrame(values, table.frame.index, [grid.header[at].strip() for at in positions])
    )


def _with_matrix(study: Study, table: Table, identifier: str, path: Path) -> Table:
    cells = Cells(table)
    cells.raise_problems()
    ids = cells.text(identifier).tolist()
    grid = read_grid(path, ids)
    samples = [name.strip() for name in grid.header[1:]]
    _refuse_repeats(f"{path}: these sample ids", filter(None, samples))
    if unmatched := sorted(set(ids) - set(samples)):
        raise InputError(f"{path} has no column for these sample ids of {table.source}: {some_of(unmatched)}")
    genes = pd.Series(as_text(grid.columns[_gene_column(grid, ids)]).to_pylist(), dtype=object).str.strip()
    rows = np.flatnonzero(genes.isin(study.genes))
    position = {name: at for at, name in enumerate(samples, start=1)}
    values = _block(str(path), grid, [position[each] for each in ids], rows, table.mapping)
    return with_genes(
        study, table, pd.DataFrame(values.T, pd.Index(ids, name="sample"), genes[rows]), str(path)
    )


def _gene_column(grid: Grid, ids: list[str]) -> int:
    """The first, unless R or pandas numbered the rows there. Those numbers could pass for Entrez ids."""
    if grid.header[0].strip() not in ("", ROW_NAMES) or grid.header[1].strip() in ids:
        return 0
    names = as_text(grid.columns[0]).to_pylist()
    return int(any(names == list(map(str, range(first, first + len(names)))) for first in (0, 1)))


def _block(source: str, grid: Grid, positions: list[int], rows: Ints, mapping: Mapping) -> Floats:
    """Many columns of numbers, read as one, which is far quicker."""
    columns = (as_text(grid.columns[at]) for at in positions)
    chunks = [chunk for column in columns for chunk in getattr(column, "chunks", [column])]
    cells = pd.Series(
        pd.arrays.ArrowExtensionArray(pa.chunked_array(chunks, pa.string()).combine_chunks()), dtype=TEXT
    )
    typed = np.array([grid.typed(at) for at in positions], dtype=bool).ravel()
    read = read_numbers(cells.fillna("").str.strip(), typed, Notation(mapping.decimal, grid.delimiter))
    shape = len(positions), len(grid.rows)
    for bad, reason in (
        (read.wrong, "is not a number"),
        (read.ambiguous, "is ambiguous; set `decimal` in a mapping file"),
    ):
        for column, row in np.argwhere(bad.reshape(shape)[:, rows])[:1]:
            cell = cells.iloc[column * shape[1] + rows[row]]
            name = grid.header[positions[column]]
            raise InputError(f"{source}, row {grid.rows[rows[row]]}, column {name!r}: {cell[:60]!r} {reason}")
    return read.values.reshape(shape)[:, rows].T


def _refuse_repeats(subject: str, names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{subject} are there more than once: {some_of(repeated)}")
