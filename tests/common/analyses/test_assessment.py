"""Curves by group, validation at the sites, and what is withheld about single sites."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import KaplanMeierFitter
from sklearn.metrics import roc_auc_score
from sksurv import metrics as oracle
from sksurv.util import Surv

from fedsurv.analyses.assessment.offers import EVENTS, PERFORMANCE, SIZE, Offer, choose_releases
from fedsurv.protocol.layout import flatten, unflatten
from fedsurv.results.cohort_table import MERGED, WITHHELD, cohort_table
from fedsurv.stats.censoring import CensoringCurve, Horizon
from fedsurv.stats.curves import GridCurves, ProportionalCurves
from fedsurv.stats.fine_grid import fine_grid
from fedsurv.stats.life_table import FineCounts, ProductLimit
from fedsurv.stats.metrics import score
from fedsurv.stats.response import Response
from fedsurv.stats.validation import MEASURES, CalibrationSums, RatioSums
from fedsurv_server.simulation.simulate import federate
from support import cohort_of, dealt, patients, study_with

EDGES = np.arange(0.0, 11)
FINE = fine_grid(10.0, ()).edges
OWN = Horizon(4.0, shared=None, estimable=True)


def sample(rows, seed):
    """Patients, and the very model that generated them."""
    random = np.random.default_rng(seed)
    risk = random.normal(size=rows)
    death, leaves = random.exponential(8 / np.exp(risk)), random.uniform(0, 10, rows)
    curves = ProportionalCurves(risk, EDGES, EDGES[None] / 8, np.zeros(rows, dtype=int))
    return Response.of(np.minimum(death, leaves), death < leaves), curves


@pytest.mark.parametrize("delayed", [False, True])
def test_the_product_limit_is_kaplan_meier_when_times_lie_on_the_grid(delayed):
    cohort, _ = sample(300, 0)
    time = np.ceil(cohort.stop)
    entry = np.floor(time * np.random.default_rng(1).random(300)) if delayed else None
    counts = FineCounts.of(Response.of(time, cohort.event, entry), FINE, delayed=delayed)
    curve = ProductLimit.of(counts, FINE).curve(np.searchsorted(FINE, EDGES))
    expected = KaplanMeierFitter().fit(time, cohort.event, entry=entry, timeline=EDGES)
    np.testing.assert_allclose(curve.survival, expected.survival_function_.iloc[:, 0])
    np.testing.assert_allclose(np.array([curve.lower, curve.upper]).T, expected.confidence_interval_)


@pytest.mark.parametrize("follow_up", [(0, 20), (0.5, 1.2)])
def test_under_delayed_entry_measures_are_those_without_censoring(follow_up):
    """Each is of the risk from a patient's own entry on. In a short study few can reach the horizon."""
    random = np.random.default_rng(0)
    risk, entry = random.normal(size=100_000), random.uniform(0, 5, 100_000)
    death = entry + random.exponential(8 / np.exp(risk))
    leaves = (entry + random.uniform(*follow_up, len(risk))).clip(max=10)
    cohort = Response.of(np.minimum(death, leaves), death < leaves, entry)
    curves = ProportionalCurves(risk, EDGES, EDGES[None] / 8, np.zeros(len(risk), dtype=int))
    scored = (entry < 4) & (4 - entry < np.quantile(follow_up, 0.9))
    failed, predicted = (death <= 4)[scored], -np.expm1(-np.exp(risk) * (4 - entry) / 8)[scored]

    measures = RatioSums.of(cohort, curves, OWN).measures()
    assert measures["brier"].value == pytest.approx(np.mean((failed - predicted) ** 2), abs=0.003)
    assert measures["auc"].value == pytest.approx(roc_auc_score(failed, predicted), abs=0.005)
    assert measures["observed_over_expected"].value == pytest.approx(1, abs=0.04)
    for group in map(CalibrationSums.of(cohort, curves, OWN, [20, 30, 50]).group, range(4), [0, 20, 30, 50]):
        assert group.lower - 0.005 < group.predicted < group.upper + 0.005
    scores = score(cohort, curves, 4.0)
    assert scores["brier"] == pytest.approx(measures["brier"].value, abs=1e-3)
    assert 0.7 < scores["td_auc"] < 0.95
    assert 0 < scores["ibs"] < 0.25


