"""How well each model that is trained on real rows tells its patients from others, at default settings.

A model is trained on 1,000 patients. A patient's score is the likelihood of their outcome under it, and
1,000 others are scored too. A second attack subtracts the score under a reference model, which is trained
on a third 1,000. The larger AUC of the two attacks is given.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import roc_auc_score

from cohorts import arguments, print_means, splits, study_of
from fedsurv.models.model import Model
from fedsurv.results.rehearsal import SplitOptions
from fedsurv.stats.censoring import failed_and_lost
from fedsurv.study import Study
from fedsurv.study.models import MODELS
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.expression import standardise
from fedsurv_server.simulation.simulate import federate

PATIENTS, SITES = 1000, 4
METHODS = [
    ("cox", "cox"),
    *(("fedavg", name) for name, entry in MODELS.items() if entry.rates),
    *(("fedadam", name) for name, entry in MODELS.items() if entry.rates and not entry.linear),
    ("adfed", "logistic"),
    ("adfed", "cox"),
]
GENERATED = {"40 covariates": (40, 0), "3,000 genes": (0, 3000)}


def log_likelihood(model: Model, cohort: Cohort) -> np.ndarray:
    """Of surviving to a censoring, or of an event in the model's own interval."""
    curves = model.curves(cohort.values)
    if model.study.classifies:
        failed, lost = failed_and_lost(cohort.response, model.study.outcome.horizon)
        risk = curves.failure_at(model.study.outcome.horizon)
        return np.where(lost, 0, np.log(np.where(failed, risk, 1 - risk) + 1e-9))
    survival = curves.survival(model.edges)
    rows, interval = np.arange(len(cohort)), np.searchsorted(model.edges[1:-1], cohort.time)
    before, after = survival[rows, interval], survival[rows, interval + 1]
    share = (cohort.time - model.edges[interval]) / np.diff(model.edges)[interval]
    density = (before - after) / np.diff(model.edges)[interval]
    return np.log(np.where(cohort.event, density, before + share * (after - before)) + 1e-12)


def generated(covariates: int, genes: int, method: dict[str, str], seed: int) -> tuple[Study, Cohort]:
    """Ten of the columns matter."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(3 * PATIENTS, covariates + genes)).clip(-5, 5)
    death = 5 * random.exponential(size=len(values)) / np.exp(0.3 * values[:, :10].sum(axis=1))
    leaves = random.uniform(1, 20, len(values))
    outcome = {"time": "t", "event": "e", "event_values": [1], "censored_values": [0], "unit": "years"}
    study = Study.model_validate(
        {
            "name": "generated",
            "outcome": outcome | {"max_time": 20, "horizon": 3},
            "covariates": {f"x{at}": {"range": [-5, 5]} for at in range(covariates)},
            "expression": {"genes": [f"g{at}" for at in range(genes)], "log2": False} if genes else None,
            "method": method,
        }
    )
    values = standardise(values, np.zeros(len(values), dtype=int)) if genes else values
    return study, Cohort.of(values, np.minimum(death, leaves), death < leaves)


def attack(data: Path, name: str, method: str, model: str, seed: int) -> dict[str, object]:
    if name in GENERATED:
        study, cohort = generated(*GENERATED[name], {"name": method, "model": model}, seed)
    else:
        study = study_of(data, name, name=method, model=model)
        [(_, split)] = splits(data, name, SplitOptions(sites=1, test_fraction=0))
        [cohort] = split.sites.values()
    order = np.random.default_rng(seed).permutation(len(cohort))[: 3 * PATIENTS]
    members, others, reference = np.array_split(order, 3)
    models = [
        federate(study, {str(at): cohort[rows[at::SITES]] for at in range(SITES)}, seed).findings.fit.model
        for rows in (members, reference)
    ]
    scored = cohort[np.append(members, others)]
    own, usual = (log_likelihood(each, scored) for each in models)
    is_member = np.arange(len(scored)) < len(members)
    auc = max(roc_auc_score(is_member, score) for score in (own, own - usual))
    return {"cohort": name, "method": f"{model} by {method}", "auc": auc}


def main() -> None:
    options = arguments(__doc__)
    results = Parallel(n_jobs=-1)(
        delayed(attack)(options.data, name, method, model, seed)
        for name in ("flchain", "support", "gbsg", *GENERATED)
        for method, model in METHODS
        if method == "adfed" or name != "3,000 genes"
        for seed in range(options.repeats)
    )
    print_means(pd.DataFrame(results), "method", "cohort", "auc")


if __name__ == "__main__":
    main()
