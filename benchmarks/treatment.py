"""The coverage of a treatment's intervals under confounding.

Usage: python benchmarks/treatment.py [RUNS]
"""

import sys
from multiprocessing import Pool

import numpy as np
import pandas as pd
from scipy.special import expit

from fedsurv.results.treatment import treatment_tables
from fedsurv.stats.cox import CoxData, blocks_of
from fedsurv.stats.newton import Newton
from fedsurv.stats.response import Response
from fedsurv.study import Study
from fedsurv.tables.intake import validate_cohort
from fedsurv.tables.table import Table
from fedsurv_server.simulation.simulate import federate

EFFECT, HORIZON, END = -0.5, 3, 5
OUTCOME = {"time": "t", "unit": "years", "event": "e", "event_values": [1], "censored_values": [0]}
STUDY = {
    "name": "confounded",
    "outcome": OUTCOME | {"max_time": END, "horizon": HORIZON},
    "covariates": {"arm": {"levels": [0, 1]}, "x": {"range": [-9, 9]}, "z": {"levels": [0, 1]}},
    "method": {"name": "cox", "treatment": "arm"},
    "analyses": {"standardised": {}}
    | {
        name: {"formula": "arm", "propensity": "x + z", "estimand": name}
        for name in ("ate", "att", "overlap")
    },
}


def patients(seed: int, rows: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    x, z = random.normal(size=rows), random.integers(2, size=rows)
    propensity = expit(0.7 * x + 0.6 * z - 0.6)
    frame = pd.DataFrame(
        {"x": x, "z": z, "propensity": propensity, "arm": 1 * (random.random(rows) < propensity)}
    )
    frame["rate"] = 0.15 * np.exp(0.6 * x + 0.5 * z)
    death, leaves = (
        random.exponential(1 / frame.rate / np.exp(EFFECT * frame.arm)),
        random.uniform(1, 8, rows),
    )
    return frame.assign(t=np.minimum(death, leaves), e=1 * (death < leaves))


def truths() -> pd.Series:
    """The marginal hazard ratio is that of a very large trial in each estimand's patients."""
    frame = patients(10**6, 1_000_000)
    rates = np.outer(np.exp([0, EFFECT]), frame.rate)
    risk, mean = -np.expm1(-HORIZON * rates), -np.expm1(-HORIZON * rates) / rates
    tilts = {
        "standardised": 1,
        "ate": 1,
        "att": frame.propensity,
        "overlap": frame.propensity * (1 - frame.propensity),
    }
    found = {}
    for name, tilt in tilts.items():
        found[name, "risk_difference"], found[name, "rmst_difference"] = (
            np.average(own[1] - own[0], weights=tilt + 0 * frame.x) for own in (risk, mean)
        )
        weight = (tilt / np.where(frame.arm, frame.propensity, 1 - frame.propensity)) * np.ones(len(frame))
        response = Response(
            stop=frame.t.to_numpy(), cause=frame.e.to_numpy(np.int8), weight=np.asarray(weight)
        )
        data = CoxData(
            [frame[["arm"]].to_numpy(float)], blocks_of(response.until(END), 0 * frame.z.to_numpy(), "efron")
        )
        newton = Newton(1, len(frame), 0)
        while not newton.finished:
            newton.advance(data.sums(newton.coef))
        found[name, "hazard_ratio"] = np.exp(EFFECT if name == "standardised" else newton.coef[0])
    return pd.Series(found).rename_axis(["analysis", "measure"])


def one_run(seed: int) -> pd.DataFrame:
    study, frame = Study.model_validate(STUDY), patients(seed, 900)
    sites = {
        str(site): validate_cohort(study, Table("generated", frame[site::3])).cohort for site in range(3)
    }
    analyses = federate(study, sites, seed).findings.analyses
    return pd.concat(
        treatment_tables(own.fit)["effects"].assign(analysis=name) for name, own in analyses.items()
    )


if __name__ == "__main__":
    with Pool() as pool:
        runs = pd.concat(pool.map(one_run, range(int(sys.argv[1]) if sys.argv[1:] else 200)))
    runs = runs.join(truths().rename("truth"), on=["analysis", "measure"])
    runs["coverage"] = (runs.lower < runs.truth) & (runs.truth < runs.upper)
    summary = runs.groupby(["analysis", "measure"], sort=False)
    print(summary[["truth", "estimate", "coverage"]].mean().assign(runs=summary.size()).round(3).to_string())
