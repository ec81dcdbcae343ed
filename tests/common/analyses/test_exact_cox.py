"""The exact Cox model under masks, against values frozen from R by reference/make.R."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines import CoxPHFitter

from fedsurv.errors import InputError
from fedsurv.results.forest import forest_rows
from fedsurv.results.rehearsal import SplitOptions
from fedsurv.results.summary import summary
from fedsurv.results.tables import build_tables
from fedsurv.study import Study
from fedsurv.tables.table import Table
from fedsurv_server.simulation.simulate import simulate
from frozen_r import PATIENTS, R, agree

COVARIATES = {
    "age": {"range": [0, 120]},
    "big": {"range": [0, 100_000]},
    "stage": {"levels": ["I", "II", "III"]},
    "treated": {"levels": [0, 1]},
}
OUTCOME = {"time": "time", "unit": "months", "event": "status", "event_values": [1], "censored_values": [0]}
CASES = {
    "plain": {},
    "single": {"covariates": {"big": COVARIATES["big"]}},
    "strata": {"strata": ["stage"]},
    "entry": {"entry": "start"},
}


def written(results):
    return json.loads(summary(results).to_json())


def fit(frame=PATIENTS, covariates=COVARIATES, entry=None, masked=True, **method):
    outcome = OUTCOME | {"max_time": 60, "horizon": 24, "entry": entry}
    study = Study.model_validate(
        {"name": "r", "outcome": outcome, "covariates": covariates, "method": {"name": "cox", **method}}
    )
    results = simulate(study, Table("r", frame), SplitOptions(site_column="site", test_fraction=0))
    assert results.privacy.masked == masked
    return results, build_tables(results)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("name", CASES)
def test_the_fit_matches_r(name, ties):
    """The patients have a covariate near 20,000, a site without events and a level missing at one site."""
    (results, tables), case = fit(**CASES[name], ties=ties), f"{name} {ties}"
    for column in ("coef", "se", "robust_se", "p"):
        agree(tables["coefficients"][column], R[case, column])
    cox = written(results)["cox"]
    agree([cox["null_log_likelihood"], cox["log_likelihood"]], R[case, "loglik"])
    agree(cox["tests"]["likelihood_ratio"]["chi_square"], 2 * np.diff(R[case, "loglik"]))
    agree(cox["tests"]["wald"]["chi_square"], R[case, "wald"][0])
    agree(tables["tests"].query("test == 'Proportional hazards'").chi_square, R[case, "zph"])
    if name != "strata":  # R pairs patients only within the further strata too
        concordance = results.performance.measures["harrell_c"]
        agree([concordance.value, concordance.se], R[case, "concordance"])


def test_robust_errors_drive_the_intervals_and_the_wald_test():
    results, tables = fit(robust=True)
    coef, se = R["plain efron", "coef"], R["plain efron", "robust_se"]
    agree(tables["coefficients"].hazard_ratio_upper, np.exp(coef + 1.959963985 * se))
    agree(written(results)["cox"]["tests"]["wald"]["chi_square"], R["plain efron", "wald"][1])


def test_the_log_rank_test_matches_survdiff():
    tests = written(fit()[0])["log_rank"]
    for column, df in (("stage", 2), ("treated", 1)):
        agree(tests[column]["chi_square"], R["logrank", column])
        assert tests[column]["df"] == df


def test_a_ridge_matches_r_and_gives_no_p_values():
    coefficients = fit(covariates={name: COVARIATES[name] for name in ("age", "big")}, ridge=0.1)[1][
        "coefficients"
    ]
    agree(coefficients.coef, R["ridge", "coef"])
    assert "p" not in coefficients


def test_collinear_columns_are_named_and_change_nothing_else():
    frame = PATIENTS.assign(months=12 * PATIENTS.age + 3, at_a=(PATIENTS.site == "a") * 1.0, same=5)
    results, tables = fit(
        frame, COVARIATES | {name: {"range": [0, 2000]} for name in ("months", "at_a", "same")}
    )
    assert any("'months', 'at_a', 'same': collinear" in notice for notice in results.notices)
    agree(tables["coefficients"].coef, [*R["plain efron", "coef"], np.nan, np.nan, np.nan])
    agree(tables["coefficients"].se[:5], R["plain efron", "se"])


@pytest.mark.parametrize("marked_status", [0, 1])
def test_separation_is_named_and_gets_no_interval(marked_status):
    marked = (PATIENTS.status == 0) & (PATIENTS.index < 60) if marked_status == 0 else PATIENTS.status == 1
    results, tables = fit(PATIENTS.assign(flag=marked * 1), COVARIATES | {"flag": {"levels": [0, 1]}})
    assert any("of 'flag=1' may be infinite" in notice for notice in results.notices)
    assert tables["coefficients"].p.isna().tolist() == [False] * 5 + [True]
    assert tables["coefficients"].hazard_ratio.isna().tolist() == [False] * 5 + [True]
    assert str(forest_rows(results.fit, tables["coefficients"])[-1].ratio) == "not estimable"


def test_an_entry_after_the_end_is_named():
    with pytest.raises(InputError, match=r"column 'start'.*later than the patient's 'time'"):
        fit(PATIENTS.assign(start=PATIENTS.time + 1), entry="start")


@pytest.mark.parametrize("case", ["strata", "entry"])
def test_predicted_survival_is_near_a_pooled_fits(case):
    frame = PATIENTS.query("start < time").assign(
        site=lambda frame: frame.index % 3, big=lambda frame: frame.big - 19_000
    )
    model = fit(frame, **CASES[case])[0].finished.findings.fit.model
    options = {"strata": "stage"} if case == "strata" else {"entry_col": "start"}
    formula = "age + big + treated" + (" + stage" if case == "entry" else "")
    pooled = CoxPHFitter().fit(frame, "time", "status", formula=formula, **options)
    if case == "entry":  # lifelines' baseline ignores entry, so Breslow's is written out
        risk = pooled.predict_partial_hazard(frame)
        deaths = frame.time[(frame.status == 1) & (frame.time <= 24)]
        expected = np.exp(-risk * sum(1 / risk[(frame.start < t) & (frame.time >= t)].sum() for t in deaths))
    else:
        expected = pooled.predict_survival_function(frame, [24]).iloc[0][frame.index]
    assert np.abs(model.predict_survival(frame, [24])[:, 0] - expected).mean() < 0.02


@settings(max_examples=5)
@given(st.integers(0, 2**32))
def test_the_order_of_rows_and_of_sites_changes_nothing(seed):
    random = np.random.default_rng(seed)
    renamed = dict(zip(PATIENTS.site.unique(), random.permutation(list("wxyz")), strict=True))
    plain = fit()[1]
    shuffled = fit(PATIENTS.sample(frac=1, random_state=random).replace({"site": renamed}))[1]
    for name in ("coefficients", "tests", "curves", "calibration"):
        pd.testing.assert_frame_equal(shuffled[name], plain[name], rtol=1e-9)
    pd.testing.assert_frame_equal(shuffled["validation"][:5], plain["validation"][:5], rtol=1e-9)


def test_survival_under_heavy_ties_matches_r(monkeypatch):
    """At one site, whose baseline is then exactly R's, until it is rounded."""
    frame = PATIENTS.assign(time=np.maximum(np.ceil(PATIENTS.time / 12), 1) * 12, site="one")
    for ties in ("efron", "breslow"):
        rounded = fit(frame, masked=False, ties=ties)[0].fit.model.predict_survival(frame, [12, 24, 36])
        with monkeypatch.context() as patch:
            patch.setattr("fedsurv.analyses.baseline.BASELINE_BITS", 53)
            exact = fit(frame, masked=False, ties=ties)[0].fit.model.predict_survival(frame, [12, 24, 36])
        agree(exact[0], R["survival", ties])
        assert 0 < abs(rounded - exact).max() < 0.0008


def test_one_extreme_risk_under_delayed_entry_does_not_swamp_the_others():
    frame = PATIENTS.assign(crp=np.where(PATIENTS.index == 0, 4000, PATIENTS.age))
    frame.loc[0, ["start", "time", "status"]] = 7, 8, 1
    agree(
        fit(frame, {"crp": {"range": [0, 5000]}}, entry="start")[1]["coefficients"].coef, R["outlier", "coef"]
    )
