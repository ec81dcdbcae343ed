"""scikit-survival, lifelines and the definitions written out are the oracles."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import KaplanMeierFitter
from sksurv import metrics as oracle
from sksurv.util import Surv

from fedsurv.stats.curves import GridCurves, ProportionalCurves
from fedsurv.stats.metrics import antolini_c, brier, harrell_c, integrated_auc, integrated_brier, score
from fedsurv.stats.response import Response
from fedsurv.stats.spans import Spans

EDGES = np.array([0.0, 3, 6, 12])
seeds = st.integers(0, 2**32)


def sample(seed, rows=60):
    """Few distinct times and risks, so that every kind of tie occurs."""
    random = np.random.default_rng(seed)
    event = random.random(rows) < 0.6
    event[0] = True
    time = np.append(1.0, random.integers(0, 12, rows - 1))
    return time, event, random.integers(0, 8, rows) / 4, random


def proportional(risk):
    return ProportionalCurves(risk, EDGES, EDGES[None] / 10, np.zeros(len(risk), dtype=int))


def crossing_curves(random, rows):
    steps = random.integers(1, 4, (rows, 3)) / 10
    return GridCurves(EDGES, 1 - np.cumsum(np.column_stack([np.zeros(rows), steps]), axis=1))


@given(seeds)
def test_harrell_c_matches_scikit_survival(seed):
    time, event, risk, _ = sample(seed)
    assert harrell_c(time, event, risk) == pytest.approx(
        oracle.concordance_index_censored(event, time, risk)[0]
    )


@given(seeds, st.booleans())
def test_antolini_c_matches_its_definition(seed, delayed):
    time, event, _, random = sample(seed)
    curves, credits = crossing_curves(random, len(time)), []
    entry = np.floor(time * random.random(len(time))) - 1 if delayed else np.full(len(time), -1)
    for case in np.flatnonzero(event):
        # At time zero every curve is 1, so patients are ranked as just after it.
        failed = 1 - curves.survival(np.array([time[case] or 3]))[:, 0]
        outliving = failed[((time > time[case]) | ((time == time[case]) & ~event)) & (entry < time[case])]
        credits += list((outliving < failed[case]) + (outliving == failed[case]) / 2)
    assert antolini_c(time, event, curves, entry if delayed else None) == pytest.approx(np.mean(credits))


def test_sharing_comparison_times_moves_antolini_c_little():
    random = np.random.default_rng(0)
    curves = crossing_curves(random, 3000)
    time, event = 12 * random.random(3000) * curves.at_edges[:, 2], random.random(3000) < 0.7
    shared = antolini_c(time, event, curves)
    assert shared == pytest.approx(antolini_c(time, event, curves, readings=10**6), abs=1e-3)


@given(seeds)
def test_brier_matches_its_definition(seed):
    random = np.random.default_rng(seed)
    time, event = random.uniform(0, 12, 80), random.random(80) < 0.6
    curves = crossing_curves(random, 80)
    followed = KaplanMeierFitter().fit(time, ~event).predict
    survival = curves.survival(np.array([5.0]))[:, 0]
    cases = event & (time <= 5)
    expected = np.sum(survival[cases] ** 2 / followed(time[cases]).to_numpy())
    expected += np.sum((1 - survival[time > 5]) ** 2) / followed(5.0)
    assert brier(Response.of(time, event), curves, 5.0) == pytest.approx(expected / 80)


@given(seeds, st.booleans())
def test_integrated_scores_match_scikit_survival(seed, crossing):
    random = np.random.default_rng(seed)
    time, event = random.uniform(0, 12, 45), random.random(45) < 0.6
    event[[time.argmin(), time.argmax()]] = True, False
    curves = crossing_curves(random, 45) if crossing else proportional(random.integers(0, 8, 45) / 4)
    cohort = Response.of(time, event)
    outcome = Surv.from_arrays(event, time)
    last = np.quantile(time, 0.95)
    times = np.linspace(time.min(), last, 50)
    expected = oracle.integrated_brier_score(outcome, outcome, curves.survival(times), times)
    assert integrated_brier(cohort, curves) == pytest.approx(expected)
    times = np.sort(time[event & (time <= last)])
    expected = oracle.cumulative_dynamic_auc(outcome, outcome, 1 - curves.survival(times), times, tied_tol=0)[
        1
    ]
    assert integrated_auc(cohort, curves) == pytest.approx(expected)


@pytest.mark.parametrize("crossing", [False, True])
def test_working_in_blocks_changes_no_metric(monkeypatch, crossing):
    time, event, risk, random = sample(0, rows=200)
    cohort = Response.of(time, event)
    curves = crossing_curves(random, 200) if crossing else proportional(risk)
    whole = score(cohort, curves, horizon=6)
    for module in ("arrays", "stats.metrics.weighted", "stats.metrics.concordance"):
        monkeypatch.setattr(f"fedsurv.{module}.BLOCK_ROWS", 7)
    assert score(cohort, curves, horizon=6) == pytest.approx(whole)


def test_censoring_that_ties_with_events_does_not_bias_the_brier_score():
    random = np.random.default_rng(0)
    death, leaves = random.geometric(0.2, (2, 50_000)) * 1.0
    curves = proportional(np.zeros(50_000))
    censored = Response.of(np.minimum(death, leaves), death <= leaves)
    expected = np.mean(((death <= 4) - curves.failure_at(4)) ** 2)
    assert brier(censored, curves, 4) == pytest.approx(expected, abs=0.003)


def test_integrated_auc_is_near_the_one_over_every_event_time():
    random = np.random.default_rng(1)
    risk = random.normal(size=2000)
    death, leaves = random.exponential(5 / np.exp(risk)), random.uniform(0, 12, 2000)
    time, event = np.minimum(death, leaves), death < leaves
    outcome, times = Surv.from_arrays(event, time), np.unique(time[event & (time < np.quantile(time, 0.95))])
    expected = oracle.cumulative_dynamic_auc(outcome, outcome, risk, times)[1]
    assert integrated_auc(Response.of(time, event), proportional(risk)) == pytest.approx(expected, abs=0.003)


@given(seeds, st.integers(1, 12), st.floats(0, 1))
def test_no_sample_breaks_a_metric(seed, rows, event_share):
    time, _, risk, random = sample(seed, rows)
    event = random.random(rows) < event_share
    for curves in (proportional(risk), crossing_curves(random, rows)):
        for value in score(Response.of(time, event), curves, horizon=6).values():
            assert np.isnan(value) or -1e-9 <= value <= 1 + 1e-9


@given(seeds)
def test_kaplan_meier_matches_lifelines(seed):
    time, event, _, _ = sample(seed)
    at = np.arange(0, 12, 0.5)
    np.testing.assert_allclose(
        Response.of(time, event).kaplan_meier(at),
        KaplanMeierFitter().fit(time, event).predict(at),
        atol=1e-12,
    )


@given(seeds, st.integers(0, 20))
def test_sums_over_spans_match_a_plain_matrix(seed, size):
    random = np.random.default_rng(seed)
    start, stop = np.sort(random.integers(0, size + 1, (2, 15)), axis=0)
    holds = (start[:, None] <= np.arange(size)) & (np.arange(size) < stop[:, None])
    by_position, by_range = 10 ** random.uniform(-40, 40, (size, 2)), 10 ** random.uniform(-40, 40, 15)
    np.testing.assert_allclose(Spans(start, stop, size).sum_within(by_position), holds @ by_position)
    np.testing.assert_allclose(Spans(start, stop, size).sum_covering(by_range), by_range @ holds)
