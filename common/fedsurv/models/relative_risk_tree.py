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
        """Grow a tree, and prune it by cost-complexity to the size with the least cross-validated deviance.

        For a held-out patient with the event flag d, the exposure H and the predicted relative risk r, half
        the deviance is H r - d log r, up to a constant (LeBlanc and Crowley 1992).
        """
        exposure = data.response.nelson_aalen()
        leaf_size = trees.leaf_size(settings, len(data))
        costs = np.zeros(1)
        if data.event.sum() >= FOLDS:
            path = _poisson_tree(leaf_size, seed).cost_complexity_pruning_path(
                data.features, *_poisson_target(data, exposure)
            )
            alphas = np.maximum(path.ccp_alphas, 0)
            between = np.append(np.sqrt(alphas[1:] * alphas[:-1]), 2 * alphas[-1])
            costs = between[-np.unique(np.geomspace(1, len(between), CANDIDATE_SIZES).astype(int))]
        deviance = np.zeros(len(costs))
        fold = data.response.folds(FOLDS, seed)
        for held_out in (fold == number for number in range(FOLDS if len(costs) > 1 else 0)):
            for position, cost in enumerate(costs):
                weights = _fit_one(data[~held_out], exposure[~held_out], leaf_size, seed, cost)
                log_risk = self.log_risk(weights, data.features[held_out])
                deviance[position] += np.sum(
                    exposure[held_out] * np.exp(log_risk) - data.event[held_out] * log_risk
                )
        return _fit_one(data, exposure, leaf_size, seed, costs[deviance.argmin()]), []

    def log_risk(self, weights: Weights, features: Floats) -> Floats:
        return trees.sum_of_leaves(weights, features)


class BaggedTrees(PooledLeaves):
    defaults: ClassVar = {"leaf_size": 30}
    search_space: ClassVar = {"leaf_size": (5, 200)}

    def fit(self, data: TrainingSet, settings: Settings, seed: int) -> Fit:
        random = np.random.default_rng(seed)
        rows = min(len(data), trees.MAX_ROWS)
        exposure = data.response.nelson_aalen()
        leaf_size = trees.leaf_size(settings, rows)
        grown = []
        leaves = []
        for _ in range(trees.TREES):
            sample = random.integers(len(data), size=rows)
            tree = _grow(data[sample], exposure[sample], leaf_size, int(random.integers(2**31)))
            grown.append(tree)
            leaves.append(trees.leaf_life_tables(tree, data[sample]))
        return trees.store_trees(grown, leaves), []


def _fit_one(data: TrainingSet, exposure: Floats, leaf_size: int, seed: int, cost: float) -> Weights:
    """Grow and prune one tree. Each leaf holds log((events + 1) / (exposure + 1))."""
    tree = _grow(data, exposure, leaf_size, seed, cost)
    leaf = tree.leaf_of(data.features)
    leaves = tree.is_leaf.sum()
    # One event and one expected event are added to each leaf, so that no risk is zero.
    risk = (np.bincount(leaf, data.event, leaves) + 1) / (np.bincount(leaf, exposure, leaves) + 1)
    return trees.store_trees([tree], [np.log(risk)])


def _grow(data: TrainingSet, exposure: Floats, leaf_size: int, seed: int, cost: float = 0.0) -> Tree:
    if not data.event.any():
        return Tree(np.array([0]), np.zeros(1), np.array([-1]), np.array([-1]))
    return Tree.of(_poisson_tree(leaf_size, seed, cost).fit(data.features, *_poisson_target(data, exposure)))


def _poisson_tree(leaf_size: int, seed: int, cost: float = 0.0) -> Any:
    from sklearn.tree import DecisionTreeRegressor

    return DecisionTreeRegressor(
        criterion="poisson", min_samples_leaf=leaf_size, ccp_alpha=cost, random_state=seed % 2**32
    )


def _poisson_target(data: TrainingSet, exposure: Floats) -> tuple[Floats, Floats]:
    """Return each patient's events per unit of exposure, and the exposure as that rate's weight."""
    return np.divide(data.event, exposure, out=np.zeros(len(data)), where=data.event), exposure
