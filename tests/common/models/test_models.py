import json

import numpy as np
import pytest
from lifelines import CoxPHFitter
from sksurv.linear_model import CoxnetSurvivalAnalysis
from sksurv.linear_model.coxph import BreslowEstimator
from sksurv.util import Surv

from fedsurv import load_model
from fedsurv.errors import InputError
from fedsurv.models import learner_for
from fedsurv.models.base import LocalPlan, TrainingSet
from fedsurv.models.central import fit_central
from fedsurv.stats.risk_sets import RiskSets
from fedsurv.stats.timegrid import merge_sparse
from support import cohort_of, design_matrix, patients, study_with

EDGES = np.array([0.0, 500, 1500, 3000])


def training_set(rows=300):
    frame = patients(rows)
    cohort, features = cohort_of(study_with(), frame), design_matrix(frame).to_numpy()
    return TrainingSet((features - features.mean(0)) / features.std(0), cohort.time, cohort.event, EDGES)


def test_cox_matches_lifelines_under_heavy_ties():
    frame = patients(300).assign(days=lambda frame: frame.days // 200 * 200)
    study = study_with(ridge=0.0)
    cohort, features = cohort_of(study, frame), design_matrix(frame)
    expected = CoxPHFitter().fit(
        features.assign(t=cohort.time, e=cohort.event), "t", "e", fit_options={"precision": 1e-12}
    )
    fitted = fit_central(study, cohort, seed=0).model.coefficients().set_index("term").coef
    np.testing.assert_allclose(fitted, expected.params_[fitted.index], atol=1e-5)
    loss, _ = RiskSets(cohort.response, "efron").loss((features @ expected.params_).to_numpy())
    assert -loss == pytest.approx(expected.log_likelihood_)


def test_elastic_net_matches_scikit_survival():
    data = training_set()
    data = TrainingSet(data.features, data.time + np.linspace(0.1, 0.9, 300), data.event, EDGES)  # no ties
    oracle = CoxnetSurvivalAnalysis(alphas=[0.2], l1_ratio=0.5, tol=1e-12)
    expected = oracle.fit(data.features, Surv.from_arrays(data.event, data.time)).coef_[:, 0]
    coef = learner_for("cox").fit(data, {"ridge": 0.1, "lasso": 0.1}, seed=0)[0]["coef"]
    np.testing.assert_allclose(coef, expected, atol=1e-4)
    assert 0 < np.count_nonzero(coef) == np.count_nonzero(expected) < 5


def test_the_baseline_of_rows_in_one_place_is_breslows():
    frame = patients(300).assign(days=lambda frame: frame.days // 100 * 100)
    study = study_with("cox", ties="breslow")
    cohort, times = cohort_of(study, frame), np.array([0, 450, 1000])
    curves = fit_central(study, cohort, seed=0).model.curves(cohort.values)
    hazard = BreslowEstimator().fit(curves.risk, cohort.event, cohort.time).cum_baseline_hazard_(times)
    np.testing.assert_allclose(-np.log(curves.survival(times)), np.outer(np.exp(curves.risk), hazard))


def test_sparse_intervals_are_merged_at_either_end():
    assert merge_sparse(np.arange(7.0), np.array([1, 9, 6, 0, 7, 2]), 5).tolist() == [0, 2, 3, 6]


def test_local_training_with_a_proximal_term_reaches_the_proximal_optimum():
    data, cox, start = training_set(), learner_for("cox"), np.full(5, -0.4)
    plan = LocalPlan(steps=200, learning_rate=0.5, ridge=0.0, proximal_mu=0.7, seed=0)
    coef = cox.train_locally({"coef": start}, data, plan).weights["coef"]
    gradient = data.risk_sets.loss(data.features @ coef)[1] @ data.features / len(data)
    np.testing.assert_allclose(gradient, -0.7 * (coef - start), atol=1e-6)


def test_a_proximal_term_holds_deephit_near_its_start():
    data, deephit = training_set(), learner_for("deephit")
    start = deephit.initial_weights(5, EDGES, seed=0)

    def distance(mu):
        end = deephit.train_locally(start, data, LocalPlan(30, 0.003, 0.0, mu, seed=0)).weights
        return sum(np.sum((end[name] - start[name]) ** 2) for name in start)

    assert distance(10.0) < distance(0.0) / 10


def test_a_damaged_or_newer_model_is_refused(tmp_path):
    fit_central(study_with(), cohort_of(study_with(), patients(100)), seed=0).model.save(tmp_path)
    weights, description = tmp_path / "weights.safetensors", tmp_path / "model.json"
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(InputError, match="damaged"):
        load_model(tmp_path)
    description.write_text(json.dumps(json.loads(description.read_text()) | {"format": 2}))
    with pytest.raises(InputError, match="upgrade fedsurv"):
        load_model(tmp_path)
