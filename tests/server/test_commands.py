"""simulate, fit, predict and demo, as a user runs them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter

from fedsurv import load_model
from fedsurv.models.central import fit_central
from processes import cli
from support import TRUE_COEFFICIENTS, cohort_of, patients, study_with, succeed

FEDAVG = ("--set", "method.name=fedavg", "--set", "method.rounds=10")


@pytest.fixture
def simulate(study_file, table_file, tmp_path):
    def run(*options, out="out", status=0):
        done = cli(
            "fedsurv", "simulate", study_file, table_file, "--out", tmp_path / out, *options, status=status
        )
        return done.err if status else json.loads((tmp_path / out / "results.json").read_text())

    return run


def test_the_demo_runs_both_methods(tmp_path):
    printed = succeed("fedsurv", "demo", cwd=tmp_path).stdout
    for method in ("syndsurv", "fedavg"):
        results = json.loads((tmp_path / "fedsurv-demo" / method / "results.json").read_text())
        assert (results["transport"], len(results["sites"])) == ("link", 3)
        assert results["metrics"]["federated"]["c_index"]["mean"] > 0.74
        assert f"fedsurv-demo/{method}/report.html" in printed
    assert re.search(r"Round trips +1 +59 ", printed)


def test_simulate_writes_the_output_folder(simulate, tmp_path):
    results = simulate("--sites", 3, "--repeats", 2)
    assert results["privacy"] == {
        "differentially_private": True,
        "epsilon": 1,
        "delta": 1e-6,
        "generator": "private",
    }
    assert list(results["metrics"]) == ["federated", "pooled", "isolated"]
    for arm in results["metrics"].values():
        assert list(arm) == ["c_index", "harrell_c", "td_auc", "brier", "ibs"]
        assert all(0 < metric["mean"] < 1 and metric["se"] > 0 for metric in arm.values())
    synthetic = pd.read_csv(tmp_path / "out/synthetic.csv")
    assert list(synthetic) == ["site", "age", "marker", "stage", "treated", "days", "status"]
    assert synthetic.site.value_counts().tolist() == [1000] * 3
    assert pd.read_csv(tmp_path / "out/coefficients.csv").term.tolist() == list(TRUE_COEFFICIENTS)
    assert not re.search(r'(src|href)="(?!data:)', (tmp_path / "out/report.html").read_text())


def test_the_seed_fixes_a_fedavg_simulation(simulate):
    first, again, other = (
        simulate("--sites", 3, *FEDAVG, "--seed", s, out=f"o{n}") for n, s in enumerate((1, 1, 2))
    )
    assert first == again
    assert first["metrics"] != other["metrics"]


def test_test_rows_are_not_trained_on_and_may_be_followed_longer(simulate, table_file, tmp_path):
    frame = patients(600).assign(centre=lambda frame: frame.index % 3, part=["train"] * 400 + ["Test"] * 200)
    frame.loc[(frame.part == "train") & (frame.days > 800), ["days", "status"]] = 800, "alive"
    frame.to_csv(table_file, index=False)
    results = simulate("--site-column", "centre", "--split-column", "part", *FEDAVG)
    assert all(metric["mean"] > 0 for arm in results["metrics"].values() for metric in arm.values())
    frame[:400].to_csv(table_file, index=False)
    assert simulate("--site-column", "centre", "--test-fraction", 0, *FEDAVG, out="all")["metrics"] == {}
    assert (tmp_path / "out/coefficients.csv").read_text() == (tmp_path / "all/coefficients.csv").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "either --sites or --site-column"),
        (["--sites", 2, "--test-fraction", 1], "below 1"),
        (["--sites", 900], "cannot be dealt"),
        (["--site-column", "centre"], "column 'centre': missing"),
        (["--sites", 2, "--split-column", "stage"], "neither 'train' nor 'test'"),
    ],
)
def test_bad_options_are_explained(simulate, options, message):
    assert message in simulate(*options, status=2)


@pytest.mark.parametrize("deadline", ["0", "nan", "1e9"])
def test_a_deadline_is_from_a_second_to_a_year(consortium, study_file, tmp_path, deadline):
    run = ("fedsurv", "run", consortium.federation, study_file, "--out", tmp_path / "out")
    assert "--deadline must be" in cli(*run, "--deadline", deadline, status=2).err


def test_leave_site_out_tests_on_each_site_in_turn(simulate, table_file, tmp_path):
    frame = patients(600).assign(centre=["a", "b", "c"] * 200)
    frame.to_csv(table_file, index=False)
    results = simulate("--site-column", "centre", "--leave-site-out", "--set", "method.name=cox")
    splits = pd.read_csv(tmp_path / "out/splits.csv").query("arm == 'federated'").set_index("split").c_index
    assert results["metrics"]["federated"]["c_index"]["mean"] == pytest.approx(splits[["a", "b", "c"]].mean())
    assert len(results["sites"]) == 3
    assert results["validation"]["rows"] == "site left out"
    validation = pd.read_csv(tmp_path / "out/validation.csv").set_index(["site", "measure"])
    assert (
        set(validation.rows) == set(pd.read_csv(tmp_path / "out/calibration.csv").rows) == {"site left out"}
    )
    assert set(pd.read_csv(tmp_path / "out/curves.csv").rows) == {"training"}
    frame.assign(part=np.where(frame.centre == "b", "test", "train")).to_csv(table_file, index=False)
    alone = simulate("--site-column", "centre", "--split-column", "part", "--set", "method.name=cox", out="b")
    assert alone["metrics"]["federated"]["c_index"]["mean"] == pytest.approx(splits["b"])
    assert any("default policy would refuse" in notice for notice in alone["notices"])
    own = frame[frame.centre == "b"]
    expected = 1 - load_model(tmp_path / "b/model").predict_survival(own, [1000]).mean()
    observed = 1 - KaplanMeierFitter().fit(own.days, own.status == "dead").predict(1000)
    assert validation.value["b", "observed_over_expected"] == pytest.approx(observed / expected)


def test_a_centre_that_loses_all_its_rows_is_named(simulate, table_file):
    frame = patients(600).assign(centre=["a", "b", "c", "d", "e"] * 120)
    frame.assign(marker=frame.marker.where(frame.centre != "b")).to_csv(table_file, index=False)
    results = simulate("--site-column", "centre", "--set", "method.name=cox")
    assert any("Every row was left out at 'b'" in notice for notice in results["notices"])


def test_a_rare_level_gets_no_prediction_and_the_others_are_as_without_it(simulate, table_file, tmp_path):
    frame = patients(600).query("stage != 'III'").assign(centre=lambda frame: frame.index % 3)
    frame.to_csv(table_file, index=False)
    options = ("--site-column", "centre", "--test-fraction", 0, "--set", "method.name=cox")
    simulate(*options, out="without")
    pd.concat([frame, frame[:2].assign(stage="III", centre=[0, 3])]).to_csv(table_file, index=False)
    notices = " ".join(simulate(*options)["notices"])
    assert re.search("have 'III'.*merge that level.*Every row was left out at '3'", notices)
    for name in ("coefficients.csv", "curves.csv"):
        pd.testing.assert_frame_equal(*(pd.read_csv(tmp_path / out / name) for out in ("out", "without")))
    assert pd.read_csv(tmp_path / "out/flow.csv").set_index("step").rows["With a rare level"] == "<5"
    predict = ("fedsurv", "predict", tmp_path / "out/model", table_file, "--out", tmp_path / "predicted.csv")
    assert "training patients had stage=III for an estimate: 2" in cli(*predict).err
    assert pd.read_csv(tmp_path / "predicted.csv").risk.isna().tolist() == [False] * len(frame) + [True] * 2


def test_predict_conditions_on_being_event_free(simulate, table_file, tmp_path):
    simulate("--sites", 3, "--set", "method.name=cox")
    predict = ("fedsurv", "predict", tmp_path / "out/model", table_file, "--times", "400,1000", "--out")
    cli(*predict, tmp_path / "plain.csv")
    cli(*predict, tmp_path / "from.csv", "--from", 400)
    plain, conditional = pd.read_csv(tmp_path / "plain.csv"), pd.read_csv(tmp_path / "from.csv")
    np.testing.assert_allclose(conditional.survival_1000_from_400, plain.survival_1000 / plain.survival_400)
    assert "400 is earlier" in cli(*predict, tmp_path / "late.csv", "--from", 500, status=2).err


def test_earlier_results_are_not_overwritten(simulate):
    simulate("--sites", 2, *FEDAVG)
    assert "already in use" in simulate("--sites", 2, status=2)


def test_fit_reuses_stored_uploads(simulate, study_file, table_file, tmp_path):
    simulate("--sites", 3)
    table_file.unlink()
    fit = ("fedsurv", "fit", study_file, tmp_path / "out", "--out")
    cli(*fit, tmp_path / "same")
    for name in ("synthetic.csv", "coefficients.csv"):
        assert (tmp_path / "same" / name).read_text() == (tmp_path / "out" / name).read_text()
    cli(*fit, tmp_path / "sparse", "--set", "method.lasso=5")
    assert not pd.read_csv(tmp_path / "sparse/coefficients.csv").coef.any()
    assert "method.epsilon" in cli(*fit, tmp_path / "x", "--set", "method.epsilon=0.1", status=2).err


def test_predict_keeps_the_rows_in_order(simulate, table_file, tmp_path):
    simulate("--sites", 2, *FEDAVG)
    new = patients(20, seed=5).drop(columns=["days", "status"]).iloc[:, ::-1]
    new.loc[3, "age"] = np.nan
    new.to_csv(table_file, index=False)
    predict = ("fedsurv", "predict", tmp_path / "out/model", table_file, "--out")
    assert "missing covariate: 1" in cli(*predict, tmp_path / "p.csv", "--times", "365,1826").err
    written, model = pd.read_csv(tmp_path / "p.csv"), load_model(tmp_path / "out/model")
    assert list(written) == ["risk", "survival_365", "survival_1826"]
    assert written.risk.isna().tolist() == [row == 3 for row in range(20)]
    np.testing.assert_allclose(
        written, np.column_stack([model.predict(new), model.predict_survival(new, [365, 1826])])
    )
    cli(*predict, tmp_path / "w.csv", "--times", 1, "--times", 2, "--what-if", "age=50", "--what-if", "stage")
    varied = pd.read_csv(tmp_path / "w.csv")
    assert {"survival_1", "survival_2_if_age=50"} <= set(varied)
    np.testing.assert_allclose(varied["risk_if_stage=II"], model.predict(new.assign(stage="II")))
    assert "from 0 to 3000 days" in cli(*predict, tmp_path / "q.csv", "--times", "4000", status=2).err
    assert "exists already" in cli(*predict, table_file, status=2).err


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_a_wholly_empty_row_keeps_its_place_in_the_predictions(missing, tmp_path):
    study = study_with("cox", missing=missing)
    model = fit_central(study, cohort_of(study, patients(200)), seed=0).model
    model.save(tmp_path / "model")
    new = patients(9, seed=5).reindex([-1, 0, 1, -2, -3, *range(2, 9)]).reset_index(drop=True)
    ending_empty = new.reindex(range(len(new) + 1))
    files = {
        "plain.csv": (new, lambda path: new.to_csv(path, index=False)),
        "leftovers.csv": (new, lambda path: ending_empty.to_csv(path, index=False)),
        "book.xlsx": (new, lambda path: new.to_excel(path, index=False, startrow=2)),
        "typed.parquet": (ending_empty, ending_empty.to_parquet),
    }
    for number, ending in enumerate(["\n\n", "\r\n\r\n\r\n", "\r\r\n", "\r\r"]):
        spaced = new.to_csv(index=False).replace("\n", ending).encode()
        files[f"spaced{number}.csv"] = (new, lambda path, spaced=spaced: path.write_bytes(spaced))
    for name, (meant, write) in files.items():
        write(tmp_path / name)
        cli("fedsurv", "predict", tmp_path / "model", tmp_path / name, "--out", tmp_path / f"{name}.out")
        np.testing.assert_allclose(
            pd.read_csv(tmp_path / f"{name}.out").risk, model.predict(meant), err_msg=name
        )


def test_help_and_sites_of_linear_models_do_not_load_torch():
    program = (
        "import sys, fedsurv_server.cli, fedsurv_client.cli; assert 'numpy' not in sys.modules\n"
        "from support import *; from fedsurv.synthesis.upload import make_upload\n"
        "study = study_with('syndsurv'); make_upload(study, cohort_of(study, patients(50)))\n"
        "from fedsurv_server.simulation.simulate import federate\n"
        "study = study_with(rounds=1); federate(study, dealt(study, patients(90)), 0)\n"
        "import fedsurv_client.answering.service, fedsurv_client.approving.approve\n"
        "assert not {'torch', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[1], check=True)
