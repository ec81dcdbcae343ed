"""syndsurv-joint at real homes: what is approved, when it is charged, and what leaves."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from consortium import Consortium, method
from fedsurv.coordination.exchange import SiteRefused
from fedsurv.errors import InputError
from fedsurv.privacy import gaussian
from fedsurv.protocol.refusals import Refusal
from fedsurv.study import load_study
from fedsurv.synthesis.statistics import Patients
from fedsurv_client.home.home import Home
from fedsurv_client.home.ledger import Ledger
from fedsurv_server.simulation.simulate import federate
from mock_coordinator import Colluder, MockCoordinator
from processes import cli
from support import cohort_of, dealt, patients, study_with

JOINT = method("syndsurv-joint")


def charges(consortium):
    return [len(Ledger(Home(home)).charges()) for home in consortium.homes.values()]


def test_the_approval_states_the_assumption_and_charges_nothing(consortium):
    said = " ".join(consortium.approve_at("site0", consortium.new_file(JOINT)).out.split())
    assert "the coordinator colludes with at most 1 of the other 2 sites" in said
    assert "charged when this site's first share leaves" in said
    assert charges(consortium) == [0, 0, 0]


def test_a_policy_that_lists_only_syndsurv_does_not_allow_it(consortium):
    consortium.set_policy('methods = ["syndsurv"]')
    refused = consortium.approve_at("site0", consortium.new_file(JOINT), status=2)
    assert "syndsurv-joint is not among its methods" in refused.err
    consortium.set_policy('methods = ["syndsurv-joint"]')
    assert Home(consortium.homes["site0"]).policy.methods == ["syndsurv-joint"]


@pytest.mark.parametrize(("sites", "settings"), [(2, {}), (3, {"min_sites": 2})])
def test_it_never_runs_without_masks(tmp_path, sites, settings):
    consortium = Consortium(tmp_path, sites)
    consortium.set_policy("allow_unmasked = true")
    study = consortium.new_file(method("syndsurv-joint", **settings))
    assert "needs at least 3 sites" in consortium.approve_at("site0", study, status=2).err
    assert (
        "needs at least 3"
        in cli("fedsurv", "run", consortium.federation, study, "--out", tmp_path / "o", status=2).err
    )
    with pytest.raises(InputError, match="needs at least 3 sites"):
        federate(load_study(study), dealt(load_study(study), patients(90), sites), 0)


def test_a_site_is_charged_once_before_its_first_share_and_resends_the_same_noise(consortium):
    coordinator = MockCoordinator(consortium, consortium.approve(JOINT))
    coordinator.advance()
    assert charges(consortium) == [0, 0, 0]
    while coordinator.replica.step:
        share = coordinator.ask()
        assert charges(consortium)[0] == 1
        coordinator.restart_sites()
        assert coordinator.ask() == share
        coordinator.advance()
    assert charges(consortium) == [1, 1, 1]
    events = [entry["event"] for entry in consortium.log("site0") if entry.get("step") or "charge" in entry]
    assert events[:4] == ["approved", "request", "charged", "reply"]
    assert "epsilon 1 of 3" in cli("fedsurv-site", "budget", consortium.homes["site0"]).out


def test_a_paid_runs_id_buys_no_new_noise(consortium):
    study = consortium.approve(JOINT)
    MockCoordinator(consortium, study).until("query.noisy").advance()
    shutil.rmtree(consortium.homes["site0"] / "runs")
    consortium.approve_at("site0", study)
    assert MockCoordinator(consortium, study).ask() == Refusal.OTHER_RUN


def test_an_approved_run_keeps_its_budget_from_other_studies(consortium):
    consortium.approve(method("syndsurv-joint", epsilon=2.0))
    for name in ("syndsurv", "syndsurv-joint"):
        other = consortium.new_file(method(name, epsilon=1.5))
        assert "approved and not yet run ('trial')" in consortium.approve_at("site0", other, status=2).err


def test_a_site_without_budget_refuses_before_any_other_is_charged(consortium):
    study = consortium.approve(JOINT)
    consortium.set_policy("lifetime_epsilon = 0.5", ["site2"])
    with pytest.raises(SiteRefused, match="its policy"):
        MockCoordinator(consortium, study).advance()
    assert charges(consortium) == [0, 0, 0]


def test_no_refusal_depends_on_the_rows(consortium):
    """Neither a site of one patient nor a run that differs by one patient from the last is stopped."""
    patients(1).to_csv(consortium.tables["site1"], index=False)
    for run, rows in (("a", 300), ("b", 301)):
        patients(rows).to_csv(consortium.tables["site0"], index=False)
        finished = MockCoordinator(consortium, consortium.approve(JOINT), run).adder.run()
        assert finished.findings.fit.synthetic.totals
    assert charges(consortium) == [2, 2, 2]


def test_the_total_keeps_the_whole_noise_when_a_colluder_adds_none(consortium):
    study = consortium.approve(JOINT)
    honest = pd.concat(pd.read_csv(consortium.tables[name]) for name in ("site0", "site1"))
    rows = Patients.of(load_study(study), cohort_of(load_study(study), honest))
    colluder, scores = Colluder(consortium, study), []
    for _ in range(3):
        total = colluder.collect()
        [query], [answers] = colluder.replica.step.queries, colluder.answers(total)
        for question, answer in zip(query.questions, query.split(answers), strict=True):
            scores += list((answer - question.statistic.exact(rows)) / question.noise.per_site / np.sqrt(2))
        colluder.advance(total)
    assert len(scores) > 50
    assert 0.5 < np.std(scores) < 1.6
    assert all(scores), "a number left without noise"


def test_the_totals_are_the_pooled_patients_sums(monkeypatch):
    monkeypatch.setattr(gaussian, "add_noise", lambda exact, scale: exact)
    study, frame = study_with("syndsurv-joint"), patients(600)
    totals = federate(study, dealt(study, frame), 0).findings.fit.synthetic.totals
    assert sum(totals.life_table.values) == pytest.approx(600)
    assert sum(totals.life_table.values[:8]) == pytest.approx(
        ((frame.status == "dead") & (frame.days <= 3000)).sum()
    )


def test_other_models_are_fitted_to_the_stored_totals(study_file, table_file, tmp_path):
    study_file.write_text(JOINT)
    cli("fedsurv", "simulate", study_file, table_file, "--sites", 4, "--out", tmp_path / "first")
    fit = ("fedsurv", "fit", study_file, tmp_path / "first", "--out", tmp_path / "again", "--set")
    assert "differs in method.epsilon" in cli(*fit, "method.epsilon=2", status=2).err
    assert "holds a run of syndsurv-joint" in cli(*fit, "method.name=syndsurv", status=2).err
    cli(*fit, "method.ridge=0.1")
    first, again = (pd.read_csv(tmp_path / name / "coefficients.csv") for name in ("first", "again"))
    pd.testing.assert_series_equal(first.coef, again.coef)
    assert abs(again.model_coef).sum() < abs(first.model_coef).sum()
    privacy = json.loads((tmp_path / "again/results.json").read_text())["privacy"]
    assert (privacy["epsilon"], privacy["masked"], privacy["colluding_sites"]) == (1, True, 1)


def test_the_totals_outlast_a_fit_that_fails(consortium, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise InputError("no fit")

    study = consortium.approve(JOINT)
    monkeypatch.setattr("fedsurv.analyses.syndsurv.fit_central", fail)
    with pytest.raises(InputError, match="no fit"):
        MockCoordinator(consortium, study, out=tmp_path / "out").adder.run()
    monkeypatch.undo()
    cli("fedsurv", "fit", study, tmp_path / "out", "--out", tmp_path / "again")
    assert len(pd.read_csv(tmp_path / "again/synthetic.csv")) == 30_000
