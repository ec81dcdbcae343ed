"""FedAvg and its kin, in process."""

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter

from fedsurv.analyses.rounds import TrainQuery
from fedsurv.errors import InputError
from fedsurv.models import steepness
from fedsurv.stats.metrics import score
from fedsurv.tables.cohort import Cohort
from fedsurv_server.simulation.simulate import federate
from support import cohort_of, dealt, design_matrix, patients, study_with


@pytest.mark.parametrize(("method", "tolerance"), [("fedavg", 0.01), ("fedprox", 0.01), ("fedadam", 0.03)])
def test_cox_converges_to_the_site_stratified_fit(method, tolerance):
    study, frame = study_with(method, ridge=0.0), patients(1500)
    cohort, features = cohort_of(study, frame), design_matrix(frame)
    rows = features.assign(t=cohort.time, e=cohort.event, site=frame.index % 3)
    expected = CoxPHFitter().fit(rows, "t", "e", strata="site").params_
    fitted = (
        federate(study, dealt(study, frame), seed=0).findings.fit.model.coefficients().set_index("term").coef
    )
    assert ((fitted - expected) * features.std()).abs().max() < tolerance


def test_federated_cox_curves_match_a_pooled_fit():
    study, frame = study_with(ridge=0.0), patients(1500)
    cohort, features, times = cohort_of(study, frame), design_matrix(frame), [300, 1000, 2400]
    pooled = CoxPHFitter().fit(features.assign(t=cohort.time, e=cohort.event), "t", "e")
    model = federate(study, dealt(study, frame, 5), seed=0).findings.fit.model
    expected = pooled.predict_survival_function(features[:50], times).T
    np.testing.assert_allclose(model.predict_survival(frame[:50], times), expected, atol=0.015)


def test_sites_with_different_patients_share_one_scale():
    study, frame = study_with(rounds=1), patients(600).sort_values("age")
    sites = {"young": cohort_of(study, frame[:100]), "old": cohort_of(study, frame[100:])}
    design = federate(study, sites, seed=0).findings.sample.design
    np.testing.assert_allclose(design.centre, design_matrix(frame).mean())
    np.testing.assert_allclose(design.scale, design_matrix(frame).std(ddof=0))


@pytest.mark.parametrize("method", ["fedavg", "fedadam"])
def test_deephit_learns_across_sites(method):
    study = study_with(method, model="deephit", rounds=20)
    model = federate(study, dealt(study, patients(1500)), seed=0).findings.fit.model
    test = cohort_of(study, patients(1000, seed=1))
    assert score(test.response, model.curves(test.values), 1000)["c_index"] > 0.65


def test_a_networks_moves_take_a_quarter_of_the_bytes_and_give_the_same_mean(monkeypatch):
    study = study_with(model="deephit", rounds=1)
    monkeypatch.setattr("fedsurv.analyses.convergence.LEAST_NETWORK_MOVE", 0)
    narrow = federate(study, dealt(study, patients(700)), seed=0)
    monkeypatch.setattr(TrainQuery, "_units", None)
    wide = federate(study, dealt(study, patients(700)), seed=0)
    for name, weights in wide.findings.fit.model.weights.items():
        np.testing.assert_allclose(narrow.findings.fit.model.weights[name], weights, rtol=0, atol=1e-8)
    sent = [next(iter(each.traffic.replies.values()))[TrainQuery].bytes for each in (narrow, wide)]
    assert sent[0] / sent[1] == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize("model", ["cox", "deephit"])
@pytest.mark.parametrize("method", ["fedavg", "syndsurv"])
def test_awkward_sites_work(method, model, seeded_noise):
    study, frame = study_with(method, model=model, missing="impute"), patients(1200)
    frame.loc[:20, "days"] = 0
    frame.loc[100:200, "marker"] = np.nan
    sites = {
        "no events": cohort_of(study, frame[frame.status == "alive"][-40:]),
        "no stage III": cohort_of(study, frame[:600].query("stage != 'III'")),
        "one patient": cohort_of(study, frame[600:601]),
        "plain": cohort_of(study, frame[601:]),
    }
    fitted = federate(study, sites, seed=0).findings.fit
    test = cohort_of(study, patients(1000, seed=1))
    assert score(test.response, fitted.model.curves(test.values), 1000)["c_index"] > 0.6
    if (method, model) == ("fedavg", "cox"):
        assert any("sites without events" in notice for notice in fitted.notices)


