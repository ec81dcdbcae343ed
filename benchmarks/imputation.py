"""The coverage of intervals under multiple imputation, where complete cases are biased.

Usage: python benchmarks/imputation.py [RUNS]
"""

import sys
from multiprocessing import Pool

import numpy as np
import pandas as pd
from scipy.special import expit

from fedsurv.results.effects import coefficients
from fedsurv.study import Study
from fedsurv.tables.intake import validate_cohort
from fedsurv.tables.table import Table
from fedsurv_server.simulation.simulate import federate

TRUE = pd.Series({"marker": 0.5, "smoker=1": 0.6, "age": 0.4, "treated=1": -0.5})
NUMBER, BINARY = {"range": [-10, 10]}, {"levels": [0, 1]}
STUDY = {
    "name": "imputation",
    "outcome": {
        "time": "t",
        "unit": "years",
        "event": "e",
        "event_values": [1],
        "censored_values": [0],
        "max_time": 5,
        "horizon": 2,
    },
    "covariates": {"marker": NUMBER, "smoker": BINARY, "age": NUMBER, "treated": BINARY},
    "method": {"name": "cox"},
}


def patients(seed: int, rows: int = 1200) -> pd.DataFrame:
    """Whether a value is missing depends on the outcome and on complete covariates. About 30% are."""
    random = np.random.default_rng(seed)
    site = np.arange(rows) % 3
    age = random.normal(size=rows)
    treated = random.integers(2, size=rows)
    marker = 0.5 * age + 0.4 * treated + 0.5 * site + random.normal(0, 0.8, rows)
    smoker = 1.0 * (random.random(rows) < expit(0.5 * marker - 0.4 * age - 0.8))
    log_risk = np.column_stack([marker, smoker, age, treated]) @ TRUE.to_numpy() - 0.2 * site
    death, leaves = random.exponential(7, rows) / np.exp(log_risk), random.uniform(1, 7, rows)
    event = death < np.minimum(leaves, 5)
    chance = expit(-1.5 + 2.2 * event * treated + 0.8 * (1 - event) * age)
    marker, smoker = (np.where(random.random(rows) < chance, np.nan, own) for own in (marker, smoker))
    columns = {"marker": marker, "smoker": smoker, "age": age, "treated": treated}
    return pd.DataFrame({"site": site, "t": np.minimum(death, leaves), "e": 1 * (death < leaves), **columns})


def one_run(seed: int) -> pd.DataFrame:
    frame = patients(seed)
    arms = {
        "complete cases": ("drop", frame.dropna()),
        "multiple": ("multiple", frame),
        "multiple, one site without marker": (
            "multiple",
            frame.assign(marker=frame.marker.mask(frame.site == 2)),
        ),
    }
    tables = []
    for arm, (missing, rows) in arms.items():
        study = Study.model_validate(STUDY | {"missing": missing})
        sites = {
            str(site): validate_cohort(study, Table("generated", own)).cohort
            for site, own in rows.groupby("site")
        }
        table = coefficients(federate(study, sites, seed).findings.fit).set_index("term")
        covers = (table.lower < TRUE) & (table.upper > TRUE)
        tables.append(
            pd.DataFrame({"arm": arm, "bias": table.coef - TRUE, "se": table.se, "coverage": covers})
        )
    return pd.concat(tables).assign(missing=frame.marker.isna().mean())


if __name__ == "__main__":
    with Pool() as pool:
        runs = pool.map(one_run, range(int(sys.argv[1]) if sys.argv[1:] else 200))
    print(pd.concat(runs).groupby(["arm", "term"], sort=False).mean().round(3).to_string())
