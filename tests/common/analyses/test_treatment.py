"""A treatment's effect under masks, against values frozen from R by reference/plans.R."""

import numpy as np
import pytest
from pydantic import ValidationError

from fedsurv.analyses.treatment.propensity import SITES_DIFFER
from fedsurv.errors import InputError
from fedsurv.results.headlines import headlines
from fedsurv.results.tables import build_tables
from fedsurv.stats.meta_analysis import Pooled
from frozen_r import R, agree
from plans import COMPETING, PATIENTS, fitted, rehearse, study_of

WEIGHTED = {"formula": "arm", "treatment": "arm", "propensity": "ns(age, 40, 55, 70, 85) + stage + log(crp)"}
STANDARDISED = {"formula": "arm + age + stage", "treatment": "arm", "stratify_by_site": False}


@pytest.mark.parametrize("estimand", ["ate", "att", "overlap"])
def test_the_weighted_fit_and_its_curves_match_r(estimand):
    _, tables = fitted(**WEIGHTED, estimand=estimand)
    ratio = tables["effects"].set_index("measure").loc["hazard_ratio"]
    agree([np.log(ratio.estimate), ratio.se**2], [*R[estimand, "coef"], *R[estimand, "covariance"]])
    age = tables["balance"].set_index("term").loc["age"]
    agree([age.smd_before, age.smd_after], R[estimand, "smd of age"])
    for arm, curve in tables["adjusted-curves"].query("time > 0").groupby("level"):
        survival, se = (R[f"{estimand} {arm}", what][curve.time.astype(int)] for what in ("survival", "se"))
        assert len(curve) > 12
        assert abs((curve.survival - survival) / se).max() < 0.25
        assert curve.se.to_numpy() == pytest.approx(se, rel=0.12)
        own = tables["arms"].query("arm == @arm").set_index("measure")
        assert abs(own.estimate["rmst"] - R[f"{estimand} {arm}", "rmst"]) < own.se["rmst"] / 4
        assert own.estimate["median"] == pytest.approx(R[f"{estimand} {arm}", "median"][0], abs=1.1)


@pytest.mark.parametrize(("case", "keys"), [("weighted", WEIGHTED), ("standardised", STANDARDISED)])
def test_risks_and_restricted_means_have_the_bootstraps_errors(case, keys):
    _, tables = fitted(**keys)
    arms = tables["arms"].query("measure != 'median'").sort_values(["measure", "arm"])
    estimates, errors = (
        np.append(arms[column], tables["effects"][column][1:]) for column in ("estimate", "se")
    )
    assert abs((estimates - R[case, "summaries"]) / R[case, "se"]).max() < 0.25
    assert errors == pytest.approx(R[case, "se"], rel=0.1)


def test_visits_once_a_year_give_rs_risks_errors_and_medians():
    arms = fitted(PATIENTS.assign(time=12 * np.ceil(PATIENTS.time / 12)), **WEIGHTED)[1]["arms"]
    risk = arms.query("measure == 'risk'")
    agree([*risk.estimate, *risk.se], [*R["ate yearly", "risk"], *R["ate yearly", "se"]])
    agree(arms.query("measure == 'median'").estimate, R["ate yearly", "median"])


def test_a_propensity_by_site_matches_r_and_is_asked_for_where_sites_treat_differently():
    results, tables = fitted(**WEIGHTED, propensity_by_site=True)
    [row] = tables["coefficients"].itertuples()
    agree([row.coef, row.se**2], [*R["ate by site", "coef"], *R["ate by site", "covariance"]])
    assert SITES_DIFFER not in results.notices + rehearse(**WEIGHTED).notices
    keen = PATIENTS.query("site != 'b' or arm == 'B' or id % 4 == 0")
    assert SITES_DIFFER in rehearse(keen, **WEIGHTED).notices
    with pytest.raises(InputError, match="do not overlap"):
        fitted(PATIENTS.query("site != 'b' or arm == 'B'"), **WEIGHTED, propensity_by_site=True)