@pytest.mark.parametrize(("rare", "terms"), [("III", ["stage=II"]), ("I", ["stage=III"])])
def test_a_rare_level_is_left_out_with_a_notice(rare, terms):
    study, frame = study_with(rounds=2), patients(300)
    frame = pd.concat([frame[frame.stage != rare], frame[frame.stage == rare][:2]])
    findings = federate(study, dealt(study, frame), seed=0).findings
    assert [term for term in findings.fit.model.coefficients().term if term.startswith("stage")] == terms
    assert any(f"have {rare!r}" in notice for notice in findings.assessment.census.notices)


def test_a_number_that_is_nearly_always_zero_gets_no_term():
    study, frame = study_with(rounds=2), patients(300)
    fitted = federate(study, dealt(study, frame.assign(marker=(frame.index < 4) * 3.0)), seed=0).findings.fit
    assert "marker" not in fitted.model.coefficients().term.tolist()
    assert any("'marker'" in notice and "differs from zero" in notice for notice in fitted.notices)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("fedadam", {"server_learning_rate": 10.0}, "loss (rose|still swings).*Lower method.server_learning"),
        ("fedadam", {"server_learning_rate": 1e-5}, "far from converged.*Raise method.server_learning_rate"),
        ("fedavg", {"learning_rate": 1e-6}, "far from converged.*Raise method.learning_rate"),
        ("fedavg", {"learning_rate": 1e-3, "model": "logistic"}, "far from converged"),
        ("fedavg", {"learning_rate": 1e-6, "model": "deephit", "rounds": 3}, "far from converged"),
        ("fedadam", {"server_learning_rate": 1.0, "model": "deepsurv", "rounds": 3}, "loss rose"),
    ],
)
def test_useless_training_fails_and_names_the_setting(method, settings, message):
    study = study_with(method, **settings)
    with pytest.raises(InputError, match=message):
        federate(study, dealt(study, patients(900)), seed=0)


def test_rare_events_are_fitted_or_fail():
    frame = patients(20_000)
    frame = frame.assign(
        status=frame.status.where(frame.days < 12, "alive"), days=frame.days.where(frame.days < 12, 2000)
    )
    study = study_with("fedadam", model="logistic")
    performance = federate(study, dealt(study, frame), seed=0).findings.scored.performance
    assert performance.measures["observed_over_expected"].value == pytest.approx(1, abs=0.1)
    with pytest.raises(InputError, match="far from converged"):
        federate(study_with(ridge=0.0, learning_rate=0.2), dealt(study, frame), seed=0)


@pytest.mark.parametrize("method", ["fedavg", "fedadam"])
@pytest.mark.parametrize("seed", range(3))
def test_training_does_not_fail_for_lack_of_any_effect(method, seed):
    study, frame = study_with(method), patients(600, seed)
    frame[["days", "status"]] = patients(600, 99)[["days", "status"]]
    assert abs(federate(study, dealt(study, frame), seed=0).findings.fit.model.weights["coef"]).max() < 0.2


def with_marker(marker, effect):
    """A site of 50 patients, the first of ``marker``, beside a large one."""
    study, frame = study_with(), patients(len(marker)).assign(marker=marker)
    waits = np.random.default_rng(1).exponential(size=len(frame))
    death = 800 * waits * np.exp(-effect * (marker - np.median(marker)))
    frame = frame.assign(days=death.clip(max=4000), status="dead")
    return {"small": cohort_of(study, frame[:50]), "large": cohort_of(study, frame[50:])}


def test_a_few_extreme_patients_do_not_get_a_model_flattened(monkeypatch):
    sites = with_marker(np.append([60, 50], np.random.default_rng(0).uniform(0, 3, 998)), effect=0.6)
    fitted = federate(study_with(), sites, seed=0).findings.fit
    assert fitted.model.curves(sites["small"].values).risk.std() > steepness.LARGEST_SD
    assert not fitted.notices
    monkeypatch.setattr(steepness, "LARGEST_SD", 1e9)
    assert federate(study_with(), sites, seed=0).findings.fit.model.description == fitted.model.description


def test_a_fit_that_a_site_flattened_says_so():
    random = np.random.default_rng(0)
    sites = with_marker(np.append(random.uniform(0, 60, 50), random.uniform(28, 32, 950)), effect=0.5)
    assert "steeper than some sites allow" in federate(study_with(), sites, seed=0).findings.fit.notices[0]


def test_a_study_without_events_is_refused():
    sites = dealt(study_with(), patients(90))
    sites = {name: Cohort.of(site.values, site.time, site.event & False) for name, site in sites.items()}
    with pytest.raises(InputError, match="no site has an event"):
        federate(study_with(), sites, seed=0)
