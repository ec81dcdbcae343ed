"""Finding the rows that repeat a patient, by id or by their values."""

import numpy as np
import pandas as pd

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.errors import InputError
from fedsurv.study import Study
from fedsurv.tables.cells import Cells
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.mapping import Mapping
from fedsurv.tables.numbers import MISSING
from fedsurv.tables.table import Table

FEWEST_ROWS = 20
SAMPLED_TIMES = 50
SAMPLED_ROWS = 20_000
MOST_SINGLE = 0.1  # with no larger share of rows that have no twin, nearly all repeat
SINGLE_BY_CHANCE = 0.3
ONE_ROW_EACH = (
    "Keep one row per patient, or name their id as `outcome.id` in the study and set `repeated_ids` in a "
    'mapping file. If they are different patients, set `repeated_rows = "keep"` there'
)


def repeated_ids(identifier: str, cells: Cells, mapping: Mapping) -> Bools:
    """All rows of an id but the one to keep."""
    ids = cells.text(identifier).str.lower()
    later = ids.duplicated("last" if mapping.repeated_ids == "last" else "first")
    repeated = (later & ~ids.isin(MISSING)).to_numpy(dtype=bool)
    if not mapping.repeated_ids:
        advice = (
            'Keep one row per patient, or set `repeated_ids` in a mapping file: "first" or "last" '
            'to choose a row, or "fold" to join rows that each have some of the columns. If each row is an '
            'interval of follow-up, the study needs `outcome.rows = "intervals"`'
        )
        cells.flag(identifier, repeated, f"is on an earlier row too. {advice}")
    return repeated


def check_merged_rows(study: Study, table: Table) -> None:
    """Refuses a patient who is merged over several rows, as beside a list of drugs, with no id to show it."""
    if study.outcome.event not in table.merged or table.mapping.repeated_rows or table.problems:
        return
    cells = Cells(table)
    repeated = table.merged[study.outcome.event].copy()
    for column in study.columns:
        blank = (cells.text(column) == "").to_numpy(dtype=bool)
        repeated &= blank if column == study.outcome.id else blank | table.merged.get(column, False)
    if repeated.any():
        more = f" (and {repeated.sum() - 1:,} more rows)" if repeated.sum() > 1 else ""
        raise InputError(
            f"{table.source}, row {table.frame.index[repeated][0]}{more}: it is merged with the row above in "
            f"all of the study's columns, so a patient would count more than once. {ONE_ROW_EACH}"
        )


def check_repeated_rows(source: str, cohort: Cohort) -> None:
    """Refuses rows that nearly all repeat, unless the values are so coarse that patients would be alike."""
    if len(cohort) > SAMPLED_ROWS:  # twins share their time, so a sample of times keeps them together
        sampled = pd.Index(cohort.time).isin(cohort.time[:: len(cohort) // SAMPLED_TIMES])
        cohort = cohort[np.flatnonzero(sampled)]
    if len(cohort) < FEWEST_ROWS:
        return
    rest = np.column_stack([cohort.values, cohort.event, cohort.response.entered])
    profile = pd.util.hash_pandas_object(pd.DataFrame(rest), index=False).to_numpy().astype(np.int64)
    sizes = _group_sizes(profile, cohort.time)
    if np.sum(sizes == 1) > MOST_SINGLE * len(cohort):
        return
    # Dealing the times anew shows how many rows would be alike by chance.
    dealt = _group_sizes(profile, np.random.default_rng(0).permutation(cohort.time))
    copied_whole = len(sizes) >= FEWEST_ROWS and np.gcd.reduce(sizes) > 1
    if copied_whole or np.sum(dealt == 1) >= SINGLE_BY_CHANCE * len(cohort):
        raise InputError(
            f"{source}: {sizes[sizes > 1].sum() / len(cohort):.0%} of the rows are the same as another "
            f"in all of the study's columns, so patients would count more than once. {ONE_ROW_EACH}"
        )


def _group_sizes(profile: Ints, time: Floats) -> Ints:
    sizes = pd.DataFrame({"profile": profile, "time": time}).value_counts(sort=False)
    return np.asarray(sizes, dtype=np.int64)
