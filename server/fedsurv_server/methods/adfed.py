"""AdFed: sparse linear models, with penalties and learning rate chosen by folds within every site.

All candidates and folds are trained side by side in the same rounds. To keep those messages small, each
fold uses only the features that its own training rows rank highest. The final fit uses every feature.
"""

import itertools

import numpy as np
from scipy.special import logit

from fedsurv.arrays import Floats, Weights
from fedsurv.models import adfed_steps
from fedsurv.models.adfed_steps import FOLDS, SEARCH_ROUNDS
from fedsurv.models.base import BASELINE
from fedsurv.models.logistic import split_intercept
from fedsurv.models.model import Model
from fedsurv.protocol.requests import DescentRequest
from fedsurv.stats.life_table import LifeTableCurve
from fedsurv.study import AdFed
from fedsurv_server.methods.base import Fitted
from fedsurv_server.methods.census import Census, fit_baseline
from fedsurv_server.sites import Sites

SCREENED_FEATURES = 400
LASSO_SHARES = np.geomspace(0.8, 0.03, 10)  # of the penalty that would select nothing
RIDGES = (0.01, 0.5)
RATES = {"logistic": (2.0, 0.4), "cox": (0.8, 0.2)}


def run_adfed(sites: Sites, census: Census) -> Fitted:
    study, method, features = sites.study, sites.study.method, census.encoder.width
    assert isinstance(method, AdFed)
    survival = LifeTableCurve.of(census.counts["life_table"]).survival[study.outcome.horizon_edge]
    intercept = float(logit(np.clip(1 - np.nan_to_num(survival), 0.01, 0.99)))

    def descend(
        stage: str, columns: list[list[int]] | None, folds: int, candidates: Floats, rounds: int, steps: int
    ) -> tuple[Floats, list[Weights]]:
        rates, ridges, lassos = candidates.T
        request = DescentRequest(
            encoder=census.encoder,
            columns=columns,
            folds=folds,
            rates=rates.tolist(),
            ridges=ridges.tolist(),
            steps=steps,
        )
        weights, losses = np.zeros(request.weight_shapes(study)["weights"]), []
        weights[:, -1] = intercept

        def combine(total: Weights) -> Weights:
            return {"weights": adfed_steps.combine(total, rates, ridges, lassos)}

        for total, current in sites.rounds(request, {"weights": weights}, combine, rounds):
            weights = current["weights"]
            losses.append({"loss": total["loss"], "patients": total["patients"]})
            sites.job.progress(stage, rounds if method.asynchronous else len(losses), rounds)
        return weights, losses

    # One plain step from zero gives each feature's gradient.
    strength = abs(descend("Screening", None, FOLDS, np.array([[1.0, 0, 0]]), 1, 1)[0][:, :-1, 0])
    columns = np.sort(np.argsort(-strength, axis=1, kind="stable")[:, :SCREENED_FEATURES], axis=1).tolist()
    lassos = LASSO_SHARES * strength.mean(axis=0).max()
    candidates = np.array(list(itertools.product(RATES[method.model], RIDGES, lassos)))
    last = descend("Cross-validation", columns, FOLDS, candidates, SEARCH_ROUNDS, method.local_steps)[1][-1]
    best = candidates[[last["loss"].sum(axis=0).argmin()]]
    weights, history = descend("Rounds", None, 1, best, method.rounds, method.local_steps)

    fitted, edges = split_intercept(weights[0, :, 0]), census.edges
    if method.model == "cox":
        del fitted["intercept"]
        edges, fitted[BASELINE] = fit_baseline(sites, census, fitted)
    selected = np.count_nonzero(fitted["coef"])
    return Fitted(
        Model(study, census.encoder, edges, fitted),
        [float(each["loss"][0, 0] / each["patients"][0]) for each in history],
        [
            *census.notices,
            *([] if selected else [f"Cross-validation kept none of the {features:,} features."]),
        ],
        tuned=dict(zip(("learning_rate", "ridge", "lasso"), best[0].tolist(), strict=True)),
    )
