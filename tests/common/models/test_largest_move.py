"""Sites refuse a total beyond ``largest_move``, so honest training must never go beyond it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsurv.models import learner_for
from fedsurv.models.base import LocalPlan, TrainingSet
from fedsurv.models.layers import initial_layers
from fedsurv.models.networks import ADAM_BETAS, Network, largest_adam_step

NETWORKS = ["mtlr", "deepsurv", "savae", "deephit"]
EDGES = np.arange(5.0)
TERMS = 3

seeds = st.integers(0, 2**32)
learning_rates = st.sampled_from([1e-9, 1e-5, 0.003, 0.1, 1.0, 30.0])
# The learning rate times the ridge. Past 1 the decay flips a weight's sign, and past 2 it diverges.
shrinkages = st.sampled_from([0.0, 1e-8, 1e-4, 0.1, 1.0, 1.7, 2.0, 2.05])
weight_scales = st.sampled_from([0.0, 1.0, 1e4])


def site(seed, rows=40, event_share=0.6):
    random = np.random.default_rng(seed)
    features = random.normal(size=(rows, TERMS))
    return TrainingSet(features, random.uniform(0, 4, rows), random.random(rows) < event_share, EDGES)


def share_of_bound(learner, start, data, plan):
    """The largest move as a share of its bound. NaN if training overflowed."""
    end = learner.train_locally(start, data, plan).weights
    bound = learner.largest_move(start, plan)
    assert {key: array.shape for key, array in bound.items()} == {key: end[key].shape for key in end}
    assert all((array > 0).all() for array in bound.values())
    if not all(np.isfinite(array).all() for array in end.values()):
        return np.nan
    return max((abs(end[key] - start[key]) / bound[key]).max() for key in start)


class Scripted(Network):
    """Every weight's gradient is the next of the given numbers, and None skips a batch."""

    def __init__(self, gradients):
        self.gradients = iter(gradients)

    def initial_weights(self, features, edges, seed):
        return initial_layers("net", (features, 20), seed)

    def loss(self, network, batch, settings):
        gradient = next(self.gradients) if network.training else None
        return None if gradient is None else gradient * sum(each.sum() for each in network.parameters())


def scripted_share(gradients, learning_rate, shrinkage=0.0, weight_scale=1.0):
    learner = Scripted(gradients)
    start = {key: weight_scale * array for key, array in learner.initial_weights(TERMS, EDGES, 0).items()}
    plan = LocalPlan(len(gradients), learning_rate, shrinkage / learning_rate, 0.0, seed=0)
    return share_of_bound(learner, start, site(0), plan)


@pytest.mark.parametrize("name", NETWORKS)
@given(
    seed=seeds,
    learning_rate=learning_rates,
    shrinkage=shrinkages,
    weight_scale=weight_scales,
    steps=st.sampled_from([1, 2, 5, 20]),
    proximal_mu=st.sampled_from([0.0, 0.1, 100.0]),
    rows=st.sampled_from([1, 40, 300]),
    event_share=st.sampled_from([0.004, 0.6]),
)
def test_training_stays_within_the_bound(
    name, seed, learning_rate, shrinkage, weight_scale, steps, proximal_mu, rows, event_share
):
    learner = learner_for(name)
    start = {key: weight_scale * array for key, array in learner.initial_weights(TERMS, EDGES, seed).items()}
    plan = LocalPlan(steps, learning_rate, shrinkage / learning_rate, proximal_mu, seed)
    share = share_of_bound(learner, start, site(seed, rows, event_share), plan)
    may_overflow = name == "savae" and (learning_rate >= 0.1 or weight_scale > 1 or shrinkage > 2)
    assert share <= 1 or (may_overflow and np.isnan(share))


@pytest.mark.parametrize("name", NETWORKS)
def test_long_training_stays_within_the_bound(name):
    learner = learner_for(name)
    plan = LocalPlan(400, 0.01 if name == "savae" else 1.0, 0.01, 0.0, seed=0)
    assert share_of_bound(learner, learner.initial_weights(TERMS, EDGES, 0), site(0), plan) <= 1


@given(
    learning_rates,
    shrinkages,
    weight_scales,
    st.sampled_from([1, 3, 30, 150]),
    st.sampled_from([1.0, 1.05, ADAM_BETAS[1] / ADAM_BETAS[0], -1.0, -1.1]),
    st.sampled_from([1e-25, 1e-6, 1.0, 1e10]),
    st.sampled_from([0, 1, 7]),
)
def test_the_worst_gradients_stay_within_the_bound(rate, shrinkage, scale, steps, growth, size, skipped):
    """Gradients that grow by beta2 / beta1 make the Cauchy-Schwarz inequality an equality at every step."""
    gradients = [size * growth**step for step in range(steps)] + [None] * skipped
    assert scripted_share(gradients, rate, shrinkage, scale) <= 1


def test_the_most_steps_that_a_study_allows_stay_within_the_bound():
    """Each step is a little over half the spacing of the larger weights, so it is rounded up every time."""
    assert scripted_share([1.0] * 10_000, 2e-8) <= 1


@pytest.mark.parametrize("steps", [1, 5, 300])
@pytest.mark.parametrize("shrinkage", [0.0, 0.01])
def test_the_worst_gradients_reach_the_bound(steps, shrinkage):
    beta1, beta2 = ADAM_BETAS
    gradients = [(beta2 / beta1) ** step for step in range(steps)]
    assert 0.995 < scripted_share(gradients, 0.01, shrinkage) <= 1


@pytest.mark.parametrize("name", NETWORKS)
def test_ordinary_training_comes_close_to_the_bound(name):
    learner = learner_for(name)
    plan = LocalPlan(5, 0.003, 0.01, 0.0, seed=0)
    assert 0.95 < share_of_bound(learner, learner.initial_weights(TERMS, EDGES, 0), site(0), plan) <= 1


@pytest.mark.parametrize("step", [1, 2, 10, 3000])
def test_the_largest_step_is_the_sum_written_out(step):
    first, second = (beta ** np.arange(step) / np.sum(beta ** np.arange(step)) for beta in ADAM_BETAS)
    assert largest_adam_step(step) == pytest.approx(np.sqrt(np.sum(first**2 / second)))


def test_a_decay_that_diverges_has_no_finite_bound():
    start = {"net.bias0": np.array([0.0, 1.0])}
    bound = learner_for("mtlr").largest_move(start, LocalPlan(10_000, 10.0, 1.0, 0.0, seed=0))
    assert np.isposinf(bound["net.bias0"]).all()
