"""``fedsurv predict``: a stored model applied to a table."""

from pathlib import Path

import numpy as np
import pandas as pd

from fedsurv.errors import InputError
from fedsurv.files import check_new_file, write_csv
from fedsurv.models.model import Model
from fedsurv.table import read_table


def predict_file(folder: Path, table: Path, times: str | None, out: Path) -> int:
    """Gives the number of rows that got no prediction."""
    check_new_file(out)
    model = Model.load(folder)
    try:
        at = [model.study.outcome.horizon] if times is None else [float(time) for time in times.split(",")]
    except ValueError:
        raise InputError(f"--times {times}: expected numbers separated by commas, such as 365,1826") from None
    risk, survival = model.predict_table(read_table(table, list(model.study.covariates)), at)
    columns = {f"survival_{time:.12g}": column for time, column in zip(at, survival.T, strict=True)}
    write_csv(out, pd.DataFrame({"risk": risk, **columns}))
    return int(np.isnan(risk).sum())
