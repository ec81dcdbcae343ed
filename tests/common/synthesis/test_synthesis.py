"""What synthetic patients preserve. The truth is known, because the real patients are generated."""

import json

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from scipy import stats

from fedsurv.analyses.syndsurv import fit_synthetic
from fedsurv.stats.metrics import antolini_c
from fedsurv.stats.response import Response
from fedsurv.study import Numeric
from fedsurv.synthesis.upload import check_upload, make_upload
from fedsurv_server.simulation.simulate import federate
from processes import cli
from support import STUDY, TRUE_COEFFICIENTS, cohort_of, dealt, design_matrix, patients, study_with

pytestmark = pytest.mark.usefixtures("seeded_noise")
both_methods = pytest.mark.parametrize("name", ["syndsurv", "syndsurv-joint"])


def with_outcome(frame, death, leaves=3000):
    return frame.assign(days=np.minimum(death, leaves), status=np.where(death <= leaves, "dead", "alive"))


def synthetic_frame(study, frame):
    return federate(study, dealt(study, frame), seed=0).findings.fit.synthetic.rows.to_frame(study)


def cox(frame):
    rows = design_matrix(frame).assign(t=frame.days, e=frame.status == "dead")
    return CoxPHFitter().fit(rows, "t", "e").params_


@pytest.mark.parametrize(("name", "epsilon"), [("syndsurv", 1.0), ("syndsurv-joint", 2.0)])
def test_large_sites_keep_hazard_ratios_curves_and_a_skewed_marginal(name, epsilon):
    study, real = study_with(name, epsilon=epsilon), patients(12_000)
    synthetic = synthetic_frame(study, real)
    error = (cox(synthetic) - pd.Series(TRUE_COEFFICIENTS)) * design_matrix(real).std()
    assert error.abs().max() < 0.08
    times = np.linspace(0, 2900, 30)
    curves = [
        Response.of(rows.days.to_numpy(), (rows.status == "dead").to_numpy()).kaplan_meier(times)
        for rows in (real, synthetic)
    ]
    np.testing.assert_allclose(*curves, atol=0.03)
    assert (synthetic.status == "dead").mean() == pytest.approx(cohort_of(study, real).event.mean(), abs=0.03)
    assert stats.ks_2samp(real.marker, synthetic.marker).statistic < 0.06
    assert stats.skew(synthetic.marker) > 0.9


@pytest.mark.parametrize(
    ("rows", "effects"), [(150, set()), (5000, {"refined", "final", "curved", "drifting"})]
)
def test_the_model_grows_with_the_site(rows, effects):
    study = study_with("syndsurv")
    statistics = make_upload(study, cohort_of(study, patients(rows))).statistics
    assert set(statistics.scores) == {"linear"} | effects
    assert (statistics.histograms is None) == (rows == 150)


def test_deephit_finds_a_u_shaped_effect_that_cox_cannot():
    def u_shaped(rows, seed):
        frame = patients(rows, seed)
        log_risk = 0.6 * ((frame.age - 60) / 11) ** 2 - 0.3 * frame.treated
        return with_outcome(
            frame, 3000 * np.random.default_rng(seed + 9).exponential(size=rows) / np.exp(log_risk)
        )

    study = study_with("syndsurv")
    uploads = {name: make_upload(study, site) for name, site in dealt(study, u_shaped(15_000, 0)).items()}
    test, c_index = cohort_of(study, u_shaped(3000, 1)), {}
    for model in ("cox", "deephit"):
        fitted = fit_synthetic(study_with("syndsurv", model=model), uploads, None, 0, lambda *_: None)
        c_index[model] = antolini_c(test.time, test.event, fitted.model.curves(test.values))
    assert c_index["deephit"] > c_index["cox"] + 0.08


def test_the_joint_method_keeps_an_interaction():
    frame = patients(9000)
    log_risk = 0.05 * (frame.age - 60) * frame.treated + 0.5 * frame.treated
    real = with_outcome(frame, 2500 * np.random.default_rng(1).exponential(size=9000) / np.exp(log_risk))
    synthetic = synthetic_frame(study_with("syndsurv-joint"), real)
    slopes = [
        CoxPHFitter().fit(rows[["age", "days"]].assign(e=rows.status == "dead"), "days", "e").params_.age
        for _, rows in synthetic.groupby("treated", observed=True)
    ]
    assert slopes == pytest.approx([0, 0.05], abs=0.015)


@both_methods
def test_an_effect_that_reverses_over_time_is_kept(name):
    frame = patients(15_000)
    death = 1200 * np.random.default_rng(1).weibull(np.where(frame.treated, 0.7, 1.5))
    synthetic = synthetic_frame(study_with(name), with_outcome(frame, death))
    early = cox(synthetic.assign(status=synthetic.status.where(synthetic.days < 400, "alive")))
    assert early["treated=1"] > 0.3
    assert cox(synthetic[synthetic.days > 1000])["treated=1"] < -0.3


@both_methods
def test_a_covariate_that_only_shortens_follow_up_has_no_effect(name):
    frame = patients(9000)
    death = 9000 * np.random.default_rng(1).exponential(size=9000)
    real = with_outcome(frame, death, leaves=np.where(frame.treated, 700, 2800))
    assert abs(cox(synthetic_frame(study_with(name), real))["treated=1"]) < 0.15


@both_methods
def test_missing_values_do_not_shift_a_mean(name):
    real = patients(9000)
    real["marker"] = real.marker.mask(real.index % 5 < 2)
    synthetic = synthetic_frame(study_with(name, missing="impute"), real)
    assert synthetic.marker.mean() == pytest.approx(real.marker.mean(), abs=0.3)
    assert synthetic.marker.std() == pytest.approx(real.marker.std(), rel=0.2)


@pytest.mark.parametrize("generator", ["private", "paper"])
@pytest.mark.parametrize("columns", [["age"], ["stage"], ["age", "marker", "stage", "treated"]])
@pytest.mark.parametrize(("rows", "epsilon"), [(1, 0.01), (12, 1.0), (700, 100.0)])
def test_rows_have_the_studys_types_levels_and_ranges(generator, columns, rows, epsilon):
    study = study_with("syndsurv", generator=generator, epsilon=epsilon, rows=200, missing="impute")
    covariates = study.covariates | {"age": Numeric(range=(18.0, 100.0), integer=True)}
    study = study.model_copy(update={"covariates": {column: covariates[column] for column in columns}})
    upload = make_upload(study, cohort_of(study, patients(rows).assign(marker=np.nan)))
    check_upload(study, upload)
    assert len(cohort_of(study, upload.cohort.to_frame(study))) == 200


def test_no_output_calls_the_paper_generator_private(study_file, table_file, tmp_path):
    study_file.write_text(STUDY + 'generator = "paper"\nepsilon = 0\n')
    patients(2000).to_csv(table_file, index=False)
    done = cli("fedsurv", "simulate", study_file, table_file, "--sites", 2, "--out", tmp_path / "out")
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert results["privacy"] == {"differentially_private": False, "generator": "paper"}
    assert results["metrics"]["federated"]["c_index"]["mean"] > 0.6
    assert "no privacy guarantee" in done.err
    assert "private" not in (tmp_path / "out/report.html").read_text()
