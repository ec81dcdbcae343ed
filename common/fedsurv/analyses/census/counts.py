"""Plain counts: by one thing at a time, and then by group on the merged time grid."""

import math
from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.census.selection import Selection, known_counts
from fedsurv.arrays import Floats
from fedsurv.design.terms import stratum_of
from fedsurv.design.time_grid import fine_counts, fine_grid_of
from fedsurv.privacy.small_numbers import is_small, merged_cells
from fedsurv.protocol.layout import flatten
from fedsurv.protocol.query import Sum, require, require_counts
from fedsurv.protocol.site import Site
from fedsurv.stats.censoring import failed_and_lost
from fedsurv.stats.life_table import FineCounts
from fedsurv.study import Covariate, Numeric
from fedsurv.tables.grid import MAX_ROWS
from fedsurv.tables.intake import Tally

# With this few distinct values, a mean and a standard deviation give back the count of each.
FEW_VALUES = 3


@dataclass(frozen=True)
class Counts:
    """Of the training rows, unless the name says otherwise. Covariates are given by position."""

    held_out: float
    with_rare_level: float  # left out, of the training and the held-out rows
    lost_before_horizon: float
    sites_lacking_gene: Floats  # (genes,)
    tally: Tally
    known: dict[int, Floats]  # the patients at each level, or with a known value of a number
    not_zero: Floats  # (covariates,)
    unusual: Floats  # (covariates,): those who differ from their site's usual value, up to the floor
    by_value: Floats  # (covariates, FEW_VALUES): at each whole number, if the range holds so few
    by_stratum: Floats  # (strata,)
    fine: FineCounts

    @property
    def patients(self) -> int:
        return self.fine.table.patients

    @property
    def events(self) -> int:
        return int(self.fine.table.events.sum())

    def cells(self, covariate: int) -> Floats:
        """The patients at each level, and then those without a value."""
        return np.append(self.known[covariate], self.patients - self.known[covariate].sum())

    def level_for_missing(self, covariate: int, floor: int) -> int | None:
        """Where too few lack a value, results count them with this level."""
        merged = merged_cells(self.cells(covariate), floor)
        return int(merged.argmax()) if merged[-1] else None

    def summary_gives_away(self, covariate: int, floor: int) -> bool:
        """Whether the mean and standard deviation of a number tell a small count."""
        counts = self.by_value[covariate]
        return bool(counts.sum() == self.known[covariate].sum() and is_small(counts, floor).any())


@dataclass(frozen=True)
class CountQuery(Sum[Counts]):
    kind = "query.counts"
    sentence = "counts by level, of missing values, and of events, entries and exits on a fine time grid"

    selection: Selection
    sites: int
    floor: int

    def blank(self) -> Counts:
        study = self.selection.study
        return Counts(
            held_out=0.0,
            with_rare_level=0.0,
            lost_before_horizon=0.0,
            sites_lacking_gene=np.zeros(len(study.genes)),
            tally=Tally.empty(study),
            known={at: known_counts(np.zeros(0), each) for at, each in enumerate(study.covariates.values())},
            not_zero=np.zeros(len(study.covariates)),
            unusual=np.zeros(len(study.covariates)),
            by_value=np.zeros((len(study.covariates), FEW_VALUES)),
            by_stratum=np.zeros(study.stratum_count),
            fine=FineCounts.zeros(fine_grid_of(study.outcome).edges, delayed=bool(study.outcome.entry)),
        )

    def compute(self, site: Site) -> Counts:
        study = self.selection.study
        rows = self.selection.rows(site)
        cohort = rows.training
        covariates = cohort.values[:, : len(study.covariates)]
        return Counts(
            held_out=len(rows.held_out),
            with_rare_level=len(site.frozen) - len(rows),
            lost_before_horizon=failed_and_lost(cohort.response, study.outcome.horizon)[1].sum(),
            sites_lacking_gene=np.isnan(cohort.values[:1, len(study.covariates) :]).sum(
                axis=0, dtype=np.float64
            ),
            tally=rows.tally,
            known={
                at: known_counts(covariates[:, at], each) for at, each in enumerate(study.covariates.values())
            },
            not_zero=np.sum(abs(covariates) > 0, axis=0, dtype=np.float64),
            unusual=np.array([count_unusual(cells, self.floor) for cells in covariates.T], dtype=np.float64),
            by_value=np.reshape(
                list(map(_by_value, covariates.T, study.covariates.values())), (-1, FEW_VALUES)
            ),
            by_stratum=np.bincount(stratum_of(study, covariates), minlength=study.stratum_count).astype(
                np.float64
            ),
            fine=fine_counts(cohort.response, study.outcome),
        )

    def check(self, total: Counts) -> None:
        require_counts({name: part for name, part in vars(total).items() if name != "fine"})
        require_fine_counts(total.fine)
        patients = total.patients
        require(patients <= self.sites * MAX_ROWS, "each site has one table of patients")
        require(total.sites_lacking_gene <= self.sites, "no more sites lack a gene than there are")
        require(
            np.append(total.not_zero, total.lost_before_horizon) <= patients, "no count is above the patients"
        )
        require(total.by_stratum.sum() == patients, "strata add up")
        required = self.selection.study.required
        for at, known in total.known.items():
            require(known.sum() == patients if at in required else known.sum() <= patients, "levels add up")


def count_unusual(cells: Floats, most: int) -> int:
    """The known values that differ from the commonest, up to ``most``."""
    for rows in (4 * most, len(cells)):  # mostly the first few rows settle it
        known = cells[:rows][~np.isnan(cells[:rows])]
        unusual = len(known) - np.unique(known, return_counts=True)[1].max(initial=0)
        if unusual >= most:
            return most
    return int(unusual)


def whole_values(covariate: Covariate) -> list[int]:
    """Those in a number's range, if they are few."""
    if not isinstance(covariate, Numeric):
        return []
    values = range(math.ceil(covariate.range[0]), math.floor(covariate.range[1]) + 1)[: FEW_VALUES + 1]
    return list(values) if len(values) <= FEW_VALUES else []


def _by_value(cells: Floats, covariate: Covariate) -> Floats:
    counts = [np.sum(cells == value) for value in whole_values(covariate)]
    return np.append(counts, np.zeros(FEW_VALUES - len(counts)))


def require_fine_counts(counts: FineCounts) -> None:
    table = counts.table
    require_counts(table)
    require(table.at_start >= 0, "nobody leaves before entering")
    require(table.entered.sum() in (0, table.patients), "every patient enters once")
    require(flatten(counts.order) >= 0, "shares are not negative")
    require(max(counts.order.censored_share, counts.order.entered_share) <= 1 + 1e-9, "no share is above one")