@given(st.integers(0, 2**32))
def test_one_sites_measures_match_scikit_survival(seed):
    cohort, curves = sample(80, seed)
    measured = RatioSums.of(cohort, curves, OWN).measures()
    outcome = Surv.from_arrays(cohort.event, cohort.stop)
    assert measured["auc"].value == pytest.approx(
        oracle.cumulative_dynamic_auc(outcome, outcome, curves.risk, [4])[1]
    )
    assert measured["brier"].value == pytest.approx(
        oracle.brier_score(outcome, outcome, curves.survival(np.array([4.0])), [4])[1][0]
    )


def pooled(sites):
    return unflatten(RatioSums.zeros(), sum(map(flatten, sites))).measures()


def test_standard_errors_match_the_spread_over_repeated_studies():
    studies = [
        pooled(RatioSums.of(*sample(rows, [study, rows]), OWN, 205) for rows in (25, 60, 120))
        for study in range(120)
    ]
    for name in MEASURES:
        spread = np.std([each[name].value for each in studies])
        assert np.mean([each[name].se for each in studies]) == pytest.approx(spread, rel=0.2), name


@pytest.mark.parametrize("crossing", [False, True])
def test_variances_are_those_of_leaving_each_patient_out(crossing):
    """Times and risks tie. The slope in a patient's weight is near the effect of leaving them out."""
    cohort, curves = sample(300, 1)
    cohort = Response.of(np.ceil(cohort.stop), cohort.event)
    curves = ProportionalCurves(curves.risk.round(1), EDGES, curves.cumulative_hazard, curves.stratum)
    if crossing:
        curves = GridCurves(EDGES, curves.survival(EDGES) ** (1 + np.outer(np.arange(300) % 3, EDGES) / 4))
    measures, everyone = RatioSums.of(cohort, curves, OWN).measures(), np.arange(300)
    without = [RatioSums.of(cohort[everyone != i], curves[everyone != i], OWN).measures() for i in everyone]
    for name in MEASURES:
        left_out = np.array([each[name].value for each in without])
        assert measures[name].se == pytest.approx(left_out.std() * np.sqrt(299), rel=0.015), name


def test_the_true_model_is_calibrated():
    cohort, curves = sample(20_000, 0)
    for group in map(CalibrationSums.of(cohort, curves, OWN, [40, 60, 80]).group, range(4), [0, 40, 60, 80]):
        assert group.lower - 0.005 < group.predicted < group.upper + 0.005
        assert group.upper - group.lower < 0.06


def test_tiny_sites_do_not_bias_the_measures_at_a_late_horizon():
    cohort, curves = sample(3000, 0)
    censoring = CensoringCurve(ProductLimit.of(FineCounts.of(cohort, FINE, delayed=False), FINE))
    measures = pooled(
        RatioSums.of(cohort[rows], curves[rows], Horizon.at_site(cohort[rows], 8.0, censoring))
        for rows in np.arange(3000).reshape(-1, 12)
    )
    outcome = Surv.from_arrays(cohort.event, cohort.stop)
    expected = oracle.brier_score(outcome, outcome, curves.survival(np.array([8.0])), [8])[1][0]
    assert measures["brier"].value == pytest.approx(expected, abs=0.002)
    assert measures["observed_over_expected"].value == pytest.approx(1, abs=0.03)


def test_a_site_of_a_quarter_of_a_million_patients_can_be_scored():
    """The variance of its pairs is beyond what a share can hold, unless it is scaled."""
    study = study_with("cox")
    measures = federate(study, dealt(study, patients(250_000), 1), 0).findings.scored.performance.measures
    assert 0 < measures["c_index"].se < 0.001


