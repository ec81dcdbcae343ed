"""The weighted risk-set engine, against values frozen from R by reference/make.R."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsurv.stats.calibration_slope import SLOPES, SlopeSums
from fedsurv.stats.cox import CoxData, blocks_of
from fedsurv.stats.cox_tests import infer
from fedsurv.stats.newton import Newton
from fedsurv.stats.reproducible import Elimination
from fedsurv.stats.response import Response
from fedsurv.stats.risk_sets import RiskSets
from frozen_r import PATIENTS, R, agree


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_weights_patients_of_several_rows_and_competing_causes_match_r(ties):
    """A patient's rows can lie in different strata. A competing event counts as censoring."""
    number = PATIENTS.index + 1
    rows = PATIENTS.assign(
        weight=(number % 7 + 1) / 3, id=number % 150, cause=PATIENTS.status * (1 + (number % 5 == 0))
    )
    rows = rows.query("start < time")
    response = Response(
        start=rows.start.to_numpy(float),
        stop=rows.time.to_numpy(float),
        cause=rows.cause.to_numpy(np.int8),
        weight=rows.weight.to_numpy(),
        patient=rows.id.to_numpy(),
    )
    features, stratum = rows[["age", "treated"]].to_numpy(float), rows.site.factorize(sort=True)[0]
    data, newton = (
        CoxData([features], blocks_of(response, stratum, ties), response.patient),
        Newton(2, response.event.sum(), 0),
    )
    while not newton.finished:
        newton.advance(data.sums(newton.coef))
    inference, case = (
        infer(
            [(newton, data.diagnostics(newton.coef, lambda time: time))], ["age", "treated"], 0, robust=True
        ),
        f"weighted {ties}",
    )
    agree(newton.coef, R[case, "coef"])
    agree(inference.model_based.intervals().se, R[case, "se"])
    agree(inference.robust.intervals().se, R[case, "robust_se"])
    agree([inference.null_log_likelihood, inference.log_likelihood], R[case, "loglik"])
    tests = inference.proportionality
    agree([test.chi_square for test in (*tests.by_effect.values(), tests.overall)], R[case, "zph"])


@given(st.integers(0, 2**32), st.sampled_from(["efron", "breslow"]), st.booleans(), st.booleans())
def test_the_partial_likelihoods_gradient_matches_finite_differences(seed, ties, delayed, weighted):
    random = np.random.default_rng(seed)
    time, log_risk = random.integers(1, 5, 12) * 1.0, random.normal(size=(12, 1))
    response = Response(
        start=np.floor(time * random.random(12)) if delayed else None,
        stop=time,
        cause=random.integers(0, 3, 12, dtype=np.int8),
        weight=random.uniform(0.2, 3, 12) if weighted else None,
    )
    loss, nudge = RiskSets(response, ties).loss, 1e-5 * np.eye(12)
    expected = (loss(log_risk + nudge)[0] - loss(log_risk - nudge)[0]) / 2e-5
    np.testing.assert_allclose(loss(log_risk)[1][:, 0], expected, atol=1e-7)
    sums = CoxData([log_risk], blocks_of(response, np.zeros(12, dtype=int), ties)).sums(np.ones(1))
    assert -sums.log_likelihood == pytest.approx(loss(log_risk)[0][0])


@given(st.integers(0, 2**32))
def test_elimination_solves_among_the_rows_that_are_not_collinear(seed):
    random = np.random.default_rng(seed)
    columns, right = random.normal(size=(30, 6)), random.normal(size=6)
    columns[:, 3] = columns[:, 0] - 2 * columns[:, 1]
    matrix, kept = columns.T @ columns, np.arange(6) != 3
    elimination = Elimination(matrix, np.full(6, 1e-9))
    np.testing.assert_array_equal(elimination.kept, kept)
    inverse = np.zeros((6, 6))
    inverse[np.ix_(kept, kept)] = np.linalg.inv(matrix[np.ix_(kept, kept)])
    np.testing.assert_allclose(elimination.inverse(), inverse, atol=1e-12)
    np.testing.assert_allclose(elimination.solve(right), inverse @ right, atol=1e-12)
    assert not elimination.solve(right)[3]


