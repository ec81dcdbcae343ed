"""The sums that standardise the covariates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.census.counts import Counts
from fedsurv.design.moments import Moments
from fedsurv.design.terms import Plain, Term, term_bounds
from fedsurv.protocol.query import Sum, require, require_counts
from fedsurv.protocol.site import Rows, Site
from fedsurv.study import Study


@dataclass(frozen=True)
class MomentQuery(Sum[Moments]):
    kind = "query.moments"
    sentence = "the sum and the sum of squares of each covariate or term"

    study: Study
    rows: Callable[[Site], Rows]
    terms: Sequence[Term]
    counts: Counts | None = None  # if they are of the same patients

    def blank(self) -> Moments:
        return Moments.zeros(len(self.terms))

    def compute(self, site: Site) -> Moments:
        return Moments.of(self.rows(site).training.values, self.study.covariates, self.terms)

    def check(self, total: Moments) -> None:
        """Values in [a, b] with mean m have a variance from 0 to (m - a) (b - m)."""
        require_counts(total.observed)
        covariates = self.study.covariates
        low, high = term_bounds(covariates, self.terms)
        ranges = np.array([term.bounds(covariates).range for term in self.terms]).reshape(-1, 2)
        least, most = (ranges.T - low) / (high - low)
        known = total.observed > 0
        mean = total.total / np.maximum(total.observed, 1)
        mean_square = total.squares / np.maximum(total.observed, 1)
        variance = mean_square - mean * mean
        margin = 1e-9 * (1 + abs(mean_square) + abs(mean) * (most - least))
        possible = (variance >= -margin) & (variance <= (mean - least) * (most - mean) + margin)
        require(np.where(known, possible, (mean == 0) & (mean_square == 0)), "values lie within their range")
        for place, term in enumerate(self.terms if self.counts else ()):
            assert self.counts
            assert isinstance(term, Plain)
            levels = self.counts.known[term.covariate]
            agrees = total.observed[place] == levels.sum()
            if term.level is not None:
                agrees &= total.total[place] == total.squares[place] == levels[term.level]
            require(agrees, "the sums of the covariates agree with the counts")
