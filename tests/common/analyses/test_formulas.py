"""Formulas, subsets, periods and intervals under masks, against values frozen from R by reference/plans.R."""

import numpy as np
import pandas as pd
import pytest

from fedsurv.errors import InputError
from fedsurv.results.equation import Equation
from fedsurv.results.forest import forest_rows
from fedsurv.results.headlines import headlines
from fedsurv.results.tables import build_tables
from frozen_r import R, agree
from plans import COVARIATES, INTERVALS, PATIENTS, RECURRENT, fitted, rehearse

SPLINES = "arm * ns(age, 40, 55, 70, 85) + log(crp) + stage + arm:sex"
NEW = pd.DataFrame({"arm": ["A", "B"], "age": [50, 80]})


def agrees_with(case, tables):
    agree(tables["coefficients"].coef, R[case, "coef"])
    agree(tables["covariance"].iloc[:, 1:].to_numpy().ravel(), R[case, "covariance"])


def test_splines_with_interactions_and_their_tests_match_r():
    _, tables = fitted(formula=SPLINES)
    agrees_with("splines", tables)
    assert tables["coefficients"].term.tolist()[-3:] == ["arm=B:ns(age)3", "arm=A:sex=M", "arm=B:sex=M"]
    tests = tables["tests"].set_index(["test", "of"]).chi_square
    agree(tests["Joint"], R["splines", "joint"])
    agree(tests["All its terms", "age"], R["splines", "all of age"])
    agree(tests["Non-linearity", "age"], R["splines", "non-linearity"])
    agree(tests["Proportional hazards"], R["splines", "zph"])


def test_cuts_merged_levels_powers_and_per_match_r():
    late = "merge(stage, 'II', 'III')"
    covariates = COVARIATES | {"age": {"range": [18, 100], "per": 10, "label": "Age", "unit": "years"}}
    _, tables = fitted(
        covariates=covariates, formula=f"cut(age, 50, 65) + {late} + sqrt(crp) + crp^2 + {late}:age"
    )
    agrees_with("cuts", tables)
    assert tables["coefficients"].label.tolist()[:3] == ["50<Age<=65", "Age>65", "stage=II or III"]
    assert "Age (years), mean (SD)" in tables["cohort"].Characteristic.tolist()


def test_a_subset_matches_r_alone_and_in_a_plan():
    subset = {"formula": "arm + stage", "where": "age >= 60 and sex == 'F'", "censor_at": 24}
    results, tables = fitted(**subset)
    agrees_with("subset", tables)
    women = len(PATIENTS.query("age >= 60 and sex == 'F'"))
    assert dict(zip(tables["flow"].step, map(str, tables["flow"].rows), strict=True)) == {
        "Rows read": "900",
        "Left out by the condition": str(900 - women),
        "Patients": str(women),
    }
    plan = rehearse(analyses={"all": {"formula": SPLINES}, "women": subset})
    agrees_with("splines", build_tables(plan.analyses["all"]))
    agrees_with("subset", build_tables(plan.analyses["women"]))
    own, alone = (
        each.fit.model.predict_survival(PATIENTS, [12, 24]) for each in (plan.analyses["women"], results)
    )
    assert abs(own - alone).max() < 0.025
    with pytest.raises(InputError, match="from 0 to 24 months"):
        plan.analyses["women"].fit.model.predict_survival(PATIENTS, [25])


def test_contrasts_are_combinations_of_the_terms():
    contrasts = {"men, B against A": {"arm=B": 1, "arm=B:sex=M": 1, "arm=A:sex=M": -1}}
    [row] = fitted(formula=SPLINES, contrasts=contrasts)[1]["contrasts"].itertuples()
    weights = np.array([1, *[0] * 9, -1, 1])
    agree(row.coef, weights @ R["splines", "coef"])
    agree(row.se**2, weights @ R["splines", "covariance"].reshape(12, 12) @ weights)
    with pytest.raises(InputError, match="names 'arm=C', but the terms are 'arm=B'"):
        fitted(contrasts={"typo": {"arm=C": 1}})