def maximum_of(features, response):
    data = CoxData([features], blocks_of(response, np.zeros(len(response), dtype=int), "efron"))
    newton = Newton(features.shape[1], response.event.sum(), penalty=0)
    while not newton.finished:
        newton.advance(data.sums(newton.coef))
    return data, newton


def inference_at(data, newton, events):
    return infer([(newton, data.diagnostics(newton.coef, np.zeros_like))], [], events, robust=False)


@pytest.mark.parametrize("further", [0, 40])
@pytest.mark.parametrize("seed", range(6))
def test_a_small_reference_without_events_leaves_no_level_an_estimate(seed, further):
    """``further`` steps on, no information is left at all. The other term is as if those rows were absent."""
    random = np.random.default_rng(seed)
    x, level = random.normal(size=600), np.append(np.zeros(20), random.integers(1, 4, 580))
    response = Response.of(random.exponential(np.exp(-x)), (level > 0) & (random.random(600) < 0.6))
    features = np.column_stack([x, level[:, None] == [1, 2, 3]])
    data, newton = maximum_of(features, response)
    newton.coef[1:] += further
    inference = inference_at(data, newton, response.event.sum())
    assert inference.separated.tolist() == [False, True, True, True]
    assert newton.coef[0] == pytest.approx(maximum_of(features[20:, :3], response[20:])[1].coef[0], abs=1e-7)


@pytest.mark.parametrize("seed", range(6))
def test_a_level_without_events_has_no_estimate_against_such_a_reference(seed):
    random = np.random.default_rng(seed)
    x, level = random.normal(size=600), random.choice(4, 600, p=[0.05, 0.05, 0.45, 0.45])
    response = Response.of(random.exponential(np.exp(-x)), (level > 1) & (random.random(600) < 0.6))
    data, newton = maximum_of(np.column_stack([x, level[:, None] == [1, 2, 3]]), response)
    inference = inference_at(data, newton, response.event.sum())
    assert inference.separated.tolist() == [False, True, True, True]


def test_nearly_collinear_terms_keep_their_errors_beside_a_separated_one():
    random = np.random.default_rng(0)
    year, rare = random.integers(2000, 2011, 900), random.random(900) < 0.1
    response = Response.of(random.exponential(size=900), ~rare & (random.random(900) < 0.6))
    features = np.column_stack([year, year**2, rare])
    features = (features - features.mean(axis=0)) / features.std(axis=0)
    beside = inference_at(*maximum_of(features, response), 500)
    without = inference_at(*maximum_of(features[~rare, :2], response[~rare]), 500)
    assert beside.separated.tolist() == [False, False, True]
    assert beside.model_based.intervals().se[:2] == pytest.approx(without.model_based.intervals().se)


@pytest.mark.parametrize("seed", range(4))
def test_a_square_of_three_calendar_years_fits_as_it_does_when_centred(seed):
    random = np.random.default_rng(seed)
    year, x = random.integers(2018, 2021, 700), random.normal(size=700)
    response = Response.of(random.exponential(np.exp(-0.3 * x - (year == 2019))), random.random(700) < 0.6)
    fits = []
    for origin in (0, 2019):
        features = np.column_stack([x, year - origin, (year - origin) ** 2])
        data, newton = maximum_of((features - features.mean(axis=0)) / features.std(axis=0), response)
        inference = inference_at(data, newton, 400)
        assert newton.converged
        own = inference.model_based.intervals()
        fits.append(np.array([own.estimate, own.se])[:, [0, 2]] / features.std(axis=0)[[0, 2]])
    np.testing.assert_allclose(*fits, rtol=1e-6)


def test_a_calibration_slope_is_right_or_empty_beside_risks_that_ran_away():
    random = np.random.default_rng(0)
    x, safe = random.normal(size=900), random.random(900) < 0.2
    response = Response.of(random.exponential(np.exp(-0.2 * x)), ~safe & (random.random(900) < 0.6))
    slopes = []
    for predictor in (x, x - 24 * safe):
        data, newton = maximum_of(predictor[:, None], response)
        sums = [data.sums(slope) for slope in SLOPES[:, None]]
        parts = (np.ravel([getattr(each, name) for each in sums]) for name in ("gradient", "information"))
        slopes.append(SlopeSums(*parts).measures()["calibration_slope"].value - newton.coef[0])
    assert abs(slopes[0]) < 1e-3
    assert np.isnan(slopes[1])