def test_a_horizon_before_an_arm_has_enough_events_is_withheld():
    late = PATIENTS.drop(PATIENTS.query("arm == 'B' and time <= 6 and cause > 0").index[2:])
    results, tables = fitted(late, outcome={"horizons": [6]}, **WEIGHTED)
    assert tables["arms"].query("time == 6").estimate.isna().tolist() == [False, False, True, True]
    assert tables["effects"].query("time == 6").estimate.isna().all()
    assert any("near 6 " in notice for notice in results.notices)


def test_weighted_risks_are_rounded_where_the_arms_have_no_plain_curves():
    results, tables = fitted(top={"curves_by": []}, **WEIGHTED, estimand="att")
    events = tables["arms"].query("arm == 'B' and measure == 'risk'").estimate * (PATIENTS.arm == "B").sum()
    assert not results.assessment.groups
    agree(events, 5 * np.round(events / 5))


def test_a_subgroup_does_not_tell_the_few_treated_whom_it_leaves_out():
    def without(treated):
        left_out = [*PATIENTS.query("arm == 'B'").index[:treated], *PATIENTS.query("arm == 'A'").index[:40]]
        frame = PATIENTS.assign(crp=PATIENTS.crp.mask(PATIENTS.index.isin(left_out), 150))
        return rehearse(
            frame, **WEIGHTED, estimand="att", analyses={"all": {}, "most": {"where": "crp < 100"}}
        ).analyses

    assert list(without(2)) == ["all"]
    tables = build_tables(without(30)["most"])
    treated = (PATIENTS.arm == "B").sum() - 30
    risks = [
        *1 - tables["adjusted-curves"].query("level == 'B'").survival,
        *tables["arms"].query("arm == 'B' and measure == 'risk'").estimate,
    ]
    assert len(risks) > 5
    agree(np.multiply(risks, treated), 5 * np.round(np.multiply(risks, treated) / 5))
    agree(tables["effects"].estimate[1], np.diff(tables["arms"].query("measure == 'risk'").estimate))


def test_weights_that_leave_the_arms_unlike_are_named_among_the_findings():
    results, tables = fitted(formula="arm", treatment="arm", propensity="crp")
    assert "unbalanced, most in age" in " ".join(headlines(results, tables, []))
    assert "unbalanced" not in " ".join(headlines(*fitted(**WEIGHTED), []))


def test_an_external_control_arm_takes_one_baseline():
    [row] = fitted(**WEIGHTED, stratify_by_site=False)[1]["coefficients"].itertuples()
    assert abs(row.coef - R["ate unstratified", "coef"]) < row.se / 10
    assert row.se**2 == pytest.approx(R["ate unstratified", "covariance"][0], rel=0.04)
    external = PATIENTS.assign(site=np.where(PATIENTS.arm == "B", "trial", PATIENTS.site))
    with pytest.raises(InputError, match="set stratify_by_site = false"):
        fitted(external, **WEIGHTED)
    agree(
        fitted(external, **WEIGHTED, stratify_by_site=False)[1]["coefficients"].se.round(3), round(row.se, 3)
    )


def test_weighted_incidence_is_near_r_and_standardised_incidence_near_that():
    weighted, standardised = (
        fitted(outcome=COMPETING, **keys)[1]["arms"].query("measure == 'risk'")
        for keys in (WEIGHTED, STANDARDISED)
    )
    expected = np.ravel([R[f"ate {arm}", "incidence"] for arm in "AB"])
    assert abs((weighted.estimate - expected) / weighted.se).max() < 0.25
    assert abs((standardised.estimate - expected) / weighted.se).max() < 1
    assert standardised.se.to_numpy() == pytest.approx(weighted.se, rel=0.2)


