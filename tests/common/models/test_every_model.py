"""What every model must do, and what each kind should be able to learn."""

import functools

import numpy as np
import pytest

from consortium import method
from fedsurv import load_model
from fedsurv.errors import InputError
from fedsurv.models.central import fit_central
from fedsurv.stats.metrics import score
from fedsurv.study import load_study
from fedsurv.study.models import MODELS
from fedsurv_server.simulation.simulate import federate
from support import cohort_of, dealt, patients, study_with

SURVIVAL = [name for name in MODELS if name != "logistic"]
BY_GRADIENT = [name for name, entry in MODELS.items() if entry.rates]


def study_of(name):
    return study_with("syndsurv", model=name, interactions=name == "coxnet")


def scores(model, frame):
    test = cohort_of(model.study, frame)
    return score(test.response, model.curves(test.values), 1000)


@pytest.mark.parametrize("name", SURVIVAL)
def test_each_model_keeps_the_contract(name, tmp_path):
    study, new, times = study_of(name), patients(1000, seed=1), [0, 1, 100, 1000, 2999, 3000]
    cohort = cohort_of(study, patients(1200))
    model = fit_central(study, cohort, seed=3).model
    survival = model.predict_survival(new, times)
    assert (survival[:, 0] == 1).all()
    assert (np.diff(survival) <= 0).all()
    assert (survival >= 0).all()
    assert np.corrcoef(model.predict(new), survival[:, 3])[0, 1] < -0.8
    assert scores(model, new)["c_index"] > 0.62
    assert scores(model, new)["brier"] < 0.23  # knowing no covariate gives 0.25

    np.testing.assert_array_equal(
        fit_central(study, cohort, seed=3).model.predict_survival(new, times), survival
    )
    model.save(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"model.json", "weights.safetensors"}
    np.testing.assert_array_equal(load_model(tmp_path).predict_survival(new, times), survival)
    np.testing.assert_allclose(model.predict_survival(new[5:6], times), survival[5:6], atol=1e-12)


@pytest.mark.parametrize("name", SURVIVAL)
@pytest.mark.parametrize(("rows", "events"), [(1, 1), (3, 1), (40, 1), (12, 12)])
def test_each_model_copes_with_a_tiny_site(name, rows, events):
    frame = patients(rows).assign(status=["dead"] * events + ["alive"] * (rows - events), stage="I")
    frame = frame.assign(days=frame.days.clip(upper=2900).mask(frame.index == 0, 0))
    survival = fit_central(study_of(name), cohort_of(study_of(name), frame), 0).model.predict_survival(
        patients(9), [500]
    )
    assert ((survival >= 0) & (survival <= 1)).all()


def generated(kind, rows, seed):
    frame, random = patients(rows, seed), np.random.default_rng(seed + 9)
    if kind == "interaction":
        log_risk = (
            0.9 * (frame.age - 60) / 11 * (2 * frame.treated - 1)
            + 0.1 * frame.marker
            + 0.03 * (frame.age - 60)
        )
        death = 2500 * random.exponential(size=rows) / np.exp(log_risk)
    else:
        death = 1200 * random.weibull(np.where(frame.treated, 0.6, 3.0))
    return frame.assign(days=np.minimum(death, 3000), status=np.where(death < 3000, "dead", "alive"))


@functools.cache
def c_index(kind, name):
    model = fit_central(study_of(name), cohort_of(study_of(name), generated(kind, 1500, 0)), 0).model
    return scores(model, generated(kind, 1000, 1))["c_index"]


@pytest.mark.parametrize("name", [name for name in SURVIVAL if name not in ("cox", "mtlr")])
def test_non_linear_models_find_an_interaction(name):
    assert c_index("interaction", name) > c_index("interaction", "cox") + 0.05


@pytest.mark.parametrize("name", ["mtlr", "deephit", "rsf"])
def test_models_without_proportional_hazards_find_curves_that_cross(name):
    assert c_index("crossing", name) > c_index("crossing", "cox") + 0.05


@pytest.mark.parametrize("name", [name for name in BY_GRADIENT if name != "cox"])
def test_models_trained_by_gradient_learn_across_sites(name):
    study = study_with("fedprox", model=name, rounds=25)
    model = federate(study, dealt(study, patients(900)), seed=0).findings.fit.model
    assert scores(model, patients(1000, seed=1))["c_index"] > 0.64


@pytest.mark.parametrize("name", sorted(set(MODELS) - set(BY_GRADIENT)))
def test_other_models_are_refused_under_fedavg_with_the_choices(name, study_file):
    study_file.write_text(method("fedavg", model=name))
    with pytest.raises(InputError, match="choose from cox, mtlr, deepsurv, savae, deephit"):
        load_study(study_file)


@pytest.mark.parametrize("name", SURVIVAL)
def test_every_model_can_be_tuned(name):
    study = study_with("syndsurv", model=name, trials=2)
    tuned = fit_central(study, cohort_of(study, patients(100)), 0).tuned
    assert tuned
    assert all(np.isfinite(value) and value >= 0 for value in tuned.values())


def test_tuning_corrects_a_bad_setting_and_follows_the_seed():
    study = study_with("syndsurv", lasso=5.0, trials=6)
    first, again = (fit_central(study, cohort_of(study, patients(600)), seed=1) for _ in range(2))
    assert first.tuned == again.tuned
    assert first.tuned["lasso"] <= 0.1
    assert scores(first.model, patients(1000, seed=1))["c_index"] > 0.65
