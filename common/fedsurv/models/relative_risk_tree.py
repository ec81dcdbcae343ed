"""The relative risk tree of LeBlanc and Crowley (1992), alone and bagged (Hothorn et al. 2004).

Their one-step deviance is that of a Poisson regression tree in which each patient's exposure is the
Nelson-Aalen cumulative hazard at their time.
"""

from typing import Any, ClassVar

import numpy as np

from fedsurv.arrays import Floats, Weights
from fedsurv.models import trees
from fedsurv.models.base import Fit, ProportionalLearner, Settings, TrainingSet
from fedsurv.models.trees import PooledLeaves, Tree

FOLDS = 5
CANDIDATE_SIZES = 10


class RelativeRiskTree(ProportionalLearner):
    defaults: ClassVar = {"leaf_size": 20}
    search_space: ClassVar = {"leaf_size": (5, 200)}

    def fit(self, data: TrainingSet, settings: Settings, seed: int) -> Fit:
        """Pruned by cost-complexity, to the size with the least cross-validated deviance."""
        exposure, leaf = data.response.nelson_aalen(), trees.leaf_size(settings, len(data))
        costs = np.zeros(1)
        if data.event.sum() >= FOLDS:
            path = _grower(leaf, seed).cost_complexity_pruning_path(data.features, *_target(data, exposure))
            alphas = np.maximum(path.ccp_alphas, 0)
            between = np.append(np.sqrt(alphas[1:] * alphas[:-1]), 2 * alphas[-1])
            costs = between[-np.unique(np.geomspace(1, len(between), CANDIDATE_SIZES).astype(int))]
        deviance, fold = np.zeros(len(costs)), data.response.folds(FOLDS, seed)
        for held in (fold == number for number in range(FOLDS if len(costs) > 1 else 0)):
            for position, cost in enumerate(costs):
                weights = _fit_one(data[~held], exposure[~held], leaf, seed, cost)
                log_risk = self.log_risk(weights, data.features[held])
                deviance[position] += np.sum(exposure[held] * np.exp(log_risk) - data.event[held] * log_risk)
        return _fit_one(data, exposure, leaf, seed, costs[deviance.argmin()]), []

    def log_risk(self, weights: Weights, features: Floats) -> Floats:
        return trees.sum_of_leaves(weights, features)


class BaggedTrees(PooledLeaves):
    defaults: ClassVar = {"leaf_size": 30}
    search_space: ClassVar = {"leaf_size": (5, 200)}

    def fit(self, data: TrainingSet, settings: Settings, seed: int) -> Fit:
        random = np.random.default_rng(seed)
        rows = min(len(data), trees.MAX_ROWS)
        exposure = data.response.nelson_aalen()
        grown, leaves = [], []
        for _ in range(trees.TREES):
            sample = random.integers(len(data), size=rows)
            grown.append(
                _grow(
                    data[sample],
                    exposure[sample],
                    trees.leaf_size(settings, rows),
                    int(random.integers(2**31)),
                )
            )
            leaves.append(trees.leaf_life_tables(grown[-1], data[sample]))
        return trees.store_trees(grown, leaves), []


def _fit_one(data: TrainingSet, exposure: Floats, leaf_size: int, seed: int, cost: float) -> Weights:
    tree = _grow(data, exposure, leaf_size, seed, cost)
    leaf, leaves = tree.leaf_of(data.features), tree.is_leaf.sum()
    # One event and one expected event are added to each leaf, so that no risk is zero.
    risk = (np.bincount(leaf, data.event, leaves) + 1) / (np.bincount(leaf, exposure, leaves) + 1)
    return trees.store_trees([tree], [np.log(risk)])


def _grow(data: TrainingSet, exposure: Floats, leaf_size: int, seed: int, cost: float = 0.0) -> Tree:
    if not data.event.any():
        return Tree(np.array([0]), np.zeros(1), np.array([-1]), np.array([-1]))
    return Tree.of(_grower(leaf_size, seed, cost).fit(data.features, *_target(data, exposure)))


def _grower(leaf_size: int, seed: int, cost: float = 0.0) -> Any:
    from sklearn.tree import DecisionTreeRegressor

    return DecisionTreeRegressor(
        criterion="poisson", min_samples_leaf=leaf_size, ccp_alpha=cost, random_state=seed % 2**32
    )


def _target(data: TrainingSet, exposure: Floats) -> tuple[Floats, Floats]:
    """Rates, and their weights."""
    return np.divide(data.event, exposure, out=np.zeros(len(data)), where=data.event), exposure
