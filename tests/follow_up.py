"""Generated cohorts whose follow-up is awkward for a curve."""

import numpy as np

from fedsurv.stats.response import Response
from fedsurv.study import Study
from fedsurv.tables.cohort import Cohort

KINDS = ["early events", "heavy ties", "heavy censoring", "late entry"]


def awkward(kind, seed, method="cox"):
    """A study, and its three sites."""
    random = np.random.default_rng([seed, KINDS.index(kind)])
    rows = int(random.integers(300, 3000))
    score = random.normal(size=rows).clip(-4, 4)
    arm = random.choice(3, rows, p=[0.5, 0.3, 0.2])
    waits = random.exponential(size=rows) / np.exp(0.6 * score + 0.4 * (arm == 1))
    leaves = random.uniform(0, 1000, rows)
    start = None
    if kind == "early events":
        death = np.round(200 * waits**3)
    elif kind == "heavy ties":
        visit = random.choice([30.4375, 91, 100])
        death, leaves = np.ceil(400 * waits / visit) * visit, np.ceil(leaves / visit) * visit
    elif kind == "heavy censoring":
        death, leaves = 1500 * waits, random.exponential(200, rows)
    else:
        death = 400 + 300 * waits**0.6
        start = random.uniform(380, 700, rows)
        leaves = start + random.uniform(10, 400, rows)
    stop = np.minimum(np.minimum(death, leaves), 1000)
    cohort = Cohort(np.column_stack([score, arm]), Response.of(stop, death == stop, start))
    if start is not None:
        cohort = cohort[start < stop]
    outcome = {"time": "days", "unit": "days", "event": "died", "max_time": 1000, "horizon": 600}
    outcome |= {"event_values": [1], "censored_values": [0], "entry": None if start is None else "entered"}
    covariates = {"score": {"range": [-4, 4]}, "arm": {"levels": ["a", "b", "c"]}}
    study = Study(name="awkward", outcome=outcome, covariates=covariates, method={"name": method})
    site = random.integers(3, size=len(cohort))
    return study, {name: cohort[site == number] for number, name in enumerate("ABC")}
