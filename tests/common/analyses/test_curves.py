"""Curves and predictions from sums, against scikit-survival and Breslow's definition on the pooled rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sksurv.nonparametric import kaplan_meier_estimator

from fedsurv.stats.fine_grid import fine_grid
from fedsurv.stats.response import Response
from fedsurv.study import Study
from fedsurv.tables.cohort import Cohort
from fedsurv_server.simulation.simulate import federate
from follow_up import KINDS, awkward


def kaplan_meier(response, times):
    """The curve, the ends of its band, and Greenwood's standard error."""
    at, survival, band = kaplan_meier_estimator(
        response.event, response.stop, response.start, conf_type="log-log"
    )
    own, events = np.unique(response.stop[response.event], return_counts=True)
    at_risk = at_risk_of(response, own).sum(axis=0)
    variance = np.cumsum(np.append(0, events / at_risk / np.maximum(at_risk - events, 1e-300)))
    curves = np.column_stack([np.ones(3), [survival, *band]])[:, np.searchsorted(at, times, "right")]
    return *curves, curves[0] * np.sqrt(variance[np.searchsorted(own, times, "right")])


def at_risk_of(response, times):
    start = np.full(len(response), -1) if response.start is None else response.start
    return (start[:, None] < times) & (times <= response.stop[:, None])


def efron_hazard(response, risk, times):
    own = np.unique(response.stop[response.event])
    steps = []
    for time, total in zip(own, risk @ at_risk_of(response, own), strict=True):
        tied = risk[response.event & (response.stop == time)]
        steps.append(np.sum(1 / (total - np.arange(len(tied)) * tied.mean())))
    return np.cumsum([0, *steps])[np.searchsorted(own, times, "right")]


def assert_near(own, response, share_of_error):
    curve = own.curve
    known = ~np.isnan(curve.survival)
    survival, lower, upper, error = kaplan_meier(response, curve.time)
    tolerance = np.maximum(0.005, share_of_error * error)
    assert (abs(curve.survival - survival) <= tolerance)[known].all()
    assert ((curve.survival == 0) == (survival == 0))[known].all()
    inside = known & (survival > 0) & (survival < 1)
    assert (abs(np.array([curve.lower - lower, curve.upper - upper])) <= tolerance)[:, inside].all()
    at_risk, given = at_risk_of(response, curve.time[1:]).sum(axis=0), ~np.isnan(own.at_risk[1:])
    assert own.at_risk[1:][given].tolist() == at_risk[given].tolist()
    assert (abs(own.about_at_risk[1:] - at_risk) <= np.maximum(10, 0.2 * at_risk)).all()
    assert known[(curve.time > 0) & (curve.time <= response.stop.max())].all()


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=6)
@given(st.integers(0, 2**32))
def test_curves_and_bands_are_kaplan_meiers(kind, seed):
    study, sites = awkward(kind, seed)
    assessment, everyone = federate(study, sites, 0).findings.assessment, Cohort.join(list(sites.values()))
    assert_near(assessment.curve, everyone.response, 1 / 4)
    assert 5 < len(assessment.curve.curve.time) <= 65
    curves = assessment.groups[1].curves
    assert 0 in curves
    for level, own in curves.items():
        assert_near(own, everyone.response[everyone.values[:, 1] == level], 1 / 2)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=6)
@given(st.integers(0, 2**32))
def test_no_curve_falls_by_fewer_events_than_the_floor(kind, seed):
    study, sites = awkward(kind, seed)
    assessment, everyone = federate(study, sites, 0).findings.assessment, Cohort.join(list(sites.values()))
    curves = [(assessment.curve, everyone)]
    curves += [
        (own, everyone[everyone.values[:, 1] == at]) for at, own in assessment.groups[1].curves.items()
    ]
    for own, cohort in curves:
        passed = np.searchsorted(np.sort(cohort.time[cohort.event]), own.curve.time, "right")
        events = np.diff(passed, prepend=0)
        assert ((events == 0) | (events >= 5)).all()


@pytest.mark.parametrize(
    ("kind", "method"), [*((kind, "cox") for kind in KINDS), *((kind, "fedavg") for kind in KINDS[:3])]
)
@settings(max_examples=3)
@given(st.integers(0, 2**32))
def test_predictions_are_those_of_the_pooled_baseline(kind, method, seed):
    study, sites = awkward(kind, seed, method)
    model, everyone = federate(study, sites, 0).findings.fit.model, Cohort.join(list(sites.values()))
    event_times = everyone.time[everyone.event]
    times = np.quantile(event_times, np.linspace(0.05, 0.95, 30), method="nearest")
    times = np.append(times, np.linspace(times[0], times[-1], 30))
    log_risk, survival, _ = vars(model.predict_values(everyone.values, times)).values()
    hazard = np.outer(np.exp(log_risk), efron_hazard(everyone.response, np.exp(log_risk), times))
    assert abs(survival - np.exp(-hazard)).mean(axis=0).max() < max(0.01, 0.5 / np.sqrt(len(event_times)))


