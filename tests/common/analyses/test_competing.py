"""Competing risks under masks, against values frozen from R by reference/plans.R."""

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from fedsurv.analyses.alone import fit_alone
from fedsurv.errors import InputError
from fedsurv.stats.curves import GridCurves
from fedsurv.stats.metrics import score
from fedsurv.stats.response import Response
from frozen_r import R, agree
from plans import COMPETING, PATIENTS, fitted, rehearse, study_of
from support import cohort_of

NEW = pd.DataFrame({"arm": ["A", "B"], "age": [50, 80]})


@pytest.mark.parametrize(("hazard", "case"), [("cause-specific", "cause"), ("subdistribution", "finegray")])
def test_both_causes_match_r(hazard, case):
    _, tables = fitted(outcome=COMPETING, formula="arm + age", hazard=hazard)
    for cause, prefix in ((1, ""), (2, "competing-")):
        agree(tables[f"{prefix}coefficients"].coef, R[f"{case} {cause}", "coef"])
        agree(
            tables[f"{prefix}covariance"].iloc[:, 1:].to_numpy().ravel(), R[f"{case} {cause}", "covariance"]
        )
    model = rehearse(outcome=COMPETING, formula="arm + age", hazard=hazard, stratify_by_site=False).fit.model
    assert model.predict_incidence(NEW, [12, 36]).ravel() == pytest.approx(
        R[f"{case} 1", "incidence"], abs=0.006
    )
    if hazard == "subdistribution":
        lower, upper = model.predict_intervals(NEW, [12, 36])["incidence"]
        assert (upper - lower).ravel() / 3.92 == pytest.approx(R["finegray 1", "incidence se"], rel=0.12)
    else:
        assert model.predict_survival(NEW, [12, 36]).ravel() == pytest.approx(
            R["cause 1", "survival"], abs=0.006
        )


def test_fine_gray_with_one_baseline_is_near_r():
    table = fitted(outcome=COMPETING, formula="arm + age", hazard="subdistribution", stratify_by_site=False)[
        1
    ]["coefficients"]
    assert abs((table.coef - R["finegray unstratified", "coef"]) / table.se).max() < 0.1
    assert table.se.to_numpy() ** 2 == pytest.approx(R["finegray unstratified", "covariance"][::3], rel=0.03)


def test_cumulative_incidence_and_grays_test_are_near_r():
    _, tables = fitted(outcome=COMPETING, formula="arm")
    for level in ("All patients", "A", "B"):
        curve = tables["incidence"].query("level == @level and cause == 'event'")
        assert len(curve) > 8
        months = curve.time.astype(int)
        assert curve.incidence.to_numpy() == pytest.approx(R[level, "incidence"][months], abs=0.004)
        assert ((curve.upper - curve.lower) / 3.92).to_numpy() == pytest.approx(
            R[level, "incidence se"][months], abs=0.001
        )
    [gray] = tables["tests"].query("test == 'Gray' and of == 'arm'").chi_square
    agree(gray, R["gray", "score"])
    assert gray == pytest.approx(R["gray", "cmprsk"][0], rel=0.05)


@pytest.mark.parametrize("rows", [200, 900])
def test_no_step_of_an_incidence_curve_has_few_events_of_either_cause(rows):
    frame = PATIENTS[:rows]
    for (column, level), curve in fitted(frame, outcome=COMPETING)[1]["incidence"].groupby(
        ["covariate", "level"]
    ):
        inside = frame[column] == level if column else frame.id > 0
        for own, cause in ((frame[inside], 1), (frame[inside], 2), (frame[~inside], 1), (frame[~inside], 2)):
            events = np.diff(
                np.searchsorted(np.sort(own.time[own.cause == cause]), curve.time.unique(), "right")
            )
            assert not np.isin(events, range(1, 5)).any()


