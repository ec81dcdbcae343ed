"""Plain counts: by one thing at a time, and then by group on the merged time grid."""

from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.census.selection import Selection, known_counts
from fedsurv.arrays import Floats, Ints
from fedsurv.design.terms import FEW_VALUES, stratum_of, whole_values
from fedsurv.design.time_grid import fine_counts, fine_grid_of
from fedsurv.privacy.small_numbers import is_small, merged_cells
from fedsurv.protocol.history import Part
from fedsurv.protocol.layout import flatten
from fedsurv.protocol.query import Sum, require, require_counts
from fedsurv.protocol.site import Site
from fedsurv.stats.censoring import failed_and_lost
from fedsurv.stats.life_table import FineCounts
from fedsurv.stats.response import COMPETING, EVENT
from fedsurv.study import Covariate, Outcome
from fedsurv.tables.grid import MAX_ROWS
from fedsurv.tables.intake import Tally


@dataclass(frozen=True)
class Counts:
    """Of the training patients, unless the name says otherwise. Covariates are given by position.

    Their values are those at entry, and their event is the first of any cause.
    """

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
    by_cause: dict[int, FineCounts]  # of all rows and events, where those differ from ``fine``
    first_competing: Floats  # by fine cell, where a competing event can follow the event of interest
    not_eligible: Floats  # (1,) under a condition or an earlier end, and otherwise empty

    @property
    def patients(self) -> int:
        return self.fine.table.patients

    @property
    def events(self) -> int:
        return int(self.fine.table.events.sum())

    @property
    def has_competing(self) -> bool:
        return COMPETING in self.by_cause

    def first_events(self, cause: int) -> Floats:
        """The part of the events in ``fine`` that is of one cause."""
        competing = (
            self.first_competing if len(self.first_competing) else self.by_cause[COMPETING].table.events
        )
        return competing if cause == COMPETING else self.fine.table.events - competing

    def cells(self, covariate: int) -> Floats:
        """The patients at each level, and then those without a value."""
        return np.append(self.known[covariate], self.patients - self.known[covariate].sum())

    def group_of_cell(self, covariate: int, floor: int) -> Ints:
        """The level that results count each of ``cells`` with. It is its own, unless it is small."""
        merged = merged_cells(self.cells(covariate), floor)
        return np.where(merged, merged.argmax(), np.arange(len(merged)))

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
        fine = FineCounts.zeros(fine_grid_of(study.outcome).edges, delayed=bool(study.outcome.entry))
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
            fine=fine,
            by_cause={} if study.outcome.is_plain else dict.fromkeys(causes_of(study.outcome), fine),
            first_competing=np.zeros(
                len(fine.table.events)
                * (bool(study.outcome.competing_values) and study.outcome.rows == "intervals")
            ),
            not_eligible=np.zeros(int(bool(study.method.where or study.method.censor_at))),
        )

    def compute(self, site: Site) -> Counts:
        study = self.selection.study
        rows = self.selection.described(site)
        blank = self.blank()
        eligible = (
            Selection(study, {}).parts(site)[Part.ALL]
            if len(blank.not_eligible)
            else np.ones(len(site.frozen.by_patient()))
        )
        cohort = rows.training
        first = self.selection.rows(site).by_patient().training.response
        covariates = cohort.values[:, : len(study.covariates)]
        return Counts(
            held_out=len(rows.held_out),
            with_rare_level=eligible.sum() - len(rows),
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
            by_cause={
                cause: fine_counts(self.selection.rows(site).training.response.of_cause(cause), study.outcome)
                for cause in blank.by_cause
            },
            first_competing=fine_counts(first.of_cause(COMPETING), study.outcome).table.events
            if len(blank.first_competing)
            else blank.first_competing,
            not_eligible=blank.not_eligible + len(eligible) - eligible.sum(),
        )

    def check(self, total: Counts) -> None:
        require_counts({name: part for name, part in vars(total).items() if name not in ("fine", "by_cause")})
        for fine in (total.fine, *total.by_cause.values()):
            require_fine_counts(fine)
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


def causes_of(outcome: Outcome) -> list[int]:
    return [EVENT, COMPETING] if outcome.competing_values else [EVENT]


def count_unusual(cells: Floats, most: int) -> int:
    """The known values that differ from the commonest, up to ``most``."""
    for rows in (4 * most, len(cells)):  # mostly the first few rows settle it
        known = cells[:rows][~np.isnan(cells[:rows])]
        unusual = len(known) - np.unique(known, return_counts=True)[1].max(initial=0)
        if unusual >= most:
            return most
    return int(unusual)


def why_unusable(known: float, not_zero: float, unusual: float, floor: int) -> str | None:
    """Of a number, given how many patients have it so."""
    reasons = {
        "is known": known < floor,
        "differs from zero": not_zero < floor,
        "differs from its usual value": is_small(unusual, floor),
    }
    return next(
        (f"it {reason} for fewer than {floor} patients" for reason, holds in reasons.items() if holds), None
    )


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
