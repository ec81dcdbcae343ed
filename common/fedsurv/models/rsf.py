"""A random survival forest (Ishwaran et al. 2008), grown by scikit-survival."""

from typing import Any, ClassVar

import numpy as np

from fedsurv.arrays import Floats, Weights
from fedsurv.models import trees
from fedsurv.models.base import CurveLearner, Fit, Settings, TrainingSet
from fedsurv.models.trees import Tree
from fedsurv.stats.curves import GridCurves
from fedsurv.stats.timegrid import interval_of


class RandomSurvivalForest(CurveLearner):
    defaults: ClassVar = {"leaf_size": 15, "feature_share": 0.35}
    search_space: ClassVar = {"leaf_size": (5, 200), "feature_share": (0.15, 1.0)}

    def fit(self, data: TrainingSet, settings: Settings, seed: int) -> Fit:
        # The library needs two rows.
        forest = grow_forest(data if len(data) > 1 else data[np.zeros(2, dtype=np.int64)], settings, seed)
        # The library keeps a step per edge that occurs.
        step = np.searchsorted(forest.unique_times_, np.arange(len(data.edges)), side="right")
        grown = [Tree.of(each) for each in forest.estimators_]
        hazards = [
            each.tree_.value[tree.is_leaf, :, 0] for each, tree in zip(forest.estimators_, grown, strict=True)
        ]
        return trees.store_trees(grown, [np.pad(each, ((0, 0), (1, 0)))[:, step] for each in hazards]), []

    def curves(self, weights: Weights, features: Floats, edges: Floats) -> GridCurves:
        """Return S = exp(-H), where H is the trees' mean Nelson-Aalen estimate (Ishwaran et al. 2008)."""
        return GridCurves(edges, np.exp(-trees.sum_of_leaves(weights, features) / len(weights["sizes"])))


def grow_forest(data: TrainingSet, settings: Settings, seed: int) -> Any:
    """Fit scikit-survival's forest on the time grid, which bounds the size of its leaves.

    A time becomes the index of an edge: the next edge for an event, and the nearest for a censoring.
    """
    from sksurv import ensemble
    from sksurv.util import Surv

    nearest = np.round(np.interp(data.time, data.edges, np.arange(len(data.edges))))
    time = np.where(data.event, interval_of(data.time, data.edges) + 1, nearest)
    rows = min(len(data), trees.MAX_ROWS)
    forest = ensemble.RandomSurvivalForest(
        trees.TREES,
        min_samples_leaf=trees.leaf_size(settings, rows),
        max_features=int(np.ceil(settings["feature_share"] * data.features.shape[1])),
        max_samples=rows,
        random_state=seed % 2**32,
    )
    return forest.fit(data.features, Surv.from_arrays(data.event, time))
