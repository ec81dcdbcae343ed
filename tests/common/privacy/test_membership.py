"""A model that is trained on real rows hardly tells its patients from others."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fedsurv.study import Study
from fedsurv.tables.cohort import Cohort
from fedsurv_server.simulation.simulate import federate


def membership_auc(method, columns, patients):
    """The attacker knows the true risks, and asks how much better the model fits a patient's outcome."""
    random = np.random.default_rng(0)
    values = random.normal(size=(2 * patients, columns)).clip(-5, 5)
    hazard = np.exp(0.5 * values[:, :5].sum(axis=1)) / 5
    death = random.exponential(1 / hazard)
    cohort = Cohort.of(values, np.minimum(death, 10), death < 10)
    outcome = {"time": "t", "event": "e", "event_values": [1], "censored_values": [0], "unit": "years"}
    study = Study(
        name="members",
        outcome=outcome | {"max_time": 10, "horizon": 3},
        covariates={f"x{at}": {"range": [-5, 5]} for at in range(columns)},
        method=method,
    )
    model = federate(study, {"a": cohort[:patients:2], "b": cohort[1:patients:2]}, 0).findings.fit.model
    excess = model.curves(values).failure_at(3) - (1 - np.exp(-3 * hazard))
    return roc_auc_score(np.arange(len(values)) < patients, np.where(death < 3, excess, -excess))


def test_a_network_does_not_learn_its_patients_by_heart(monkeypatch):
    method = {"name": "fedavg", "model": "deephit"}
    assert membership_auc(method, 40, 1000) < 0.6
    monkeypatch.setattr("fedsurv.models.deephit.DeepHit.shrinkage", 0.0)
    assert membership_auc(method, 40, 1000) > 0.65


@pytest.mark.parametrize("model", ["logistic", "cox"])
def test_adfed_does_not_select_its_patients_noise(model):
    assert membership_auc({"name": "adfed", "model": model, "rounds": 30}, 400, 600) < 0.6
