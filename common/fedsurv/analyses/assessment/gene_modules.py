"""Co-expression modules among a model's strongest genes."""

from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.census import Census
from fedsurv.arrays import Floats, Ints
from fedsurv.models.model import Model
from fedsurv.protocol.analysis import Procedure, total_of
from fedsurv.protocol.query import Sum, require_positive_semidefinite
from fedsurv.protocol.site import Site
from fedsurv.stats import gene_sets


@dataclass(frozen=True)
class ProductQuery(Sum[Floats]):
    kind = "query.products"
    sentence = "sums of products of the selected genes, for their correlations"

    census: Census
    columns: Ints  # of a cohort's values

    def blank(self) -> Floats:
        return np.zeros((len(self.columns), len(self.columns)))

    def compute(self, site: Site) -> Floats:
        genes = np.nan_to_num(self.census.rows(site).training.values[:, self.columns])
        return genes.T @ genes

    def check(self, total: Floats) -> None:
        require_positive_semidefinite(total, 1e-6, "a sum of products")


def gene_modules(census: Census, model: Model) -> Procedure[dict[str, int]]:
    """Each gene's module, by name."""
    if not model.genes:
        return {}
    size = abs(model.weights["coef"][len(model.design.terms) :])
    most = min(gene_sets.MAX_NETWORK_GENES, census.limits.most_terms(census.counts.patients))
    largest = np.argsort(-size, kind="stable")[: min(np.count_nonzero(size), int(most))]
    if len(largest) < gene_sets.SMALLEST_MODULE:
        return {}
    products = yield from total_of(
        ProductQuery(census, len(census.study.covariates) + model.design.kept_genes[largest])
    )
    modules = gene_sets.modules(products)
    return {model.genes[at]: int(module) for at, module in zip(largest, modules, strict=True)}
