"""``fedsurv enrich``: the gene sets of a GMT file, set against the genes that a model selects."""

from pathlib import Path

import pandas as pd

from fedsurv.errors import InputError, some_of
from fedsurv.models.model import Model
from fedsurv.results.tables import gene_table
from fedsurv.schema import read_text
from fedsurv.stats.gene_sets import over_representation


def enrichment(model: Model, path: Path) -> pd.DataFrame:
    """The universe is the genes that the model could choose from."""
    if not model.genes or "coef" not in model.weights:
        raise InputError("this needs a linear model of an expression study")
    genes = gene_table(model)
    selected, universe = set(genes.gene[genes.coef != 0]), set(genes.gene)
    if selected in (set(), universe):
        raise InputError(
            "the model selects no genes, or all of them; this needs a sparse model, as adfed makes"
        )
    lines = [line.split("\t") for line in read_text(path).splitlines() if line.strip()]
    if short := [cells[0][:40] for cells in lines if len(cells) < 3]:
        raise InputError(
            f"{path}: a GMT line is a name, a description and genes, with tabs between; see {some_of(short)}"
        )
    gene_sets: dict[str, set[str]] = {}
    for name, _, *members in lines:
        gene_sets.setdefault(name, set()).update(gene.strip() for gene in members)
    if not any(members & universe for members in gene_sets.values()):
        raise InputError(f"{path} has none of the model's genes, such as {some_of(model.genes[:3])}")
    return over_representation(selected, universe, gene_sets)