def test_nothing_is_measured_at_a_horizon_that_nobody_reaches():
    study, frame = study_with("cox"), patients(400)
    sites = dealt(study, frame.assign(days=frame.days / 5), 20)
    measures = federate(study, sites, 0).findings.scored.performance.measures
    assert [name for name, each in measures.items() if not np.isnan(each.value)] == ["c_index", "harrell_c"]


def test_validation_uses_the_held_out_rows_alone():
    study, test = study_with("cox"), patients(600, seed=1)
    flipped = test.assign(age=(120 - test.age).clip(18, 100), treated=1 - test.treated, stage="I")
    finished = federate(
        study,
        dealt(study, patients(900)),
        0,
        dealt(study, flipped[:-1]) | {"site2": cohort_of(study, test[:1])},
    )
    assert finished.findings.scored.performance.patients == 401
    assert finished.findings.scored.performance.measures["c_index"].value < 0.55


@given(
    st.lists(
        st.lists(st.sampled_from([Offer.WITHHELD, Offer.HAS_ZERO, Offer.LARGE]), min_size=4, max_size=4),
        min_size=4,
        max_size=4,
    )
)
def test_where_a_site_withholds_so_does_one_whose_counts_are_all_large(drawn):
    offers = dict(zip("abcd", np.array(drawn), strict=True))
    shown = choose_releases(offers, list("abcd"))
    for topic, names in enumerate(shown):
        assert all(offers[name][topic] and name in shown[SIZE] for name in names)
        hidden = [own[topic] for name, own in offers.items() if name not in names]
        assert not names or Offer.WITHHELD not in hidden or Offer.LARGE in hidden
    assert shown[PERFORMANCE] <= shown[EVENTS]


def test_a_site_with_none_at_a_level_does_not_hide_anothers_small_count():
    study, frame = study_with("cox"), patients(900)
    parts = {
        "a": frame[:300].query("stage != 'III' or index < 12"),
        "b": frame[300:600],
        "c": frame[600:].query("stage != 'III'"),
    }
    finished = federate(study, {name: cohort_of(study, part) for name, part in parts.items()}, 0)
    row = cohort_table(finished.findings.assessment, list(parts)).set_index("Characteristic").loc["stage=III"]
    assert [row.a, row.b, row.c] == [MERGED] * 3
    parts["a"] = parts["a"].query("stage == 'I' or index < 12")[: 12 + 4]  # nothing is left to merge with
    finished = federate(study, {name: cohort_of(study, part) for name, part in parts.items()}, 0)
    row = cohort_table(finished.findings.assessment, list(parts)).set_index("Characteristic").loc["stage=III"]
    assert [row.a, row.b, row.c] == [WITHHELD, WITHHELD, "0 (0%)"]


def test_the_cohort_table_is_exact_where_it_shows_anything():
    study, frame = study_with("cox"), patients(1200)
    few_iii = frame[:300].query("stage != 'III' or index < 12")
    parts = {
        "a": few_iii,
        "b": frame[300:600],
        "c": frame[600:900],
        "d": frame[900:1195],
        "tiny": frame[1195:],
    }
    finished = federate(study, {name: cohort_of(study, part) for name, part in parts.items()}, 0)
    table = cohort_table(finished.findings.assessment, list(parts)).set_index("Characteristic")
    assert table["All sites"]["Patients"] == f"{sum(map(len, parts.values())):,}"
    assert set(table.tiny) == set(table.d) == {WITHHELD, ""}
    assert table.a["stage=I"] == table.a["stage=III"] == MERGED
    assert table.b["stage=I or III"].split()[0] == str((parts["b"].stage != "II").sum())
    assert table.a["age, mean (SD)"] == f"{few_iii.age.mean():.1f} ({few_iii.age.std():.1f})"
    assert "tiny" not in finished.findings.assessment.by_site
