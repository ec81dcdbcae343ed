"""The genes of an expression study: their table, their plot, and ``fedsurv enrich``."""

from pathlib import Path

import pandas as pd

from fedsurv.errors import InputError, some_of
from fedsurv.inference.gene_sets import over_representation
from fedsurv.models.model import Model
from fedsurv_server.report.canvas import BLUE, RED, figure, image, label_rows

TOP_GENES = 10


def gene_table(model: Model) -> pd.DataFrame:
    """Per standard deviation within a site, largest effect first."""
    genes = pd.DataFrame({"gene": model.genes, "coef": model.weights["coef"][len(model.encoder.terms) :]})
    return genes.sort_values("coef", key=abs, ascending=False, kind="stable")


def top_genes(genes: pd.DataFrame) -> str:
    rows = genes.head(TOP_GENES)
    with figure(0.8 + 0.22 * len(rows)) as drawn:
        axes = drawn.subplots()
        axes.barh(range(len(rows)), rows.coef, 0.6, color=[RED if coef > 0 else BLUE for coef in rows.coef])
        axes.set_xlabel("Coefficient per standard deviation (positive is higher risk)")
        label_rows(axes, rows.gene.tolist())
        return image(drawn)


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
    try:
        lines = [
            line.split("\t") for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()
        ]
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read as UTF-8 text: {error}") from error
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
