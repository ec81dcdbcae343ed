"""Reading and checking a million rows by 25 columns, against pandas' read_csv of the same file."""

import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

from fedsurv.intake import read_cohort
from fedsurv.reading.expression import Source
from fedsurv.study import Study

ROWS = 1_000_000


def main() -> None:
    random = np.random.default_rng(0)
    numbers = {f"x{n}": random.normal(50, 8, ROWS).round(2) for n in range(15)}
    levels = {f"c{n}": random.choice(["low", "mid", "high"], ROWS) for n in range(8)}
    frame = pd.DataFrame(
        numbers | levels | {"t": random.integers(0, 3000, ROWS), "e": random.integers(0, 2, ROWS)}
    )
    outcome = {"time": "t", "event": "e", "event_values": [1], "censored_values": [0], "unit": "days"}
    study = Study.model_validate(
        {
            "name": "large",
            "outcome": outcome | {"max_time": 3000, "horizon": 1000},
            "covariates": {n: {"range": [0, 200]} for n in numbers}
            | {n: {"levels": ["low", "mid", "high"]} for n in levels},
            "method": {"name": "cox"},
        }
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        frame.to_csv(path, index=False)
        for name, read in {
            "pandas": lambda: pd.read_csv(path),
            "fedsurv": lambda: read_cohort(study, Source(path)),
        }.items():
            print(f"{name}: {min(timeit.repeat(read, number=1, repeat=3)):.2f} s")


if __name__ == "__main__":
    main()