def test_the_interval_of_a_predicted_incidence_matches_its_spread_over_cohorts():
    """R has no standard error for this one."""
    model = rehearse(outcome=COMPETING, formula="arm + age").fit.model
    lower, upper = model.predict_intervals(NEW, [36])["incidence"]
    study = model.study
    random = np.random.default_rng(0)
    cohort = cohort_of(study, PATIENTS)
    again = [
        fit_alone(study, cohort[random.integers(900, size=900)], 0).predict_incidence(NEW, [36])
        for _ in range(80)
    ]
    assert (upper - lower) / 3.92 == pytest.approx(np.std(again, axis=0), rel=0.25)


def test_metrics_count_a_competing_event_as_never_having_the_event():
    random = np.random.default_rng(0)
    risk = random.random(4000)
    cause = np.where(random.random(4000) < risk, 1, 2).astype(np.int8)
    time, leaves = random.exponential(1, 4000), random.exponential(3, 4000)
    edges = np.linspace(0, 30, 301)
    curves = GridCurves(edges, 1 - risk[:, None] * -np.expm1(-edges))
    censored = score(Response(stop=np.minimum(time, leaves), cause=cause * (time < leaves)), curves, 1.0)
    assert censored["brier"] == pytest.approx(
        np.mean((curves.failure_at(1) - (cause == 1) * (time <= 1)) ** 2), abs=0.005
    )
    complete = score(Response(stop=time, cause=cause), curves, 1.0)
    comparable = (cause == 1)[:, None] & ((time[:, None] < time) | (cause == 2))
    assert complete["harrell_c"] == pytest.approx(np.mean((risk[:, None] > risk)[comparable]))
    assert censored["td_auc"] == pytest.approx(complete["td_auc"], abs=0.01)


def test_deephit_gives_each_cause_its_incidence():
    results = rehearse(outcome=COMPETING, name="fedavg", model="deephit", rounds=20)
    model = results.fit.model
    incidence, survival = model.predict_incidence(PATIENTS, [36]), model.predict_survival(PATIENTS, [36])
    assert incidence.mean() == pytest.approx(R["All patients", "incidence"][36], abs=0.03)
    assert (incidence + survival < 1).all()
    assert results.performance.measures["c_index"].value > 0.6


@pytest.mark.parametrize("method", [{"name": "syndsurv"}, {"name": "fedavg"}, {"name": "adfed"}])
def test_a_method_that_cannot_allow_for_them_refuses(method):
    with pytest.raises(ValidationError, match="allow for competing risks"):
        study_of(COMPETING, **method)


def test_a_few_competing_events_stop_the_run_and_none_do_not():
    none = PATIENTS.assign(cause=PATIENTS.cause.replace(2, 0))
    model = rehearse(none, outcome=COMPETING).fit.model
    agree(model.predict_incidence(none, [36]), 1 - model.predict_survival(none, [36]))
    with pytest.raises(InputError, match="fewer than 5 competing events"):
        rehearse(none.assign(cause=none.cause.mask(none.index < 3, 2)), outcome=COMPETING)


def test_two_fine_gray_models_that_add_up_to_over_one_give_chances_from_a_later_time():
    model = rehearse(outcome=COMPETING, formula="age + crp", hazard="subdistribution").fit.model
    values = np.array([[0, age, 0, 0, crp] for age in (30, 70, 100) for crp in (1, 60, 200)], dtype=float)
    predicted = model.predict_values(values, [20, 40, 60], 12)
    both = (predicted.incidence + predicted.survival)[~np.isnan(predicted.survival[:, 0])]
    assert len(both) >= 6
    assert both.max() == pytest.approx(1)


def test_events_at_time_zero_leave_no_incidence_of_zero_there():
    frame = PATIENTS.assign(time=PATIENTS.time.mask(PATIENTS.index == PATIENTS.cause.eq(1).idxmax(), 0))
    incidence = fitted(frame, outcome=COMPETING, formula="age")[1]["incidence"]
    assert incidence.query("covariate == ''").time.min() > 0
