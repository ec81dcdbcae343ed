"""What every model must do, and what each kind should be able to learn."""

import functools
from dataclasses import replace

import numpy as np
import pytest

from consortium import method
from fedsurv import load_model
from fedsurv.errors import InputError
from fedsurv.models import learner_for
from fedsurv.models.base import TrainingSet
from fedsurv.models.central import fit_central
from fedsurv.stats.metrics import score
from fedsurv.study import load_study
from fedsurv.study.models import MODELS
from fedsurv_server.simulation.simulate import federate
from support import cohort_of, dealt, design_matrix, patients, study_with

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


UNTUNED = {"ridge": 0.01, "lasso": 0.0, "interactions": 0.0}  # what a study adds to a learner's defaults


def same(first, second):
    return all(np.array_equal(first[key], second[key]) for key in first)


def rig(monkeypatch, name, misled):
    """Record the settings and weights of each fit. Where ``misled`` says so, it learns reversed effects."""
    learner = type(learner_for(name))
    fit = learner.fit
    fits = []

    def rigged(self, data, settings, seed):
        searched = {key: settings[key] for key in learner.search_space}
        if misled(searched):
            data = replace(data, features=-data.features)
        weights, losses = fit(self, data, settings, seed)
        fits.append((searched, dict(weights)))
        return weights, losses

    monkeypatch.setattr(learner, "fit", rigged)
    return fits


def defaults_of(name):
    learner = learner_for(name)
    return {key: (UNTUNED | learner.defaults)[key] for key in learner.search_space}


@pytest.mark.parametrize("name", MODELS)
def test_every_searched_setting_changes_the_fit(name):
    learner, frame = learner_for(name), patients(400)
    cohort, features = cohort_of(study_with(), frame), design_matrix(frame).to_numpy()
    standardised = (features - features.mean(axis=0)) / features.std(axis=0)
    data = TrainingSet(standardised, cohort.time, cohort.event, np.linspace(0, 3000, 4))
    assert learner.search_space
    for key, ends in learner.search_space.items():
        low, high = (learner.fit(data, UNTUNED | learner.defaults | {key: end}, 0)[0] for end in ends)
        assert not same(low, high), key


@pytest.mark.parametrize("name", SURVIVAL)
def test_every_model_is_fitted_with_a_trial_that_beats_its_defaults(name, monkeypatch):
    study, defaults = study_with("syndsurv", model=name, trials=2), defaults_of(name)
    fits = rig(monkeypatch, name, misled=lambda settings: settings == defaults)
    fitted = fit_central(study, cohort_of(study, patients(300)), 0)
    *scored, (final_settings, final_weights) = fits
    [trial] = [settings for settings, _ in scored if settings != defaults]
    assert fitted.tuned == final_settings == trial
    assert same(final_weights, fitted.model.weights)
    for key, (low, high) in learner_for(name).search_space.items():
        assert low <= trial[key] <= high
        assert isinstance(trial[key], type(low))


@pytest.mark.parametrize("winner", [0, 1, 2, 3, "defaults"])
def test_tuning_chooses_the_best_of_all_trials(winner, monkeypatch):
    study, defaults, trials = study_with("syndsurv", trials=5), defaults_of("cox"), []

    def misled(settings):
        if settings == defaults:
            return winner != "defaults"
        if settings not in trials:
            trials.append(settings)
        return trials.index(settings) != winner

    rig(monkeypatch, "cox", misled)
    tuned = fit_central(study, cohort_of(study, patients(300)), 0).tuned
    assert len(trials) == 4
    assert tuned == (defaults if winner == "defaults" else trials[winner])


def test_the_defaults_win_a_tie(monkeypatch):
    monkeypatch.setattr(type(learner_for("cox")), "fit", lambda *_: ({"coef": np.ones(5)}, []))
    study = study_with("syndsurv", trials=4)
    assert fit_central(study, cohort_of(study, patients(300)), 0).tuned == defaults_of("cox")


def test_tuning_corrects_a_bad_setting_and_follows_the_seed():
    new = patients(1000, seed=1)

    def fitted(trials, seed):
        study = study_with("syndsurv", lasso=5.0, trials=trials)
        return fit_central(study, cohort_of(study, patients(600)), seed)

    assert scores(fitted(trials=0, seed=1).model, new)["c_index"] == 0.5
    first = fitted(trials=6, seed=1)
    assert first.tuned["lasso"] <= 0.1
    assert scores(first.model, new)["c_index"] > 0.65
    assert fitted(trials=6, seed=1).tuned == first.tuned != fitted(trials=6, seed=2).tuned