def test_knots_lie_near_the_quantiles_and_are_stored():
    model = rehearse(formula="ns(age, df = 4) + ns(log(crp), df = 2)").fit.model
    of_age, of_crp = model.design.terms[0].knots, model.design.terms[-1].knots
    assert abs(of_age - PATIENTS.age.quantile([0.05, 0.25, 0.5, 0.75, 0.95])).max() <= 2
    assert abs(of_crp - np.log(PATIENTS.crp).quantile([0.05, 0.5, 0.95])).max() <= 0.15
    given = rehearse(formula=f"ns(age, {str(of_age)[1:-1]}) + ns(log(crp), {str(of_crp)[1:-1]})").fit.model
    agree(model.predict(PATIENTS[["age", "crp"]]), given.predict(PATIENTS))


def test_an_effect_for_each_period_matches_survsplit():
    results, tables = fitted(formula="arm + age", split_times={"arm": [6, 24]})
    agrees_with("split", tables)
    agree(tables["tests"].query("test == 'Equal in all periods'").chi_square, R["split", "equal"])
    model, patient = results.fit.model, pd.DataFrame({"arm": ["B"], "age": [70]})
    assert model.predict_survival(patient, [12, 36])[0] == pytest.approx(R["split", "survival"], abs=0.004)
    lower, upper = model.predict_intervals(patient, [12, 36])["survival"]
    assert (upper - lower)[0] / 3.92 == pytest.approx(R["split", "survival se"], rel=0.1)


def test_intervals_of_predictions_are_near_survfits():
    model = rehearse(formula="arm + age").fit.model
    for ours, name in zip(
        model.predict_intervals(NEW, [12, 36])["survival"], ("lower", "upper"), strict=True
    ):
        assert ours.ravel() == pytest.approx(R["prediction", name], abs=0.006)


def test_recurrent_events_are_clustered_and_counted_by_patient():
    _, tables = fitted(INTERVALS.sample(frac=1, random_state=0), **RECURRENT)
    agrees_with("cluster", tables)
    cohort = tables["cohort"].set_index("Characteristic")["All sites"]
    assert cohort["Patients"] == "240"
    assert cohort["Patients with an event"].split()[0] == str(INTERVALS.query("status == 1").id.nunique())
    assert cohort["Events, repeats included"] == str(INTERVALS.status.sum())


def test_a_patients_intervals_stay_on_one_side_of_a_split():
    split = rehearse(INTERVALS, test_fraction=0.25, **RECURRENT).rehearsal.split
    training = np.concatenate([site.response.patient for site in split.sites.values()])
    assert not np.isin(split.test.response.patient, training).any()
    assert split.test.patients == 60


def test_many_rows_of_a_few_patients_do_not_reach_the_floor():
    busiest = INTERVALS.id.value_counts().index[:3]
    frame = INTERVALS.assign(arm=INTERVALS.arm.mask(INTERVALS.id.isin(busiest), "C"))
    keys = RECURRENT | {"covariates": RECURRENT["covariates"] | {"arm": {"levels": ["A", "B", "C"]}}}
    results, tables = fitted(frame, **keys)
    assert (results.sample.patients, tables["coefficients"].term.tolist()) == (237, ["arm=B", "dose"])
    with pytest.raises(InputError, match="fewer than 5 events"):
        fitted(INTERVALS.assign(status=INTERVALS.id.isin(busiest) * 1), **RECURRENT)


def test_overlapping_intervals_are_an_error():
    frame = INTERVALS.copy()
    frame.loc[frame.id.duplicated().idxmax(), "start"] = 0
    with pytest.raises(InputError, match=r"column 'start'.*must not overlap"):
        fitted(frame, **RECURRENT)


