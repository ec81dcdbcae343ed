"""Files of format 1, made from generated patients. Every later release must open them whole."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedsurv import load_model
from fedsurv.coordination.job import Job
from fedsurv.output.run_folder import run_into
from fedsurv.protocol.plan import Plan
from fedsurv.study import load_study
from fedsurv.tables.expression import Source
from fedsurv.tables.intake import read_cohort
from fedsurv_client.home.approvals import Approvals
from fedsurv_client.home.digests import combined, patient_digests
from fedsurv_client.home.home import Home
from fedsurv_client.home.ledger import Ledger, layout_of, question_of
from fedsurv_server.app import run_job
from fedsurv_server.federation.registry import Federation
from fedsurv_server.simulation.in_process import InProcessGrid
from processes import cli
from support import patients


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("stored"), tmp_path / "stored")


def test_a_model_predicts_as_it_did(stored):
    expected = pd.read_csv(stored / "predictions.csv")
    survival = load_model(stored / "model").predict_survival(patients(120)[::3][:5], [1000])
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


def test_a_run_resumes_from_its_checkpoints(stored):
    """Later steps depend on floating-point sums, which can differ between machines."""
    for path in sorted((stored / "run/checkpoints").iterdir())[3:]:
        path.unlink()
    roster, asked = Federation(stored / "federation").roster, []

    def answer(message):
        asked.append(message.metadata.message_type)
        raise KeyboardInterrupt

    job = Job(Plan(study=load_study(stored / "cox.toml")), roster.names)
    grid = InProcessGrid(dict.fromkeys(roster.names, answer))
    with pytest.raises(KeyboardInterrupt):
        run_into(stored / "run", job, roster, lambda job: run_job(job, grid), "link", resume=True)
    assert asked == ["query.newton"]
