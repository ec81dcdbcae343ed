"""Files of format 1, made from generated patients. Every later release must open them whole."""

import json
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flwr.app import Message

from consortium import Consortium
from fedsurv import load_model
from fedsurv.coordination.job import Job
from fedsurv.errors import InputError
from fedsurv.link import wire
from fedsurv.output.run_folder import run_into
from fedsurv.protocol.messages import NO_TOTAL, STEP, request_content
from fedsurv.protocol.plan import Plan
from fedsurv.study import load_study
from fedsurv.tables.expression import Source
from fedsurv.tables.intake import read_cohort
from fedsurv_client.answering.gate import Gate
from fedsurv_client.home.approvals import Approvals
from fedsurv_client.home.digests import combined, patient_digests
from fedsurv_client.home.home import Home
from fedsurv_client.home.ledger import Ledger, layout_of, question_of
from fedsurv_client.home.policy import Policy
from fedsurv_server.app import run_job
from fedsurv_server.federation.registry import Federation
from fedsurv_server.simulation.in_process import InProcessGrid
from mock_coordinator import MockCoordinator
from processes import cli
from support import patients


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("stored"), tmp_path / "stored")


def test_a_model_predicts_as_it_did(stored):
    expected = pd.read_csv(stored / "predictions.csv")
    survival = load_model(stored / "model").predict_survival(patients(120)[::3][:5], [1000])
    description = load_model(stored / "model").description
    assert description.model_dump(mode="json", exclude_unset=True) == json.loads(
        (stored / "model/model.json").read_text()
    )
    np.testing.assert_allclose(survival[:, 0], expected.survival_1000)


def test_uploads_can_be_fitted_again(stored):
    cli("fedsurv", "fit", stored / "syndsurv.toml", stored / "uploaded", "--out", stored / "again")
    assert len(pd.read_csv(stored / "again/synthetic.csv")) == 30


def test_a_home_keeps_its_log_approvals_and_charges(stored):
    home, study = Home(stored / "home"), load_study(stored / "syndsurv.toml")
    assert "intact" in cli("fedsurv-site", "log", home.path, "--verify").out
    assert "epsilon 1 of 3" in cli("fedsurv-site", "budget", home.path).out
    cli("fedsurv-site", "preview", home.path, stored / "syndsurv.toml", "--out", stored / "upload.csv")
    approval = Approvals(home).find(Plan(study=load_study(stored / "cox.toml")).hash)
    assert len(Approvals(home).frozen_rows(approval).training) == 40
    assert approval.roster == Federation(stored / "federation").roster.fingerprint

    # Were these hashes to change, the same patients would be charged again.
    patients(120)[::3].to_csv(stored / "table.csv", index=False)
    cohort, [charge] = read_cohort(study, Source(stored / "table.csv")).cohort, Ledger(home).charges()
    assert (charge.question, charge.layout) == (question_of(study), layout_of(study, cohort))
    assert charge.patients == combined(patient_digests(cohort))


def gate_answers(stored, study, run):
    """The stored home has no keys, which neither an upload nor a refusal needs."""
    wire.act_as_coordinator()
    roster = Federation(stored / "federation").roster
    opening = Job(
        Plan(study=load_study(stored / study)), roster.names, run=run, roster=roster.fingerprint
    ).opening
    return Gate(Home(stored / "home")).answer(Message(request_content(opening, 0, NO_TOTAL), 2, STEP))


def approval_of(stored, study):
    return Approvals(Home(stored / "home")).find(Plan(study=load_study(stored / study)).hash)


def test_an_approved_upload_is_sent_at_no_new_cost(stored):
    [charge] = Ledger(Home(stored / "home")).charges()
    reply = gate_answers(stored, "syndsurv.toml", approval_of(stored, "syndsurv.toml").run)
    assert reply.content["config"]["body"] == charge.upload.encode()
    assert "epsilon 1 of 3" in cli("fedsurv-site", "budget", stored / "home").out
    assert "intact" in cli("fedsurv-site", "log", stored / "home", "--verify").out


def test_an_approval_for_sums_says_that_it_must_be_given_again(stored):
    assert "must approve again" in gate_answers(stored, "cox.toml", "a" * 32).error.reason
    assert "approve it again" in cli("fedsurv-site", "status", stored / "home", status=1).out
    table = stored / "table.csv"
    approve = ("fedsurv-site", "approve", stored / "home", stored / "cox.toml", table, "--yes")
    patients(120)[::3].to_csv(table, index=False)
    assert "Every site of the roster sees" in cli(*approve).out
    assert not approval_of(stored, "cox.toml").must_be_given_again


@pytest.mark.parametrize("max_time", [3000, 1500])
@pytest.mark.parametrize(("left_out", "stops"), [((0, 0, 0), False), ((1, 0, 0), True), ((2, 2, 3), False)])
def test_a_history_still_counts(stored, tmp_path, left_out, stops, max_time):
    """Each of three new homes is given the stored one's hashes, and its patients."""
    consortium = Consortium(tmp_path / "consortium")
    for name, rows in zip(consortium.homes, left_out, strict=True):
        shutil.copytree(stored / "home/cohorts", consortium.homes[name] / "cohorts")
        patients(120)[::3][rows:].to_csv(consortium.tables[name], index=False)
    study = consortium.approve((stored / "cox.toml").read_text().replace("3000", str(max_time)))
    with pytest.raises(InputError, match=r"a run under fedsurv 0\.1\.0") if stops else nullcontext():
        MockCoordinator(consortium, study).until("query.moments")


def test_a_policy_keeps_its_limits_and_still_allows_validation(stored):
    methods = [name for name in Policy().methods if name != "syndsurv-joint"]
    assert Home(stored / "home").policy == Policy(methods=methods)


@pytest.mark.parametrize("study", ["cox.toml", "syndsurv.toml"])
def test_an_interrupted_run_resumes_only_if_it_is_of_uploads(stored, study):
    roster, plan = Federation(stored / "federation").roster, Plan(study=load_study(stored / study))
    begun = json.loads((stored / "run/run.json").read_text())
    (stored / "run/run.json").write_text(json.dumps(begun | {"task": plan.hash}))
    grid = InProcessGrid(dict.fromkeys(roster.names, pytest.fail))

    def resume():
        return run_into(
            stored / "run",
            Job(plan, roster.names),
            roster,
            lambda job: run_job(job, grid),
            "link",
            resume=True,
        )

    if plan.upload:
        (stored / "uploaded/uploads").rename(stored / "run/uploads")
        assert set(resume().finished.releases.values()) == {"0.1.0"}
    else:
        with pytest.raises(InputError, match=r"begun by fedsurv 0\.1\.0, and cannot go on"):
            resume()
        assert not (stored / "run/checkpoints").exists()
