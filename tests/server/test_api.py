"""Studies from Python: the same figures as from the commands, for a frame as for its file."""

import html
import inspect
import json
import pickle
import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest

import fedsurv
import fedsurv_server
from consortium import method
from fedsurv.study.file import study_text
from frozen_r import R, agree
from plans import PATIENTS, study_of
from support import patients

WEIGHTED = {"formula": "arm", "treatment": "arm", "propensity": "ns(age, 40, 55, 70, 85) + stage + log(crp)"}
ALL_ROWS = {"site_column": "site", "test_fraction": 0}


def keys_of(**keys):
    return study_of(**keys).model_dump(exclude_defaults=True)


def test_a_plan_on_a_frame_gives_rs_figures_and_those_of_its_files(tmp_path):
    keys = {"analyses": {"weighted": WEIGHTED, "plain": {"formula": "arm + age"}}}
    results = fedsurv_server.simulate(keys_of(**keys), PATIENTS, **ALL_ROWS)
    agree(results.analyses["weighted"].tables["coefficients"].coef, R["ate", "coef"])
    (tmp_path / "study.toml").write_text(study_text(study_of(**keys)))
    PATIENTS.to_csv(tmp_path / "patients.csv", index=False)
    fedsurv_server.simulate(
        str(tmp_path / "study.toml"), tmp_path / "patients.csv", tmp_path / "a", **ALL_ROWS
    )
    results.save(tmp_path / "b")
    files = [{path.relative_to(tmp_path / own) for path in (tmp_path / own).rglob("*")} for own in "ab"]
    assert files[0] == files[1]
    stored = fedsurv.load_results(tmp_path / "a")
    for name in ("weighted", "plain"):
        pd.testing.assert_frame_equal(
            *(own.analyses[name].tables["coefficients"] for own in (results, stored))
        )
    agree(*(own.analyses["plain"].model.predict(PATIENTS) for own in (results, stored)))
    with pytest.raises(ValueError, match=r"analyses\['weighted'\].model"):
        _ = stored.model
    with pytest.raises(ValueError, match="empty"):
        results.save(tmp_path / "a")
    alone = fedsurv.load_results(tmp_path / "a/analyses/plain")
    assert "arm=B" in alone._repr_html_()
    with pytest.raises(ValueError, match="in its plan's folder"):
        _ = alone.report


@pytest.mark.parametrize("by_site", [False, True])
def test_the_methods_say_whether_the_propensity_has_the_sites_intercepts(by_site):
    report = fedsurv_server.simulate(
        keys_of(**WEIGHTED, propensity_by_site=by_site), PATIENTS, **ALL_ROWS
    ).report
    assert f"log(crp)</code>{', with an intercept for each site' * by_site}.\nPatients" in report


def test_names_stay_text_in_tables_and_in_a_notebook():
    levels = {"I": "01", "II": "None", "III": "=<script>"}
    frame = PATIENTS.assign(stage=PATIENTS.stage.map(levels).astype("category"))
    covariates = {"stage": {"levels": list(levels.values())}, "age": {"range": [18, 100]}}
    results = fedsurv_server.simulate(keys_of(covariates=covariates), frame, sites=3)
    assert set(results.tables["curves"].query("covariate == 'stage'").level) == set(levels.values())
    assert results.metrics.loc["federated", "c_index"]["mean"] > 0.5
    page = results._repr_html_()
    assert "<script" not in page
    assert html.unescape(page.split('srcdoc="')[1].split('"')[0]) == results.report


def test_a_frame_may_have_pandas_own_types_and_a_named_index():
    typed = (
        PATIENTS.convert_dtypes()
        .set_index("site")
        .assign(note=[1, "a"] * 450, arm=lambda own: own.arm.astype("category"))
    )
    plain, other = (fedsurv_server.simulate(keys_of(), own, **ALL_ROWS) for own in (PATIENTS, typed))
    pd.testing.assert_frame_equal(plain.tables["coefficients"], other.tables["coefficients"])
    with pytest.raises(ValueError, match=r"data frame, row 3, column 'age'"):
        fedsurv_server.simulate(
            keys_of(), PATIENTS.assign(age=PATIENTS.age.mask(PATIENTS.id == 3, 300)), sites=3
        )


