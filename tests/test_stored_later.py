"""Files of the formats that release 0.2 added, made from generated patients. The home has lost its keys."""

import json
import shutil
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import pytest

import fedsurv
from consortium import Consortium
from fedsurv.errors import InputError
from fedsurv.output.run_folder import sites_of_run
from fedsurv.protocol.plan import Plan
from fedsurv.study import load_study
from fedsurv_client.home.approvals import Approvals
from fedsurv_client.home.history import history_damage
from fedsurv_client.home.home import Home
from fedsurv_client.home.offers import Offers
from fedsurv_client.home.policy import Policy
from fedsurv_client.home.pulse import line_state
from fedsurv_client.home.restoring import require_up_to_date
from fedsurv_client.home.runs import RunRecord
from fedsurv_server.federation.desk import Desk
from fedsurv_server.federation.registry import Federation
from mock_coordinator import MockCoordinator
from processes import cli
from support import patients

SITES = ["site0", "site1", "site2"]


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("stored") / "0.2", tmp_path / "stored")


def test_a_home_opens_whole(stored):
    home = Home(stored / "home")
    assert "intact" in cli("fedsurv-site", "log", home.path, "--verify").out
    assert "epsilon 2 of 3" in cli("fedsurv-site", "budget", home.path).out
    assert home.policy == Policy()
    assert len(Approvals(home).all()) == 4
    assert [each.plan.purpose for each in Offers(home).all()] == ["syndsurv-joint"]
    assert line_state(home)
    assert not history_damage(home)
    require_up_to_date(home)
    cli("fedsurv-site", "record", home.path, stored / "plan.toml", "--out", stored / "record.html")
    assert "Data protection office" in (stored / "record.html").read_text()


def test_an_interrupted_run_keeps_its_approval_rows_and_totals(stored):
    home, plan = Home(stored / "home"), Plan(study=load_study(stored / "fedavg.toml"))
    approval = Approvals(home).find(plan.hash)
    assert approval.settings == plan.settings
    assert Approvals(home).frozen_rows(approval).training.patients == approval.patients
    record = RunRecord(home, approval.run)
    assert all(record.totals.load(step).content for step in range(record.state().answer.step))


@pytest.mark.parametrize(("age", "stops"), [(61, True), (50, False)])
def test_the_groups_of_a_history_still_count(stored, tmp_path, age, stops):
    """One new home is given the stored history. Few of its patients are of 60, and not yet 61."""
    frame = patients(240)
    assert 0 < frame[::3].age.between(60, 61, inclusive="left").sum() < 5
    consortium = Consortium(tmp_path / "consortium", sites=1, frame=frame[::3])
    consortium.set_policy(Policy(allow_unmasked=True).to_toml())
    history = shutil.copytree(stored / "home/history", consortium.homes["site0"] / "history")
    (history / f"{'a' * 32}.json").unlink()
    text = (stored / "plan.toml").read_text().split("[analyses")[0] + f'where = "age >= {age}"\n'
    with pytest.raises(InputError, match="from a group of") if stops else nullcontext():
        MockCoordinator(consortium, consortium.approve(text), "b").until("query.counts")


def test_signed_uploads_and_joint_totals_can_be_fitted(stored):
    files = stored.glob("uploads/*")
    cli("fedsurv", "receive", stored / "federation", stored / "syndsurv.toml", *files, "--out", stored / "a")
    assert len(pd.read_csv(stored / "a/synthetic.csv")) == 30
    cli("fedsurv", "fit", stored / "joint.toml", stored / "joint", "--out", stored / "b")
    assert len(fedsurv.load_results(stored / "b").tables["coefficients"]) == 5


def test_a_coordinator_keeps_its_results_sightings_and_reports(stored):
    run, sites = sites_of_run(stored / "plan")
    assert sites == SITES
    older = fedsurv.load_results(stored / "plan").analyses["older"].tables["coefficients"]
    assert older.coef.tolist() == pytest.approx(
        pd.read_csv(stored / "plan/analyses/older/coefficients.csv").coef
    )
    federation = Federation(stored / "federation")
    desk = Desk(federation)
    assert all(desk.last_seen(card).position for card in federation.roster.cards)
    assert desk._report("site0", json.dumps({"run": run}).encode()) == b"<p>A report</p>"
