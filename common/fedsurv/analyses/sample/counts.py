"""The counts that decide an analysis's knots, terms and intervals."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.census.counts import causes_of
from fedsurv.arrays import Floats, Ints
from fedsurv.design.cells import cell_names, cell_of
from fedsurv.design.knots import counts_by_value
from fedsurv.design.terms import stratum_of
from fedsurv.protocol.query import Sum, require_counts
from fedsurv.protocol.site import Rows, Site
from fedsurv.stats.censoring import failed_and_lost
from fedsurv.stats.response import CENSORED
from fedsurv.stats.timegrid import interval_of
from fedsurv.study import Numeric, Study
from fedsurv.study.formula import Effect, Formula
from fedsurv.study.variables import Cut, Factor, NaturalSpline, Quantity, Variable, width_of
from fedsurv.tables.cohort import Cohort

RowsAt = Callable[[Site], Rows]


@dataclass(frozen=True)
class ValueQuery(Sum[dict[int, Floats]]):
    kind = "query.values"
    sentence = "counts by the value of one number at a time, on a fine public grid, for its quantiles"

    study: Study
    rows: RowsAt
    covariates: list[int]

    def blank(self) -> dict[int, Floats]:
        return self._counts(np.zeros((0, len(self.study.covariates))))

    def compute(self, site: Site) -> dict[int, Floats]:
        return self._counts(self.rows(site).training.values)

    def check(self, total: dict[int, Floats]) -> None:
        require_counts(total)

    def _counts(self, values: Floats) -> dict[int, Floats]:
        numbers = enumerate(self.study.covariates.values())
        return {
            at: counts_by_value(values[:, at], own)
            for at, own in numbers
            if at in self.covariates and isinstance(own, Numeric)
        }


@dataclass(frozen=True)
class Sizes:
    """Of the training patients of one analysis."""

    patients: float
    held_out: float
    events: Floats  # (causes,), repeats included
    by_stratum: Floats
    at_horizon: Floats  # for a logistic model: those with an event by then, and those censored before


@dataclass(frozen=True)
class SampleCounts:
    """All but ``sizes`` count patients, and stop at the floor."""

    sizes: Sizes
    with_event: Floats  # (causes, periods)
    repeats: float  # those with more than one event
    incomplete: float  # those who lack a value that the model uses
    cells: dict[int, Floats]  # by the place of the effect in ``SampleQuery.effects``
    # By covariate, those whose value is: known, not zero, unusual, and unusual for all of its columns.
    numbers: dict[int, Floats]


@dataclass(frozen=True)
class SampleQuery(Sum[SampleCounts]):
    kind = "query.sample"
    sentence = (
        "the patients and events of an analysis, and whether each cell of its formula has enough, from "
        "counts that stop at the floor"
    )

    study: Study
    formula: Formula
    rows: RowsAt
    floor: int

    @property
    def effects(self) -> list[Effect]:
        """Each variable alone comes first."""
        alone = [(variable,) for variable in (*self.formula.variables, *self.formula.strata)]
        return list(dict.fromkeys([*alone, *self.formula.effects]))

    @property
    def columns(self) -> dict[int, int]:
        """Of each number that is not cut."""
        columns: dict[int, int] = {}
        for variable in self.formula.variables:
            if isinstance(variable, Quantity | NaturalSpline):
                columns[variable.covariate] = columns.get(variable.covariate, 0) + width_of(
                    variable, in_full=True
                )
        return columns

    def blank(self) -> SampleCounts:
        study = self.study
        causes = len(causes_of(study.outcome))
        return SampleCounts(
            Sizes(0.0, 0.0, np.zeros(causes), np.zeros(study.stratum_count), np.zeros(2)),
            with_event=np.zeros((causes, 1 + len(study.split_times))),
            repeats=0.0,
            incomplete=0.0,
            cells={at: np.zeros(self._shape(effect)) for at, effect in enumerate(self.effects)},
            numbers={at: np.zeros(4) for at in self.columns},
        )

    def compute(self, site: Site) -> SampleCounts:
        study = self.study
        rows = self.rows(site)
        cohort = rows.training
        response = cohort.response
        causes = causes_of(study.outcome)
        period = np.searchsorted(study.split_times, cohort.time)
        periods = 1 + len(study.split_times)
        sizes = Sizes(
            patients=cohort.patients,
            held_out=rows.held_out.patients,
            events=np.array([np.sum(response.cause == cause) for cause in causes], dtype=np.float64),
            by_stratum=cohort.patients_by(stratum_of(study, cohort.values), study.stratum_count),
            at_horizon=1.0
            * study.classifies
            * np.sum(failed_and_lost(response, study.outcome.horizon), axis=1),
        )
        with_event = [
            cohort.patients_by(np.where(response.cause == cause, period, -1), periods) for cause in causes
        ]
        repeats = np.sum(np.bincount(cohort.place_of_patient, response.cause != CENSORED) > 1)
        used = sorted(set(study.inputs).union(*(formula.covariates for formula in study.formulas)))
        incomplete = response.count_patients(np.isnan(cohort.values[:, used].sum(axis=1)))
        return SampleCounts(
            sizes,
            with_event=np.minimum(with_event, self.floor),
            repeats=min(int(repeats), self.floor),
            incomplete=min(incomplete, self.floor),
            cells={
                at: np.minimum(self._cells(cohort, effect), self.floor)
                for at, effect in enumerate(self.effects)
            },
            numbers={
                at: np.minimum(_spread(cohort, at, own), self.floor) for at, own in self.columns.items()
            },
        )

    def check(self, total: SampleCounts) -> None:
        require_counts(total)

    def _shape(self, effect: Effect) -> tuple[int, ...]:
        def cells(variable: Variable) -> int:
            if isinstance(variable, Factor | Cut):
                return width_of(variable, in_full=True)
            return len(cell_names(variable, self.study.covariates))

        return tuple(map(cells, effect))

    def _cells(self, cohort: Cohort, effect: Effect) -> Floats:
        shape = self._shape(effect)
        places = np.array([cell_of(variable, self.study.covariates, cohort.values) for variable in effect])
        cell = np.where(
            (places >= 0).all(axis=0), np.ravel_multi_index(tuple(places), shape, mode="clip"), -1
        )
        return cohort.patients_by(cell, math.prod(shape)).reshape(shape)


def _spread(cohort: Cohort, covariate: int, columns: int) -> Floats:
    """As many columns as a number has can pick out those who have none of that many commonest values."""
    cells = cohort.values[:, covariate]
    known = ~np.isnan(cells)
    values, counts = np.unique(cells[known], return_counts=True)
    commonest = values[np.argsort(-counts, kind="stable")]
    unusual = [known & ~np.isin(cells, commonest[:count]) for count in (1, columns)]
    return np.array(
        [cohort.response.count_patients(rows) for rows in (known, abs(cells) > 0, *unusual)], dtype=np.float64
    )


@dataclass(frozen=True)
class EventQuery(Sum[Floats]):
    """The reply has shape (2, strata, intervals): all events of the cause, and each patient's first."""

    kind = "query.events"
    sentence = "counts of an analysis's events by cause and stratum, on the merged time grid or a coarser one"

    study: Study
    rows: RowsAt
    cause: int
    edges: Floats

    def blank(self) -> Floats:
        return np.zeros((2, self.study.stratum_count, len(self.edges) - 1))

    def compute(self, site: Site) -> Floats:
        cohort = self.rows(site).training
        stratum = stratum_of(self.study, cohort.values)
        cases = cohort.response.cause == self.cause
        counts = self.blank()
        rows: Ints
        for own, rows in zip(
            counts, (np.flatnonzero(cases), cohort.response.first_of_each(cases)), strict=True
        ):
            np.add.at(own, (stratum[rows], interval_of(cohort.time[rows], self.edges)), 1)
        return counts

    def check(self, total: Floats) -> None:
        require_counts(total)
