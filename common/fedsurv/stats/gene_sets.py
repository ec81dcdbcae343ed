"""Making sense of selected genes: co-expression modules, and over-represented gene sets."""

import numpy as np
import pandas as pd

from fedsurv.arrays import Floats, Ints

MAX_NETWORK_GENES = 300
SOFT_POWER = 6
CUT_HEIGHT = 0.99
SMALLEST_MODULE = 5


def topological_overlap(correlation: Floats) -> Floats:
    """Of WGCNA's unsigned network (Zhang and Horvath 2005)."""
    adjacency = abs(correlation) ** SOFT_POWER
    np.fill_diagonal(adjacency, 0)
    degree = adjacency.sum(axis=0)
    overlap = (adjacency @ adjacency + adjacency) / (np.minimum.outer(degree, degree) + 1 - adjacency)
    np.fill_diagonal(overlap, 1)
    return np.asarray(overlap)


def modules(products: Floats) -> Ints:
    """From summed products of centred genes. The largest module is 1, and 0 means none."""
    from scipy.cluster.hierarchy import fcluster, linkage

    spread = np.sqrt(np.maximum(np.diag(products), 1e-12))
    distance = 1 - topological_overlap(np.clip(products / np.outer(spread, spread), -1, 1))
    cluster = fcluster(
        linkage(distance[np.triu_indices(len(distance), 1)].clip(0), "average"), CUT_HEIGHT, "distance"
    )
    sizes = np.bincount(cluster)
    rank = np.argsort(np.argsort(-sizes, kind="stable")) + 1
    return np.asarray(np.where(sizes >= SMALLEST_MODULE, rank, 0)[cluster])


def over_representation(
    selected: set[str], universe: set[str], gene_sets: dict[str, set[str]]
) -> pd.DataFrame:
    """One-sided hypergeometric tests, with Benjamini and Hochberg's adjustment."""
    from scipy import stats

    table = pd.DataFrame(
        {
            "gene_set": name,
            "size": len(genes & universe),
            "selected": len(genes & selected),
            "genes": " ".join(sorted(genes & selected)),
        }
        for name, genes in gene_sets.items()
        if genes & universe
    )
    table["expected"] = table["size"] * len(selected) / len(universe)
    table["p"] = stats.hypergeom.sf(table.selected - 1, len(universe), table["size"], len(selected)).clip(
        0, 1
    )
    table["adjusted_p"] = stats.false_discovery_control(table.p)
    return table.sort_values("p", kind="stable")[
        ["gene_set", "size", "selected", "expected", "p", "adjusted_p", "genes"]
    ]