def test_those_who_enter_at_a_tied_time_are_not_yet_at_risk():
    study, sites = awkward("late entry", 0)
    cohort = Cohort.join(list(sites.values()))
    start, stop = np.floor(cohort.response.start / 100) * 100, np.ceil(cohort.time / 100) * 100
    cohort = Cohort(cohort.values, Response.of(stop, cohort.event, start))
    for level, own in federate(study, {"only": cohort}, 0).findings.assessment.groups[1].curves.items():
        assert_near(own, cohort.response[cohort.values[:, 1] == level], 1 / 2)


def test_there_is_no_hazard_before_anyone_enters():
    study, sites = awkward("late entry", 0)
    model, everyone = federate(study, sites, 0).findings.fit.model, Cohort.join(list(sites.values()))
    assert (
        model.predict_values(everyone.values, [0, 200, everyone.response.start.min()]).survival == 1
    ).all()
    survival = model.predict_values(everyone.values, [500, 700]).survival
    conditional = model.predict_values(everyone.values, [500, 700], given=500).survival
    np.testing.assert_allclose(conditional, survival / survival[:, :1])


def test_a_curve_does_not_reach_zero_while_patients_keep_entering():
    """Each stretch of time has more events than patients at its start."""
    study, _ = awkward("late entry", 0)
    random = np.random.default_rng(0)
    start = np.append(np.zeros(8), random.uniform(0, 900, 300))
    stop = np.append(np.full(8, 1000), start[8:] + random.uniform(1, 60, 300))
    values = np.column_stack([random.normal(size=308), np.arange(308) % 3])
    cohort = Cohort(values, Response.of(stop, stop < 1000, start))
    curve = federate(study, {"only": cohort}, 0).findings.assessment.curve
    assert_near(curve, cohort.response, 1 / 4)
    assert curve.curve.survival.min() > 0
    assert curve.at_risk[0] == 8


def test_a_last_patients_time_is_in_no_result():
    study, sites = awkward("heavy censoring", 0)
    early = sites["A"][sites["A"].time < 590]
    cohort = Cohort.join([early, Cohort.of(early.values[:1], np.array([873.0]), np.array([True]))])
    findings = federate(study, {"only": cohort}, 0).findings
    assert findings.assessment.curve.curve.survival[-1] == 0
    assert not (
        abs(np.append(findings.fit.model.edges, findings.assessment.curve.curve.time) - 873) < 20
    ).any()


def test_a_given_grid_is_the_grid():
    study, sites = awkward("heavy censoring", 0)
    keys = study.model_dump()
    study = Study.model_validate(keys | {"outcome": keys["outcome"] | {"grid": [33.3, 100, 250]}})
    findings, everyone = federate(study, sites, 0).findings, Cohort.join(list(sites.values()))
    assert findings.assessment.curve.curve.time.tolist() == [0, 33.3, 100, 250, 600, 1000]
    assert findings.fit.model.edges.tolist() == [0, 33.3, 100, 250, 600, 1000]
    assert_near(findings.assessment.curve, everyone.response, 1 / 4)


def test_times_that_differ_in_their_last_bits_are_tied():
    study, sites = awkward("heavy ties", 0)
    random = np.random.default_rng(0)

    def by_subtraction(cohort):
        age = random.uniform(10_000, 30_000, len(cohort))
        return Cohort.of(cohort.values, np.minimum((age + cohort.time / 3) * 3 - age * 3, 1000), cohort.event)

    near = {name: by_subtraction(cohort) for name, cohort in sites.items()}
    assert len(np.unique(near["A"].time)) > len(np.unique(sites["A"].time))
    exact, subtracted = (federate(study, each, 0).findings for each in (sites, near))
    np.testing.assert_allclose(subtracted.fit.model.weights["coef"], exact.fit.model.weights["coef"])
    np.testing.assert_allclose(
        subtracted.assessment.curve.curve.survival, exact.assessment.curve.curve.survival
    )


@given(st.floats(1e-6, 1e9), st.floats(0.01, 1))
def test_the_fine_grid_spans_any_follow_up(max_time, share):
    edges = fine_grid(max_time, (share * max_time,)).edges
    assert (edges[0], edges[-1]) == (0, max_time)
    assert share * max_time in edges
    assert 400 < len(edges) < 1400
    assert 0 < np.diff(edges).min() <= np.diff(edges).max() <= max_time / 400


def test_a_level_with_few_events_does_not_cost_the_others_their_curves():
    study, sites = awkward("early events", 0)
    for cohort in sites.values():
        cohort.values[cohort.values[:, 1] == 2, 1] = 1
        cohort.values[[*np.flatnonzero(cohort.event)[:1], *np.flatnonzero(~cohort.event)[:5]], 1] = 2
    curves = federate(study, sites, 0).findings.assessment.groups[1].curves
    assert min(len(curves[level].curve.time) for level in (0, 1)) > 12
    assert 2 not in curves or (curves[2].curve.survival == 1).all()
