"""Making sense of selected genes: co-expression modules, and over-represented gene sets."""

import numpy as np
import pandas as pd

from fedsurv.arrays import Floats, Ints

MAX_NETWORK_GENES = 300
SOFT_POWER = 6
CUT_HEIGHT = 0.99
SMALLEST_MODULE = 5


def topological_overlap(correlation: Floats) -> Floats:
    """Return the topological overlap (genes, genes) of WGCNA's unsigned network (Zhang and Horvath 2005).

    With the adjacency a_ij = |correlation_ij|^SOFT_POWER, a_ii = 0 and the connectivity k_i = sum_u a_iu,

        overlap_ij = (sum_u a_iu a_uj + a_ij) / (min(k_i, k_j) + 1 - a_ij)
    """
    adjacency = abs(correlation) ** SOFT_POWER
    np.fill_diagonal(adjacency, 0)
    connectivity = adjacency.sum(axis=0)
    overlap = (adjacency @ adjacency + adjacency) / (
        np.minimum.outer(connectivity, connectivity) + 1 - adjacency
    )
    np.fill_diagonal(overlap, 1)
    return np.asarray(overlap)


def modules(products: Floats) -> Ints:
    """Return each gene's module, from the cross-products (genes, genes) of centred expression.

    Genes are clustered by average linkage on 1 - topological overlap, and the tree is cut at a fixed height.
    Modules are numbered from 1 in order of falling size, and 0 means that a gene is in none.
    """
    from scipy.cluster.hierarchy import fcluster, linkage

    norm = np.sqrt(np.maximum(np.diag(products), 1e-12))
    distance = 1 - topological_overlap(np.clip(products / np.outer(norm, norm), -1, 1))
    dendrogram = linkage(distance[np.triu_indices(len(distance), 1)].clip(0), "average")
    cluster = fcluster(dendrogram, CUT_HEIGHT, "distance")
    sizes = np.bincount(cluster)
    rank = np.argsort(np.argsort(-sizes, kind="stable")) + 1
    return np.asarray(np.where(sizes >= SMALLEST_MODULE, rank, 0)[cluster])


def over_representation(
    selected: set[str], universe: set[str], gene_sets: dict[str, set[str]]
) -> pd.DataFrame:
    """Test each gene set for holding more selected genes than chance, and return a row per set.

    The p-value is P(X >= the selected genes in the set), where X is hypergeometric: as many genes as were
    selected are drawn from the universe. ``adjusted_p`` is Benjamini and Hochberg's adjustment.
    """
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
    p = stats.hypergeom.sf(table.selected - 1, len(universe), table["size"], len(selected))
    table["p"] = p.clip(0, 1)
    table["adjusted_p"] = stats.false_discovery_control(table.p)
    return table.sort_values("p", kind="stable")[
        ["gene_set", "size", "selected", "expected", "p", "adjusted_p", "genes"]
    ]