def test_each_sites_own_effect_matches_r_unless_an_arm_has_few_events_there():
    table = fitted(**WEIGHTED)[1]["by-site"]
    agree(table[["coef", "se"]][:3].to_numpy().ravel(), R["by site", "estimates"])
    treated_at_c = PATIENTS.query("site == 'c' and arm == 'B' and cause > 0").index
    assert fitted(PATIENTS.drop(treated_at_c[4:]), **WEIGHTED)[1]["by-site"].site.tolist() == [
        "a",
        "b",
        "Random effects",
    ]


@pytest.mark.parametrize("sites", [2, 5, 30])
def test_the_pooling_matches_metafor(sites):
    pooled = Pooled.of(*R[f"rma {sites}", "given"].reshape(2, -1))
    ours = [pooled.estimate, pooled.se, pooled.tau_squared, pooled.i_squared, pooled.heterogeneity.p]
    agree(ours, R[f"rma {sites}", "pooled"])


def test_a_weight_that_would_outweigh_its_arm_is_refused_and_overlap_weights_are_not():
    frame = PATIENTS.assign(arm=np.where(PATIENTS.age + PATIENTS.id % 9 > 66, "B", "A"))
    frame.loc[frame.age.idxmin(), "arm"] = "B"
    keys = {"formula": "arm", "treatment": "arm", "propensity": "age"}
    with pytest.raises(InputError, match=r'overlap.*estimand = "overlap"'):
        fitted(frame, **keys)
    assert (
        abs(fitted(frame, **keys, estimand="overlap")[1]["balance"].set_index("term").smd_after["age"]) < 1e-6
    )


def test_the_table_of_the_arms_has_no_small_count():
    frame = PATIENTS.drop(PATIENTS.query("arm == 'B' and stage == 'I'").index[2:])
    balance = fitted(frame, **STANDARDISED)[1]["balance"].set_index("characteristic")
    assert [row for row in balance.index if row.startswith("stage")] == ["stage: I or II", "stage: III"]
    median = frame.query("arm == 'A'").age.quantile([0.5, 0.25, 0.75], "higher")
    assert balance.control["age, median (quartiles)"] == "{} ({} to {})".format(*median)
    subgroup = rehearse(analyses={"women": STANDARDISED | {"where": "sex == 'F'"}}).analyses["women"]
    assert (
        build_tables(subgroup)["balance"]
        .query("term.str.startswith('stage')")
        .treated.str.startswith("≈")
        .all()
    )


def test_a_propensity_is_fitted_within_each_imputation():
    frame = PATIENTS.assign(age=PATIENTS.age.mask(PATIENTS.id % 4 == 0))
    complete, imputed = (
        fitted(rows, top={"missing": "multiple", "imputations": 5}, **WEIGHTED)[1]["effects"]
        for rows in (PATIENTS, frame)
    )
    assert 0 < abs((imputed.estimate - complete.estimate) / complete.se).max() < 0.6
    assert imputed.se.to_numpy() == pytest.approx(complete.se, rel=0.15)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"treatment": "stage"}, "two levels"),
        ({"treatment": "arm", "formula": "age"}, "an effect of its own"),
        ({"propensity": "age"}, "needs a treatment"),
        ({"treatment": "arm", "propensity": "age + arm:sex"}, "not the treatment itself"),
        ({"treatment": "arm", "propensity": "age + exp(crp)"}, "propensity, at character 7"),
        ({"treatment": "arm", "estimand": "att"}, "needs a propensity"),
    ],
)
def test_a_treatment_is_checked_when_the_study_is_read(keys, message):
    with pytest.raises(ValidationError, match=message):
        study_of(**keys)


@pytest.mark.parametrize("estimand", ["ate", "overlap"])
def test_no_weights_are_advised_without_any_overlap_and_the_cause_is_said_once(caplog, estimand):
    frame = PATIENTS.assign(arm=np.where(PATIENTS.sex == "F", *PATIENTS.arm.unique()))
    with pytest.raises(InputError, match=r"do not overlap.*out of propensity$"):
        rehearse(frame, **WEIGHTED | {"propensity": "sex + age", "estimand": estimand})
    assert not caplog.records
