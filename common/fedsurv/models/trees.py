"""Trees as plain arrays, whichever library grew them. What a leaf holds is on a time grid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedsurv.arrays import Bools, Floats, Ints, Weights
from fedsurv.models.base import CurveLearner, Settings, TrainingSet
from fedsurv.stats.curves import GridCurves
from fedsurv.stats.timegrid import place_in

TREES = 100
# A tree sees at most this many rows and has at most about this many leaves, which bounds time and size.
MAX_ROWS = 5000
MAX_LEAVES = 100


@dataclass(frozen=True)
class Tree:
    """A binary tree as four arrays of shape (nodes,).

    A row goes left if its feature is at most the threshold. A leaf has -1 as its left child.
    """

    feature: Ints
    threshold: Floats
    left: Ints
    right: Ints

    @staticmethod
    def of(estimator: Any) -> "Tree":
        """Take the arrays of a fitted scikit-learn or scikit-survival tree."""
        grown = estimator.tree_
        return Tree(grown.feature, grown.threshold, grown.children_left, grown.children_right)

    @property
    def is_leaf(self) -> Bools:
        return self.left < 0

    def leaf_of(self, features: Floats) -> Ints:
        """Return the leaf of each row of features (patients, terms). Leaves count from 0, in node order."""
        values = features.astype(np.float32)
        node = np.zeros(len(features), dtype=np.int64)
        # Bounded, so that a damaged tree with a cycle cannot hang.
        for _ in range(len(self.left)):
            rows = np.flatnonzero(self.left[node] >= 0)
            if not len(rows):
                break
            current = node[rows]
            goes_left = values[rows, self.feature[current]] <= self.threshold[current]
            node[rows] = np.where(goes_left, self.left[current], self.right[current])
        return np.asarray((np.cumsum(self.is_leaf) - 1)[node])


def store_trees(trees: Sequence[Tree], leaves: Sequence[Floats]) -> Weights:
    """Pack trees as a model's weights. For each tree, ``leaves`` has an array with a row per leaf."""
    return {
        "nodes": np.vstack(
            [np.column_stack([t.feature, t.threshold, t.left, t.right]) for t in trees], dtype=np.float64
        ),
        "sizes": np.array([len(tree.left) for tree in trees], dtype=np.float64),
        "leaves": np.concatenate(leaves, dtype=np.float64),
    }


def sum_of_leaves(weights: Weights, features: Floats) -> Floats:
    """Add up, over all trees, what each patient's leaf holds. The result has a row per patient."""
    total = np.zeros((len(features), *weights["leaves"].shape[1:]))
    for tree, first_leaf in _stored_trees(weights):
        total += weights["leaves"][first_leaf + tree.leaf_of(features)]
    return total


def leaf_size(settings: Settings, rows: int) -> int:
    return max(int(settings["leaf_size"]), rows // MAX_LEAVES)


def leaf_life_tables(tree: Tree, data: TrainingSet) -> Floats:
    """Return each leaf's events and number at risk by interval, with shape (leaves, 2, intervals).

    A censored patient is at risk for the share of their last interval for which they were followed.
    """
    interval, share = place_in(data.time, data.edges)
    leaf = tree.leaf_of(data.features)
    exposure = np.where(data.event, 1, share)
    events, ending, ending_exposure = np.zeros((3, tree.is_leaf.sum(), len(data.edges) - 1))
    for table, amount in ((events, data.event), (ending, 1), (ending_exposure, exposure)):
        np.add.at(table, (leaf, interval), amount)
    surviving = ending.sum(axis=1, keepdims=True) - ending.cumsum(axis=1)
    return np.stack([events, surviving + ending_exposure], axis=1)


class PooledLeaves(CurveLearner):
    """A forest that predicts the Kaplan-Meier curve of all who share a leaf with the new patient.

    With events d_j and numbers at risk n_j summed over the patient's leaves in all trees, survival to the end
    of interval k is prod_{j <= k} (1 - d_j / n_j) (Hothorn et al. 2004).
    """

    def curves(self, weights: Weights, features: Floats, edges: Floats) -> GridCurves:
        events, at_risk = sum_of_leaves(weights, features).transpose(1, 0, 2)
        hazard = np.divide(events, at_risk, out=np.zeros_like(events), where=at_risk > 0)
        return GridCurves(edges, np.column_stack([np.ones(len(features)), np.cumprod(1 - hazard, axis=1)]))


def _stored_trees(weights: Weights) -> Iterator[tuple[Tree, int]]:
    """Yield each tree, with the row of its first leaf in the stored leaves."""
    first_leaf = 0
    for nodes in np.split(weights["nodes"], np.cumsum(weights["sizes"]).astype(int)[:-1]):
        feature, left, right = nodes[:, [0, 2, 3]].T.astype(np.int64)
        tree = Tree(feature, nodes[:, 1], left, right)
        yield tree, first_leaf
        first_leaf += int(tree.is_leaf.sum())
