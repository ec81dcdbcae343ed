"""Tables with several rows per patient, each an interval of their follow-up."""

import numpy as np
import pandas as pd

from fedsurv.arrays import Bools, Ints
from fedsurv.stats.response import COMPETING, NEAR, Response
from fedsurv.study import Outcome
from fedsurv.tables.cells import Cells
from fedsurv.tables.numbers import MISSING


def patients_of(outcome: Outcome, cells: Cells, response: Response, site_column: str | None) -> Ints:
    """A number for each row's patient. Flags the rows that cannot be one patient's history."""
    assert outcome.id
    assert outcome.entry
    ids = cells.text(outcome.id).str.lower()
    unnamed = ids.isin(MISSING).to_numpy(dtype=bool)
    cells.flag(outcome.id, unnamed & ~np.isnan(response.stop), "names no patient for this interval")
    patient = pd.factorize(ids, sort=True)[0].astype(np.int64)
    if site_column:  # each hospital may number its patients from one
        site = pd.factorize(cells.text(site_column), sort=True)[0]
        patient += site * len(patient)

    rows = np.flatnonzero((response.entered < response.stop) & ~unnamed)
    rows = rows[np.lexsort((response.entered[rows], patient[rows]))]
    earlier, later = rows[:-1], rows[1:]
    same = patient[earlier] == patient[later]

    def flag(column: str, wrong: Bools, why: str) -> None:
        cells.flag(column, np.isin(np.arange(len(patient)), later[same & wrong]), why)

    overlap = response.stop[earlier] - response.entered[later]
    flag(
        outcome.entry,
        overlap > NEAR * np.maximum(response.stop[earlier], 1),
        "is before the end of another interval of the same patient. Intervals must not overlap",
    )
    flag(outcome.entry, response.cause[earlier] == COMPETING, "starts an interval after a competing event")
    return patient
