"""Four real AdFed peers on 20,000 generated genes, 20 of which matter, against a pooled lasso."""

import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import psutil
from sklearn.linear_model import LogisticRegressionCV

from fedsurv.stats.censoring import own_status
from fedsurv.study import Study
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.expression import standardise
from fedsurv_server.simulation.simulate import federate
from speed.measure import MB, peak_memory

GENES, PLANTED, SITES, PATIENTS, HORIZON = 20_000, 20, 4, 250, 3
EFFECT = 0.4  # each planted gene's log hazard ratio per standard deviation


def main() -> None:
    random, site = np.random.default_rng(0), np.repeat(range(SITES), PATIENTS)
    genes = random.normal(size=(len(site), GENES))
    death = (
        5
        * random.exponential(size=len(site))
        / np.exp(genes[:, :PLANTED] @ (EFFECT * random.choice([-1, 1], PLANTED)))
    )
    leaves = random.uniform(1, 20, len(site))
    cohort = Cohort.of(standardise(genes, site), np.minimum(death, leaves), death < leaves)
    outcome = {"time": "t", "event": "e", "event_values": [1], "censored_values": [0], "unit": "years"}
    study = Study.model_validate(
        {
            "name": "planted",
            "outcome": outcome | {"max_time": 20, "horizon": HORIZON},
            "expression": {"genes": [f"g{gene}" for gene in range(GENES)], "log2": False},
            "method": {"name": "adfed"},
        }
    )

    def report(name: str, coef: np.ndarray) -> None:
        print(
            f"{name}: {np.count_nonzero(coef[:PLANTED])} planted, {np.count_nonzero(coef[PLANTED:])} false",
            flush=True,
        )

    started, peak = time.perf_counter(), 0
    with ThreadPoolExecutor() as pool:
        run = pool.submit(
            federate, study, {str(number): cohort[site == number] for number in range(SITES)}, 0, network=True
        )
        while not wait([run], timeout=0.2).done:
            peak = max([peak, *(peak_memory(child.pid) for child in psutil.Process().children())])
    print(f"{time.perf_counter() - started:.0f} s, and at most {peak / MB:.0f} MB per peer")
    fitted = run.result().findings.fit
    report("AdFed", fitted.model.weights["coef"])

    failed, weight = own_status(cohort.response, HORIZON)
    lasso = LogisticRegressionCV(
        Cs=np.geomspace(0.01, 0.1, 8),
        l1_ratios=[1],
        solver="liblinear",
        scoring="neg_log_loss",
        use_legacy_attributes=False,
    )
    report(
        "Pooled lasso", lasso.fit(cohort.values[weight > 0], failed[weight > 0], weight[weight > 0]).coef_[0]
    )


if __name__ == "__main__":
    main()
