"""Reading and checking a table, against pandas' read_csv of the same file, which checks nothing."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from fedsurv.study import load_study
from fedsurv.tables.expression import Source
from fedsurv.tables.intake import read_cohort
from speed.generated import study_text, wide_patients
from speed.measure import Row, duration, median_seconds


def against_pandas(folder: Path) -> Iterator[Row]:
    table, study = folder / "table.csv", folder / "study.toml"
    wide_patients(1_000_000).to_csv(table, index=False)
    study.write_text(study_text("cox"))
    ours = median_seconds(lambda: read_cohort(load_study(study), Source(table)), runs=3)
    theirs = median_seconds(lambda: pd.read_csv(table), runs=3)
    yield Row("Read and check a million rows", duration(ours), f"pandas, unchecked: {duration(theirs)}")
