"""Patients with 25 covariates: 15 numbers and 10 of two levels. Times are in whole days, so they tie."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

NUMBERS, LEVELS = [f"x{n}" for n in range(15)], [f"c{n}" for n in range(10)]


def study_text(method: str, covariates: Sequence[str] = (*NUMBERS, *LEVELS)) -> str:
    return "\n".join(
        [
            'name = "wide"',
            '[outcome]\ntime = "time"\nunit = "days"\nmax_time = 4000\nhorizon = 1000',
            'event = "status"\nevent_values = [1]\ncensored_values = [0]',
            "[covariates]",
            *(
                f"{name} = {{ range = [0, 100], typical = [25, 75] }}"
                for name in NUMBERS
                if name in covariates
            ),
            *(f'{name} = {{ levels = ["no", "yes"] }}' for name in LEVELS if name in covariates),
            f'[method]\nname = "{method}"\n',
        ]
    )


def wide_patients(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    numbers = random.normal(size=(rows, len(NUMBERS))).clip(-6, 6)
    has = random.random((rows, len(LEVELS))) < 0.4
    log_risk = numbers @ np.linspace(-0.3, 0.3, len(NUMBERS)) + has @ np.linspace(-0.5, 0.5, len(LEVELS))
    death, leaves = 2000 * random.exponential(size=rows) / np.exp(log_risk), random.uniform(200, 4000, rows)
    return pd.DataFrame(
        dict(zip(NUMBERS, (50 + 8 * numbers.T).round(2), strict=True))
        | {name: pd.Categorical.from_codes(has[:, at] * 1, ["no", "yes"]) for at, name in enumerate(LEVELS)}
        | {"time": np.minimum(death, leaves).round().astype(int), "status": (death <= leaves) * 1}
    )