def test_results_outlive_their_folder_and_can_be_pickled(tmp_path):
    keys = keys_of(analyses={"only": {"formula": "arm + sex", "where": "sex == 'F'"}})
    stored = fedsurv_server.simulate(keys, PATIENTS, tmp_path / "out", **ALL_ROWS)
    shutil.rmtree(tmp_path / "out")
    unsaved = fedsurv_server.simulate(keys, PATIENTS, **ALL_ROWS).analyses["only"]
    copied = pickle.loads(pickle.dumps(unsaved))
    pd.testing.assert_frame_equal(
        copied.tables["coefficients"], stored.analyses["only"].tables["coefficients"]
    )
    assert "Analysis: only" in copied.report
    [notice] = copied.notices
    assert f"In 'only': {notice}" in stored.notices
    assert html.escape(notice) in copied._repr_html_()


def test_bands_from_pandas_are_levels_and_other_objects_are_named():
    frame = PATIENTS.assign(age=pd.cut(PATIENTS.age, [0, 65, 200]))
    keys = keys_of(covariates={"age": {"levels": ["(0, 65]", "(65, 200]"]}})
    assert fedsurv_server.simulate(keys, frame, **ALL_ROWS).tables["coefficients"].term.tolist() == [
        "age=(65, 200]"
    ]
    with pytest.raises(TypeError, match="table must be a path or DataFrame, not ndarray"):
        fedsurv_server.simulate(keys, frame.to_numpy(), sites=3)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({}, ValueError, "^give either sites or site_column$"),
        ({"sites": 1, "leave_site_out": True}, ValueError, "^leave_site_out=True needs at least two"),
        ({"sites": 3, "overrides": ["cox"]}, ValueError, "^overrides cox: expected KEY=VALUE"),
        ({"sites": "3"}, TypeError, "sites must be a whole number, not str"),
        ({"sites": 3, "seed": None}, TypeError, "seed must be a whole number, not NoneType"),
        ({"sites": 3, "network": "no"}, TypeError, "network must be True or False, not str"),
        ({"sites": 3, "overrides": {"method.name": "cox"}}, TypeError, "overrides must be a list of strings"),
        ({"sites": 3, "out": 1}, TypeError, "out must be a path, not int"),
    ],
)
def test_errors_name_the_keyword(keywords, error, message):
    with pytest.raises(error, match=message):
        fedsurv_server.simulate(keys_of(), PATIENTS, **keywords)


@pytest.mark.parametrize("function", [fedsurv_server.simulate, fedsurv_server.compare, fedsurv_server.run])
def test_every_keyword_has_its_type_checked(function):
    names = inspect.signature(function).parameters
    required = {"study": "a", "table": "b", "federation": "c", "out": "d"}
    for name in names:
        with pytest.raises(TypeError, match=f"^{name} must be"):
            function(**{key: own for key, own in required.items() if key in names} | {name: object()})


def test_numpys_numbers_are_numbers():
    results = fedsurv_server.simulate(keys_of(), PATIENTS, sites=np.int64(3), test_fraction=np.float32(0))
    assert results.summary["simulation"]["sites"] == 3


def test_a_comparison_has_a_row_for_each_model():
    results = fedsurv_server.compare(keys_of(), PATIENTS, models=["tree"], repeats=2, jobs=1)
    means = results.tables["splits"].groupby("model").c_index.mean()
    agree(results.metrics.xs("c_index", level="metric")["mean"][means.index], means)
    assert "Cox" in results.summary["verdict"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "not the output folder of a finished run"),
        ("{", "damaged"),
        (json.dumps({"format": 2}), "later release"),
    ],
)
def test_a_folder_that_cannot_be_opened_says_why(tmp_path, text, message):
    if text:
        (tmp_path / "results.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        fedsurv.load_results(tmp_path)


def test_numpy_levels_are_taken_and_an_analysis_shows_its_name():
    frame, keys = patients(300), tomllib.loads(method("cox") + "[analyses.first]\n[analyses.second]\n")
    keys["covariates"]["treated"]["levels"] = sorted(frame.treated.unique())
    second = fedsurv_server.simulate(keys, frame, sites=3).analyses["second"]
    assert repr(second).startswith("<Results of the analysis 'second' of 'trial'")
    with pytest.raises(TypeError, match="must be a DataFrame with a row per patient, not Series"):
        second.model.predict(frame.iloc[0])
