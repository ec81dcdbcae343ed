"""How often the private methods' 95% intervals cover, on generated Cox data with dependent censoring."""

import argparse

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from fedsurv.results.tables import coefficients
from fedsurv.study import Study
from fedsurv.tables.cohort import Cohort
from fedsurv_server.simulation.simulate import federate

SITES = 8
NUMBERS = 6
# The sixth number has no effect, and only shortens follow-up.
EFFECTS = np.array([0.5, -0.4, 0.3, 0.15, 0, 0, 0.6, -0.4, 0.2, 0])
CENSORING_EFFECT = 0.8
MAX_TIME = 10


def generated_study(method: str) -> Study:
    number = {"range": [-8, 8], "typical": [-3, 3]}
    covariates = {f"x{at}": number if at < NUMBERS else {"levels": [0, 1]} for at in range(len(EFFECTS))}
    events = {"event": "event", "event_values": [1], "censored_values": [0]}
    outcome = {"time": "time", "unit": "years", "max_time": MAX_TIME, "horizon": 5, **events}
    return Study.model_validate(
        {"name": "generated", "outcome": outcome, "covariates": covariates, "method": {"name": method}}
    )


def generated_sites(rows: int, correlation: float, random: np.random.Generator) -> dict[str, Cohort]:
    places = np.arange(len(EFFECTS))
    values = random.multivariate_normal(0 * places, correlation ** abs(places[:, None] - places), rows)
    values[:, NUMBERS:] = values[:, NUMBERS:] > [0, 0.3, 0.6, 0]
    death = 8 * (random.exponential(size=rows) / np.exp(values @ EFFECTS)) ** (1 / 1.2)
    leaves = 12 * random.exponential(size=rows) / np.exp(CENSORING_EFFECT * values[:, NUMBERS - 1])
    leaves = np.minimum(leaves, MAX_TIME)
    cohort = Cohort.of(values, np.minimum(death, leaves), death <= leaves)
    return {f"site{site}": cohort[np.arange(site, rows, SITES)] for site in range(SITES)}


def one_run(seed: int, rows: int, correlation: float) -> pd.DataFrame:
    sites = generated_sites(rows, correlation, np.random.default_rng(seed))
    tables = {
        method: coefficients(federate(generated_study(method), sites, seed).findings.fit)
        for method in ("cox", "syndsurv", "syndsurv-joint")
    }
    return pd.concat(
        table.assign(
            method=method,
            covers=(table.lower <= EFFECTS) & (table.upper >= EFFECTS),
            width=table.se / tables["cox"].se,
            bias=table.coef - EFFECTS,
        )
        for method, table in tables.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--correlation", type=float, default=0.3, help="between neighbouring covariates")
    options = parser.parse_args()
    runs = (delayed(one_run)(seed, options.rows, options.correlation) for seed in range(options.runs))
    results = pd.concat(Parallel(n_jobs=-1)(runs))
    for figure in ("covers", "width", "bias"):
        print(figure, results.pivot_table(figure, "method", "term").round(3).to_string(), "", sep="\n")


if __name__ == "__main__":
    main()
