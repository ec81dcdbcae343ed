"""compare, importance and what-if."""

import json

import numpy as np
import pandas as pd
import pytest

from consortium import method
from fedsurv import load_model
from fedsurv_server.comparison.trials import corrected_interval
from processes import cli
from support import patients


def compare(study_file, table_file, *options):
    out = study_file.with_name("out")
    printed = cli("fedsurv", "compare", study_file, table_file, "--out", out, *options).out
    return printed, out


def test_it_says_plainly_when_nothing_beats_cox(study_file, table_file):
    printed, out = compare(study_file, table_file, "--models", "tree,rsf", "--repeats", 4, "--jobs", 2)
    assert "No model beats Cox" in printed
    assert "No model beats Cox" in (out / "report.html").read_text()
    metrics = json.loads((out / "results.json").read_text())["metrics"]
    splits = pd.read_csv(out / "splits.csv")
    assert list(metrics) == ["cox", "tree", "rsf"]
    wide = splits.pivot(index="split", columns="model", values="c_index")
    difference = (
        pd.read_csv(out / "differences.csv").query("model == 'rsf' and metric == 'c_index'").difference
    )
    assert difference.item() == pytest.approx((wide.rsf - wide.cox).mean())
    assert metrics["rsf"]["c_index"]["mean"] == pytest.approx(wide.rsf.mean())


def test_it_names_a_winner_and_what_it_relies_on(study_file, table_file):
    frame = patients(1000)
    days = 3000 * np.random.default_rng(1).exponential(size=1000) / np.exp(((frame.age - 60) / 11) ** 2)
    frame.assign(days=days, status="dead").to_csv(table_file, index=False)
    printed, out = compare(study_file, table_file, "--models", "bagged-trees", "--repeats", 5, "--jobs", 1)
    assert "Better than Cox on the C-index: bagged-trees" in printed
    importance = pd.read_csv(out / "importance.csv").query("model != 'cox'").set_index("covariate").importance
    assert importance["age"] > 0.1 > 5 * importance.drop("age").abs().max()


def test_a_few_events_are_not_counted_in_the_report(study_file, table_file):
    patients(400).assign(status=["dead"] * 4 + ["alive"] * 396).to_csv(table_file, index=False)
    _, out = compare(study_file, table_file, "--models", "cox", "--repeats", 2, "--jobs", 1)
    assert "400 patients with &lt;5 events" in (out / "report.html").read_text()


def test_an_unknown_model_is_refused(study_file, table_file):
    arguments = (
        "compare",
        study_file,
        table_file,
        "--models",
        "forest",
        "--out",
        study_file.with_name("out"),
    )
    assert "'forest' is not a survival model" in cli("fedsurv", *arguments, status=2).err


def test_strata_are_not_silently_dropped(study_file, table_file):
    study_file.write_text(method("cox", strata=["stage"]))
    arguments = ("compare", study_file, table_file, "--out", study_file.with_name("out"))
    assert "strata" in cli("fedsurv", *arguments, status=2).err


def test_the_interval_covers_although_splits_overlap():
    """Each patient's score is pure noise, so the true difference is zero."""
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        scores = random.normal(size=200)
        mean, margin = corrected_interval(
            np.array([random.permutation(scores)[:50].mean() for _ in range(30)]), 0.25, 0.95
        )
        covered.append(abs(mean) < margin)
    assert 0.9 < np.mean(covered) < 0.99


def test_what_if_and_importance_work_on_a_stored_forest(study_file, table_file, tmp_path, seeded_noise):
    options = (
        "--sites",
        1,
        "--set",
        "method.model=bagged-trees",
        "--set",
        "method.epsilon=10",
        "--out",
        tmp_path / "run",
    )
    cli("fedsurv", "simulate", study_file, table_file, *options)
    predict = ("fedsurv", "predict", tmp_path / "run/model", table_file, "--out")
    frame = pd.read_csv(table_file)
    assert "association" in cli(*predict, tmp_path / "a.csv", "--what-if", "stage").err
    cli(*predict, tmp_path / "b.csv", "--what-if", "age=50,70")
    model, by_stage, by_age = (
        load_model(tmp_path / "run/model"),
        *(pd.read_csv(tmp_path / f"{n}.csv") for n in "ab"),
    )
    np.testing.assert_allclose(by_stage["risk_if_stage=III"], model.predict(frame.assign(stage="III")))
    np.testing.assert_allclose(by_stage.risk, model.predict(frame))
    assert by_age["survival_1000_if_age=70"].mean() < by_age["survival_1000_if_age=50"].mean()
    for wrong, message in (("age", "needs values"), ("age=500", "outside"), ("sex", "not among")):
        assert message in cli(*predict, tmp_path / "c.csv", "--what-if", wrong, status=2).err
    cli("fedsurv", "importance", tmp_path / "run/model", table_file, "--out", tmp_path / "i.csv")
    assert pd.read_csv(tmp_path / "i.csv").set_index("covariate").importance["age"] > 0.01
