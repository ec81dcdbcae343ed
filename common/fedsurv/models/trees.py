"""Trees as plain arrays, whichever library grew them. What a leaf holds is on a time grid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedsurv.arrays import Floats, Ints, Weights
from fedsurv.models.base import CurveLearner, Settings, TrainingSet
from fedsurv.stats.curves import GridCurves
from fedsurv.stats.timegrid import place_in

TREES = 100
# A tree sees at most this many rows and has at most about this many leaves, which bounds time and size.
MAX_ROWS, MAX_LEAVES = 5000, 100


@dataclass(frozen=True)
class Tree:
    """By node. A row goes left if its feature is at most the threshold. A leaf has no left child: -1."""

    feature: Ints
    threshold: Floats
    left: Ints
    right: Ints

    @staticmethod
    def of(estimator: Any) -> "Tree":
        grown = estimator.tree_
        return Tree(grown.feature, grown.threshold, grown.children_left, grown.children_right)

    @property
    def is_leaf(self) -> np.ndarray:
        return self.left < 0

    def leaf_of(self, features: Floats) -> Ints:
        """Leaves are numbered from 0, in the order of their nodes."""
        values, node = features.astype(np.float32), np.zeros(len(features), dtype=np.int64)
        # Bounded, so that a damaged tree with a cycle cannot hang.
        for _ in range(len(self.left)):
            rows = np.flatnonzero(self.left[node] >= 0)
            if not len(rows):
                break
            at = node[rows]
            node[rows] = np.where(
                values[rows, self.feature[at]] <= self.threshold[at], self.left[at], self.right[at]
            )
        return np.asarray((np.cumsum(self.is_leaf) - 1)[node])


def store_trees(trees: Sequence[Tree], leaves: Sequence[Floats]) -> Weights:
    """``leaves`` has, for each tree, an array with a row per leaf."""
    return {
        "nodes": np.vstack(
            [np.column_stack([t.feature, t.threshold, t.left, t.right]) for t in trees], dtype=np.float64
        ),
        "sizes": np.array([len(tree.left) for tree in trees], dtype=np.float64),
        "leaves": np.concatenate(leaves, dtype=np.float64),
    }


def sum_of_leaves(weights: Weights, features: Floats) -> Floats:
    total = np.zeros((len(features), *weights["leaves"].shape[1:]))
    for tree, first_leaf in _stored_trees(weights):
        total += weights["leaves"][first_leaf + tree.leaf_of(features)]
    return total


def leaf_size(settings: Settings, rows: int) -> int:
    return max(int(settings["leaf_size"]), rows // MAX_LEAVES)


def leaf_life_tables(tree: Tree, data: TrainingSet) -> Floats:
    """By leaf and interval: events, and those at risk. The censored count for the part they saw."""
    (interval, share), leaf = place_in(data.time, data.edges), tree.leaf_of(data.features)
    seen = np.where(data.event, 1, share)
    events, ending, partly = np.zeros((3, tree.is_leaf.sum(), len(data.edges) - 1))
    for table, amount in ((events, data.event), (ending, 1), (partly, seen)):
        np.add.at(table, (leaf, interval), amount)
    passing = ending.sum(axis=1, keepdims=True) - ending.cumsum(axis=1)
    return np.stack([events, passing + partly], axis=1)


class PooledLeaves(CurveLearner):
    """Predicts by the Kaplan-Meier curve of all patients who share a leaf with the new one, in any tree."""

    def curves(self, weights: Weights, features: Floats, edges: Floats) -> GridCurves:
        events, at_risk = sum_of_leaves(weights, features).transpose(1, 0, 2)
        hazard = np.divide(events, at_risk, out=np.zeros_like(events), where=at_risk > 0)
        return GridCurves(edges, np.column_stack([np.ones(len(features)), np.cumprod(1 - hazard, axis=1)]))


def _stored_trees(weights: Weights) -> Iterator[tuple[Tree, int]]:
    first_leaf = 0
    for nodes in np.split(weights["nodes"], np.cumsum(weights["sizes"]).astype(int)[:-1]):
        feature, left, right = nodes[:, [0, 2, 3]].T.astype(np.int64)
        tree = Tree(feature, nodes[:, 1], left, right)
        yield tree, first_leaf
        first_leaf += int(tree.is_leaf.sum())
