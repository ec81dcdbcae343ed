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
        random = np.random.default_rng(seed)
        scores = data.event - data.response.nelson_aalen()
        rows = min(int(np.ceil(SUBSAMPLE * len(data))), trees.MAX_ROWS)
        candidate_count = int(np.ceil(settings["feature_share"] * data.features.shape[1]))
        leaf_size = trees.leaf_size(settings, rows)
        grown = []
        leaves = []
        for _ in range(trees.TREES):
            sample = random.choice(len(data), rows, replace=False)
            tree = grow(data.features[sample], scores[sample], leaf_size, candidate_count, random)
            grown.append(tree)
            leaves.append(trees.leaf_life_tables(tree, data[sample]))
        return trees.store_trees(grown, leaves), []


def association(features: Floats, scores: Floats) -> Floats:
    """Return the standardised linear statistic of each feature (Hothorn, Hornik and Zeileis 2006).

    The features have shape (n, terms), the scores (n,) and the result (terms,). With a feature x and the
    scores h both centred, the statistic is divided by its standard deviation under permutation:

        |sum_i x_i h_i| / sqrt(sum_i x_i^2 * sum_i h_i^2 / (n - 1))
    """
    centred = features - features.mean(axis=0)
    residual = scores - scores.mean()
    variance = (centred**2).sum(axis=0) * (residual @ residual) / (len(scores) - 1)
    return np.asarray(abs(residual @ centred) / np.sqrt(variance + 1e-12))


def grow(
    features: Floats, scores: Floats, leaf_size: int, candidate_count: int, random: np.random.Generator
) -> Tree:
    """Grow one tree on features (patients, terms) and log-rank scores (patients,).

    Each node draws ``candidate_count`` features, and cuts the most strongly associated one that can leave
    ``leaf_size`` patients on both sides.
    """
    # Rounded as ``Tree.leaf_of`` will round them, so that both send a row the same way.
    features = features.astype(np.float32).astype(np.float64)
    members: list[Ints] = [np.arange(len(scores))]
    nodes = []
    for rows in members:  # which grows as nodes split
        node = (0, 0.0, -1, -1)
        if len(rows) >= 2 * leaf_size:
            candidates = random.choice(features.shape[1], candidate_count, replace=False)
            statistic = association(features[np.ix_(rows, candidates)], scores[rows])
            for feature in candidates[np.argsort(-statistic)]:
                if (cut := _best_cut(features[rows, feature], scores[rows], leaf_size)) is not None:
                    goes_left = features[rows, feature] <= cut
                    node = (feature, cut, len(members), len(members) + 1)
                    members += [rows[goes_left], rows[~goes_left]]
                    break
        nodes.append(node)
    return Tree(*map(np.array, zip(*nodes, strict=True)))


def _best_cut(values: Floats, scores: Floats, leaf_size: int) -> float | None:
    """Return the threshold with the largest two-sample statistic, or None if no cut is allowed.

    For m of n patients on the left, whose centred scores sum to s, the statistic is s^2 / (m (n - m)).
    """
    order = np.argsort(values)
    values = values[order]
    left_sizes = np.arange(leaf_size, len(values) - leaf_size + 1)
    left_sizes = left_sizes[values[left_sizes - 1] < values[left_sizes]]
    if not len(left_sizes):
        return None
    sums = np.cumsum(scores[order] - scores.mean())[left_sizes - 1]
    best = left_sizes[np.argmax(sums**2 / (left_sizes * (len(values) - left_sizes)))]
    return float(values[best - 1] + values[best]) / 2
