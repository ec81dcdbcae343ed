"""Intervals that allow for the privacy noise, and what is said where it drowns the effects."""

import json

import numpy as np
import pandas as pd
import pytest

from fedsurv import load_model
from fedsurv.study import Categorical
from fedsurv.synthesis.forecast import too_small
from fedsurv.synthesis.generator import Generator
from fedsurv.synthesis.release import release_statistics
from processes import cli
from support import TRUE_COEFFICIENTS, dealt, patients, study_with

pytestmark = pytest.mark.usefixtures("seeded_noise")
TRUTH = np.array(list(TRUE_COEFFICIENTS.values()))


@pytest.mark.parametrize("name", ["syndsurv", "syndsurv-joint"])
def test_errors_are_as_large_as_the_standard_errors_say(name):
    study, scores = study_with(name), []
    for seed in range(24):
        sites = list(dealt(study, patients(1500, seed)).values())
        groups = [sites] if study.method.joint else [[site] for site in sites]
        released = [release_statistics(study, group, len(group)) for group in groups]
        estimates = Generator(study, released, np.random.default_rng(seed)).hazard_ratios()
        scores.append((estimates.coef - TRUTH) / estimates.se)
    assert 0.75 < np.std(scores) < 1.2
    assert abs(np.mean(scores * np.sign(TRUTH))) < 0.3, "the estimates are shrunk or inflated"


def simulated(study_file, table_file, out, *settings):
    options = [part for setting in settings for part in ("--set", f"method.{setting}")]
    done = cli("fedsurv", "simulate", study_file, table_file, "--sites", 3, "--out", out, *options)
    return done, pd.read_csv(out / "coefficients.csv", index_col="term")


@pytest.mark.parametrize("name", ["syndsurv", "syndsurv-joint"])
def test_the_table_has_intervals_and_the_models_own_coefficients(study_file, table_file, tmp_path, name):
    patients(4000).to_csv(table_file, index=False)
    done, table = simulated(study_file, table_file, tmp_path / "out", f"name={name}")
    assert (abs(table.coef - TRUTH) < 3.3 * table.se).all()
    np.testing.assert_allclose(table.upper - table.coef, 1.959964 * table.se, rtol=1e-5)
    np.testing.assert_allclose(table.model_coef, load_model(tmp_path / "out/model").coefficients().coef)
    assert "both sampling and the privacy noise" in (tmp_path / "out/report.html").read_text()
    assert "too small" not in done.err
    assert "nothing to say" not in done.err


@pytest.mark.parametrize("name", ["syndsurv", "syndsurv-joint"])
def test_noise_that_drowns_the_effects_is_named(study_file, table_file, tmp_path, name):
    done, table = simulated(study_file, table_file, tmp_path / "out", f"name={name}", "epsilon=0.05")
    assert "The sites are too small for 5 terms at epsilon = 0.05" in done.err
    assert "nothing to say about the effect of any term" in (tmp_path / "out/report.html").read_text()
    assert table.p.isna().all()
    assert table.model_coef.notna().all()
    assert json.loads((tmp_path / "out/results.json").read_text())["privacy"]["differentially_private"]


def test_each_remedy_for_small_sites_ends_the_warning():
    def warnings(rows, name="syndsurv", epsilon=1.0, levels=20):
        study = study_with(name, epsilon=epsilon)
        sites = list(dealt(study, patients(rows), 8).values())
        stage = Categorical(levels=tuple(range(levels)))
        return too_small(study.model_copy(update={"covariates": study.covariates | {"stage": stage}}), sites)

    [warning] = warnings(1600)
    remedies = (
        "syndsurv-joint; epsilon = 2, if the sites' policies allow it; at most 14 terms; about 1.5 times as"
    )
    assert remedies in warning
    assert not warnings(1600, "syndsurv-joint")
    assert not warnings(1600, epsilon=2.0)
    assert not warnings(1600, levels=12)
    assert not warnings(2400)


@pytest.mark.parametrize(
    ("rate", "treated_leave_by", "horizon"),
    [(1 / 1000, 600, 1000), (1 / 10, 6000, 6)],
    ids=["one arm is followed briefly", "all events come early"],
)
def test_awkward_follow_up_leaves_no_bias(rate, treated_leave_by, horizon):
    study, scores = study_with("syndsurv-joint", epsilon=3.0), []
    study = study.model_copy(update={"outcome": study.outcome.model_copy(update={"horizon": horizon})})
    for seed in range(4):
        frame, random = patients(6000, seed), np.random.default_rng(seed + 50)
        death = random.exponential(1 / rate / np.exp(0.7 * frame.treated + 0.04 * (frame.age - 60)))
        leaves = random.uniform(0, np.where(frame.treated, treated_leave_by, 6000))
        frame = frame.assign(days=np.minimum(death, leaves), status=np.where(death < leaves, "dead", "alive"))
        totals = release_statistics(study, list(dealt(study, frame).values()), 3)
        estimates = Generator(study, [totals], random).hazard_ratios()
        scores.append(((estimates.coef - [0.04, 0, 0, 0, 0.7]) / estimates.se)[[0, 4]])
    assert (abs(np.mean(scores, axis=0)) < 1.5).all()
