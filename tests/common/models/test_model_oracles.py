"""Each model's parts, against pycox, the library that grew it, or the definition written out."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lifelines import KaplanMeierFitter, NelsonAalenFitter
from pycox.evaluation.concordance import concordance_td
from pycox.models import loss as pycox
from pycox.models.data import pair_rank_mat

from fedsurv.models import cforest, learner_for, rsf, trees, xgboost_aft
from fedsurv.models.base import LocalPlan, TrainingSet
from fedsurv.models.central import fit_central
from fedsurv.models.deephit import deephit_loss
from fedsurv.models.deepsurv import DeepSurv
from fedsurv.models.interval_masses import negative_log_likelihood
from fedsurv.models.layers import trainable, weights_of
from fedsurv.models.mtlr import interval_logits
from fedsurv.models.networks import Batch
from fedsurv.stats.curves import GridCurves
from fedsurv.stats.metrics import antolini_c
from support import cohort_of, design_matrix, patients, study_with

EDGES = np.arange(7.0)
seeds = st.integers(0, 2**32)


def on_the_grid(seed, rows=40):
    """pycox knows only whole intervals."""
    random = np.random.default_rng(seed)
    time, event = random.integers(1, 7, rows).astype(float), random.random(rows) < 0.6
    return TrainingSet(random.normal(size=(rows, 6)), time, event, EDGES)


def trial_data(rows=400):
    frame = patients(rows)
    cohort = cohort_of(study_with(), frame)
    return TrainingSet(design_matrix(frame).to_numpy(), cohort.time, cohort.event, np.linspace(0, 3000, 11))


@given(seeds, st.sampled_from([0.1, 1.0]))
def test_deephit_and_mtlr_losses_match_pycox(seed, scale):
    data = on_the_grid(seed)
    batch = Batch.of(data)
    outputs, events = batch.features, batch.event.float()
    ranks = torch.tensor(pair_rank_mat(batch.interval.numpy(), data.event.astype(float)))
    expected = pycox.DeepHitSingleLoss(0.2, scale)(outputs, batch.interval, events, ranks)
    assert deephit_loss(torch.nn.functional.pad(outputs, (0, 1)), batch, 0.2, scale).item() == pytest.approx(
        expected.item(), rel=1e-4
    )
    outputs = outputs / 3  # pycox adds 1e-7 inside its logarithms, which shows for tiny chances
    expected = pycox.nll_mtlr(outputs, batch.interval, events)
    assert negative_log_likelihood(interval_logits(outputs), batch).item() == pytest.approx(
        expected.item(), rel=1e-4
    )


@given(seeds)
def test_the_deepsurv_loss_matches_pycox(seed):
    """pycox divides by the events, and has no rule for ties."""
    data, learner = on_the_grid(seed), DeepSurv()
    batch = Batch.of(
        TrainingSet(data.features, np.random.default_rng(seed).random(40), data.event, data.edges)
    )
    network = trainable(learner.initial_weights(data.features.shape[1], data.edges, seed))
    ours = learner.loss(network, batch, learner.defaults) / data.event.mean()
    theirs = pycox.cox_ph_loss(network["net"](batch.features), batch.time, batch.event)
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-4)
    gradients = (torch.autograd.grad(loss, network["net"][0].weight)[0] for loss in (ours, theirs))
    np.testing.assert_allclose(*gradients, atol=1e-6)


def test_antolini_c_matches_pycox():
    for seed in range(20):
        data = on_the_grid(seed)
        survival = np.column_stack([np.ones(40), np.cumprod(1 / (1 + np.exp(data.features)), axis=1)])
        expected = concordance_td(
            data.time, data.event.astype(int), survival.T, data.time.astype(int), "antolini"
        )
        assert antolini_c(data.time, data.event, GridCurves(EDGES, survival)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "idle"), [("deepsurv", True), ("deephit", False), ("mtlr", False), ("savae", False)]
)
def test_a_site_without_events_is_idle_only_if_the_loss_needs_them(name, idle):
    data, learner = on_the_grid(0), learner_for(name)
    start = learner.initial_weights(6, EDGES, seed=0)
    result = learner.train_locally(start, data[~data.event], LocalPlan(3, 0.01, 0.01, 0.0, seed=0))
    assert result.idle == idle == all(np.array_equal(result.weights[key], start[key]) for key in start)
    assert all(np.isfinite(array).all() for array in result.weights.values())


@pytest.mark.parametrize("name", ["mtlr", "deepsurv", "savae", "deephit"])
def test_a_network_keeps_its_weights_and_leaves_torchs_random_numbers_alone(name):
    data, learner = on_the_grid(0), learner_for(name)
    start = learner.initial_weights(6, EDGES, seed=0)
    state = torch.get_rng_state()
    rebuilt = weights_of(trainable(start, dropout=0.5))
    assert list(rebuilt) == sorted(start)
    assert all(np.array_equal(rebuilt[key], start[key].astype(np.float32)) for key in start)
    learner.train_locally(start, data, LocalPlan(2, 0.01, 0.01, 0.1, seed=0))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", ["deepsurv", "savae", "deephit"])
def test_a_network_is_random_in_training_and_not_in_evaluation(name):
    data, learner = on_the_grid(0), learner_for(name)
    start = learner.initial_weights(6, EDGES, seed=0)
    first, second = (learner.train_locally(start, data, LocalPlan(2, 0.01, 0, 0, seed)) for seed in (0, 1))
    assert first.starting_loss == pytest.approx(second.starting_loss, rel=1e-5)
    moved_apart = np.concatenate([abs(first.weights[key] - second.weights[key]).ravel() for key in start])
    assert moved_apart.mean() > 1e-3


def test_the_stored_forest_predicts_as_scikit_survival_does():
    data, learner = trial_data(), learner_for("rsf")
    forest = rsf.grow_forest(data, learner.defaults, seed=0)
    curves = learner.curves(learner.fit(data, learner.defaults, seed=0)[0], data.features, data.edges)
    expected = forest.predict_cumulative_hazard_function(data.features, return_array=True)
    np.testing.assert_allclose(
        -np.log(curves.at_edges[:, forest.unique_times_.astype(int)]), expected, atol=1e-12
    )


def test_the_stored_boosted_trees_predict_as_xgboost_does():
    import xgboost

    data, learner = trial_data(), learner_for("xgboost-aft")
    intercept, sd = xgboost_aft._log_normal(data, np.zeros(len(data)))
    booster = xgboost_aft.boost(data, learner.defaults, intercept, sd, seed=0)[0]
    stored = trees.sum_of_leaves(learner.fit(data, learner.defaults, seed=0)[0], data.features)
    np.testing.assert_allclose(
        intercept + stored, booster.predict(xgboost.DMatrix(data.features), output_margin=True), atol=1e-4
    )


def test_the_trees_first_cut_has_the_least_leblanc_crowley_deviance():
    data = trial_data()
    hazard = (
        NelsonAalenFitter(nelson_aalen_smoothing=False)
        .fit(data.time, data.event)
        .predict(data.time)
        .to_numpy()
    )
    np.testing.assert_allclose(data.response.nelson_aalen(), hazard)

    def fit_of(left):
        return sum(
            data.event[side].sum() * np.log(data.event[side].sum() / hazard[side].sum())
            for side in (left, ~left)
        )

    cuts = [column <= value for column in data.features.T for value in np.unique(column)]
    best = max((left for left in cuts if 20 <= left.sum() <= len(data) - 20), key=fit_of)
    feature, threshold = learner_for("tree").fit(data, {"leaf_size": 20}, seed=0)[0]["nodes"][0, :2]
    np.testing.assert_array_equal(data.features[:, int(feature)] <= threshold, best)


def test_pooled_leaves_give_the_kaplan_meier_curve_of_the_neighbours():
    data, random = on_the_grid(0, rows=200), np.random.default_rng(0)
    grown = [cforest.grow(data.features, random.normal(size=200), 30, 2, random) for _ in range(3)]
    weights = trees.store_trees(grown, [trees.leaf_life_tables(tree, data) for tree in grown])
    shared = sum(tree.leaf_of(data.features) == tree.leaf_of(data.features[:1]) for tree in grown)
    expected = KaplanMeierFitter().fit(data.time.repeat(shared), data.event.repeat(shared)).predict(EDGES)
    np.testing.assert_allclose(
        learner_for("cforest").curves(weights, data.features[:1], EDGES).at_edges[0], expected
    )


def test_a_conditional_tree_does_not_favour_features_with_many_cuts():
    random, chosen = np.random.default_rng(0), []
    for _ in range(400):
        features = np.column_stack([random.normal(size=60), random.integers(0, 2, 60)])
        chosen.append(cforest.grow(features, random.normal(size=60), 16, 2, random).feature[0])
    assert 0.42 < np.mean(chosen) < 0.58
    scores = random.exponential(size=60)
    permuted = [features[:, 0] @ random.permutation(scores) for _ in range(20_000)]
    expected = abs(features[:, 0] @ scores - np.mean(permuted)) / np.std(permuted)
    assert cforest.association(features, scores)[0] == pytest.approx(expected, abs=0.03)


def test_coxnets_coefficients_with_interactions_give_back_its_risk():
    frame = patients(800)
    frame["days"] = frame.days / np.exp(0.05 * (frame.age - 60) * frame.treated)
    study = study_with("syndsurv", model="coxnet", interactions=True)
    model, columns = fit_central(study, cohort_of(study, frame), 0).model, design_matrix(frame)
    coef = model.coefficients().set_index("term").coef
    assert coef["age:treated=1"] > 0.02
    by_hand = pd.DataFrame({term: columns[term.split(":")].prod(axis=1) for term in coef.index}) @ coef
    assert np.ptp(by_hand - model.predict(frame)) < 1e-9
