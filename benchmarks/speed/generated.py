"""Patients with 25 covariates: 15 numbers and 10 of two levels. Times are in whole days, so they tie."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

NUMBERS, LEVELS = [f"x{n}" for n in range(15)], [f"c{n}" for n in range(10)]
TEN = [*NUMBERS[:6], *LEVELS[:4]]

Generated = tuple[pd.DataFrame, str]  # a table, and its study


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
    frame = pd.DataFrame(
        dict(zip(NUMBERS, (50 + 8 * numbers.T).round(2), strict=True))
        | {name: pd.Categorical.from_codes(has[:, at] * 1, ["no", "yes"]) for at, name in enumerate(LEVELS)}
    )
    return with_outcome(frame, log_risk)


def with_outcome(frame: pd.DataFrame, log_risk: np.ndarray) -> pd.DataFrame:
    random = np.random.default_rng(2)
    death = 2000 * random.exponential(size=len(frame)) / np.exp(log_risk)
    leaves = random.uniform(200, 4000, len(frame))
    outcome = {"time": np.minimum(death, leaves).round().astype(int), "status": (death <= leaves) * 1}
    return frame.join(pd.DataFrame(outcome))


def _by(method: str, rows: int) -> Generated:
    return wide_patients(rows), study_text(method)


def _ten(rows: int, keys: str = "") -> Generated:
    return wide_patients(rows)[[*TEN, "time", "status"]], study_text("cox", TEN) + keys


def fine_gray(rows: int) -> Generated:
    frame, text = _ten(rows, 'hazard = "subdistribution"\n')
    frame["status"] *= 1 + (np.random.default_rng(1).random(rows) < 0.3)
    frame["time"] += 1  # R's finegray takes no time of zero
    return frame, text.replace("censored_values", "competing_values = [2]\ncensored_values")


def imputation(rows: int) -> Generated:
    frame, text = _ten(rows)
    random = np.random.default_rng(1)
    for column in (*NUMBERS[:2], LEVELS[0]):
        frame[column] = frame[column].mask(random.random(rows) < 0.2)
    return frame, 'missing = "multiple"\nimputations = 20\n' + text


def weighted(rows: int) -> Generated:
    others = " + ".join(column for column in TEN if column != "c0")
    return _ten(rows, f'formula = "c0"\ntreatment = "c0"\npropensity = "{others}"\n')


def several_rows(rows: int) -> Generated:
    frame, text = _ten(rows // 2)
    frame = frame.assign(id=frame.index, entry=0.0, time=frame.time + 1)
    halves = frame.assign(time=frame.time / 2, status=0), frame.assign(entry=frame.time / 2, x0=frame.x1)
    keys = 'id = "id"\nentry = "entry"\nrows = "intervals"\n'
    return pd.concat(halves, ignore_index=True), text.replace("[outcome]\n", f"[outcome]\n{keys}")


PLAN = """
[analyses.curved]
formula = "ns(x0, df = 3) + c0 * x1"
[analyses.subgroup]
where = "x2 >= 50"
[analyses.by_period]
split_times = { c0 = [500] }
"""
# Each makes a table of that many rows, and its study.
ANALYSES: dict[str, Callable[[int], Generated]] = {
    "Fine-Gray": fine_gray,
    "20 imputations": imputation,
    "a weighted treatment": weighted,
    "a standardised treatment": partial(_ten, keys='treatment = "c0"\n'),
    "one baseline": partial(_ten, keys="stratify_by_site = false\n"),
    "two rows per patient": several_rows,
    "a plan of three analyses": partial(_ten, keys=PLAN),
}
FEATURES = {
    "exact Cox": partial(_by, "cox"),
    **{f"`{name}`": partial(_by, name) for name in ("fedavg", "adfed", "syndsurv", "syndsurv-joint")},
    **ANALYSES,
}
