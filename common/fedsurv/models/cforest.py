"""A conditional inference forest (Hothorn, Hornik and Zeileis 2006), with log-rank scores.

A node first picks its feature by a permutation test, and only then looks for a cut. So a feature does not
win merely by offering many cuts.
"""

from typing import ClassVar

import numpy as np

from fedsurv.arrays import Floats, Ints
from fedsurv.models import trees
from fedsurv.models.base import Fit, Settings, TrainingSet
from fedsurv.models.trees import PooledLeaves, Tree

SUBSAMPLE = 0.632  # without replacement, since a bootstrap brings the bias back (Strobl et al. 2007)


class ConditionalForest(PooledLeaves):
    defaults: ClassVar = {"leaf_size": 15, "feature_share": 0.5}
    search_space: ClassVar = {"leaf_size": (5, 200), "feature_share": (0.15, 1.0)}

    def fit(self, data: TrainingSet, settings: Settings, seed: int) -> Fit:
        random, scores = np.random.default_rng(seed), data.event - data.response.nelson_aalen()
        rows = min(int(np.ceil(SUBSAMPLE * len(data))), trees.MAX_ROWS)
        tried = int(np.ceil(settings["feature_share"] * data.features.shape[1]))
        grown, leaves = [], []
        for _ in range(trees.TREES):
            sample = random.choice(len(data), rows, replace=False)
            grown.append(
                grow(data.features[sample], scores[sample], trees.leaf_size(settings, rows), tried, random)
            )
            leaves.append(trees.leaf_life_tables(grown[-1], data[sample]))
        return trees.store_trees(grown, leaves), []


def association(features: Floats, scores: Floats) -> Floats:
    """Each feature's linear statistic, standardised by its mean and variance under permutation."""
    centred, residual = features - features.mean(axis=0), scores - scores.mean()
    variance = (centred**2).sum(axis=0) * (residual @ residual) / (len(scores) - 1)
    return np.asarray(abs(residual @ centred) / np.sqrt(variance + 1e-12))


def grow(features: Floats, scores: Floats, leaf_size: int, tried: int, random: np.random.Generator) -> Tree:
    # As ``Tree.leaf_of`` will see them.
    features = features.astype(np.float32).astype(np.float64)
    members: list[Ints] = [np.arange(len(scores))]
    nodes = []
    for rows in members:  # which grows as nodes split
        node = (0, 0.0, -1, -1)
        if len(rows) >= 2 * leaf_size:
            candidates = random.choice(features.shape[1], tried, replace=False)
            for feature in candidates[
                np.argsort(-association(features[np.ix_(rows, candidates)], scores[rows]))
            ]:
                if (cut := _best_cut(features[rows, feature], scores[rows], leaf_size)) is not None:
                    goes_left = features[rows, feature] <= cut
                    node = (feature, cut, len(members), len(members) + 1)
                    members += [rows[goes_left], rows[~goes_left]]
                    break
        nodes.append(node)
    return Tree(*map(np.array, zip(*nodes, strict=True)))


def _best_cut(values: Floats, scores: Floats, leaf_size: int) -> float | None:
    """By the standardised two-sample statistic."""
    order = np.argsort(values)
    values, left = values[order], np.arange(leaf_size, len(values) - leaf_size + 1)
    left = left[values[left - 1] < values[left]]
    if not len(left):
        return None
    sums = np.cumsum(scores[order] - scores.mean())[left - 1]
    best = left[np.argmax(sums**2 / (left * (len(values) - left)))]
    return float(values[best - 1] + values[best]) / 2