def test_one_baseline_for_all_sites_is_near_coxph():
    """The hospital is a covariate here, which a fit that is stratified by it could not estimate."""
    frame = PATIENTS.assign(hospital=PATIENTS.site)
    covariates = COVARIATES | {"hospital": {"levels": ["a", "b", "c"]}}
    table = fitted(
        frame, covariates=covariates, formula="arm + age + stage + hospital", stratify_by_site=False
    )[1]["coefficients"]
    assert abs((table.coef - R["unstratified", "coef"]) / table.se).max() < 0.05
    assert table.se.to_numpy() == pytest.approx(R["unstratified", "model se"], rel=0.005)
    assert table.robust_se.to_numpy() ** 2 == pytest.approx(R["unstratified", "covariance"][::7], rel=0.03)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"formula": "cut(age, 96)"}, "age<=96 are fewer than 5, or differ by so few"),
        ({"formula": "stage * cut(age, 88)"}, "fewer than 5 patients have stage=.* and age>88"),
        ({"formula": "ns(age, 40, 96, 99)"}, "have age from 96.*Move its knots"),
        ({"where": "age > 96"}, "fewer than 5 patients meet the condition"),
        ({"split_times": {"arm": [24, 24.5]}}, "fewer than 5"),
    ],
)
def test_nothing_is_summed_over_a_small_cell(keys, message):
    frame = PATIENTS.astype({"time": float})
    frame.loc[0, ["age", "time", "cause"]] = 98, 24.2, 1
    with pytest.raises(InputError, match=message):
        fitted(frame, **keys)


def test_a_merged_rare_level_keeps_its_patients_and_stays_merged_in_every_table():
    frame = PATIENTS.assign(stage=PATIENTS.stage.mask(PATIENTS.index < 3, "IV"))
    covariates = COVARIATES | {"stage": {"levels": ["I", "II", "III", "IV"]}}
    results, tables = fitted(frame, covariates=covariates, formula="merge(stage, 'III', 'IV')")
    assert results.sample.patients == 900
    [merged] = [level for level in tables["curves"].level.unique() if "IV" in level]
    assert f"stage={merged}" in tables["cohort"].Characteristic.tolist()


@pytest.mark.usefixtures("seeded_noise")
@pytest.mark.parametrize(
    "method",
    [
        {"name": "fedavg", "ridge": 0.0, "rounds": 300},
        {"name": "adfed", "model": "cox"},
        {"name": "syndsurv"},
    ],
)
def test_every_method_takes_a_formula(method):
    results, tables = fitted(formula="arm * sex + log(crp)", **method)
    assert tables["coefficients"].term.tolist() == ["arm=B", "sex=M", "log(crp)", "arm=B:sex=M"]
    if method["name"] == "fedavg":
        exact = fitted(formula="arm * sex + log(crp)")[1]["coefficients"]
        assert abs((tables["coefficients"].coef - exact.coef) / exact.se).max() < 0.2
    assert np.isfinite(results.fit.model.predict(PATIENTS[["arm", "sex", "crp"]])).all()


def test_neither_a_runaway_contrast_nor_one_power_is_given_as_an_effect():
    frame = PATIENTS.assign(cause=PATIENTS.cause.where(PATIENTS.sex == "F", 0))
    results, tables = fitted(frame, formula="age + age^2 + arm + sex", contrasts={"men": {"sex=M": 1}})
    assert tables["contrasts"].hazard_ratio.isna().all()
    said = headlines(results, tables, forest_rows(results.fit, tables["coefficients"]))
    assert [line.split()[0] for line in said if "hazard ratio" in line] == ["arm"]


def test_the_printed_equation_gives_the_models_risks_where_large_terms_cancel():
    frame = PATIENTS.assign(crp=150 + PATIENTS.stage.factorize()[0] / 10)
    model = fitted(frame, formula="crp + crp^2")[0].fit.model
    (_, first, [linear]), (_, second, [square]) = Equation.of(model).terms
    by_hand = float(linear) * (frame.crp - float(first)) + float(square) * (frame.crp**2 - float(second))
    assert abs(float(linear)) > 100
    assert by_hand.to_numpy() == pytest.approx(model.predict(frame), abs=2e-3)
