"""The validated patients of a study, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.cells import MISSING, Cells
from fedsurv.errors import InputError
from fedsurv.study import Categorical, Study
from fedsurv.table import Table, read_table


@dataclass(frozen=True)
class Cohort:
    """``values`` has a column per covariate: the number, or the level's position, or NaN if missing."""

    values: Floats
    time: Floats
    event: Bools

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Ints | Bools) -> "Cohort":
        return Cohort(self.values[rows], self.time[rows], self.event[rows])

    @staticmethod
    def join(cohorts: Sequence["Cohort"]) -> "Cohort":
        return Cohort(
            np.concatenate([cohort.values for cohort in cohorts]),
            np.concatenate([cohort.time for cohort in cohorts]),
            np.concatenate([cohort.event for cohort in cohorts]),
        )

    def to_frame(self, study: Study) -> pd.DataFrame:
        """The rows under the study's own column names and codes."""
        frame = pd.DataFrame(self.values, columns=list(study.covariates))
        for column, covariate in study.covariates.items():
            if isinstance(covariate, Categorical):
                codes = frame[column].fillna(-1).astype(int)
                frame[column] = pd.Categorical.from_codes(codes, pd.Index(covariate.levels, dtype=object))
            elif covariate.integer:
                frame[column] = frame[column].round().astype("Int64")
        outcome = study.outcome
        event_codes = np.array([outcome.censored_values[0], outcome.event_values[0]], dtype=object)
        frame[outcome.time] = self.time
        frame[outcome.event] = event_codes[self.event.astype(int)]
        return frame


@dataclass(frozen=True)
class Intake:
    """A cohort, and what became of the table's rows on the way."""

    cohort: Cohort
    kept: Bools
    missing_outcome: int
    missing_covariate: int
    censored_at_max_time: int
    missing_by_column: dict[str, int]

    def counts(self) -> dict[str, int]:
        return {
            "Rows read": len(self.kept),
            "Left out for a missing outcome": self.missing_outcome,
            "Left out for a missing covariate": self.missing_covariate,
            "Patients": len(self.cohort),
            "Events": int(self.cohort.event.sum()),
            "Followed past max_time and censored there": self.censored_at_max_time,
        }


def read_cohort(study: Study, path: Path) -> Intake:
    return validate_cohort(study, read_table(path, study.columns))


def validate_cohort(study: Study, table: Table) -> Intake:
    outcome, cells = study.outcome, Cells(table)
    values = cells.covariates(study.covariates)
    time = cells.numbers(outcome.time)
    cells.flag(outcome.time, time < 0, "is a negative time")
    declared = f"event_values {list(outcome.event_values)} or censored_values {list(outcome.censored_values)}"
    status = cells.codes(outcome.event, outcome.event_values + outcome.censored_values, declared)
    if outcome.id:
        ids = cells.text(outcome.id)
        repeated = (ids.duplicated() & ~ids.isin(MISSING)).to_numpy(dtype=bool)
        cells.flag(outcome.id, repeated, "is on an earlier row too; a patient must have one row")
    cells.raise_problems()

    no_outcome = np.isnan(time) | np.isnan(status)
    incomplete = np.isnan(values).any(axis=1) & ~no_outcome & (study.missing == "drop")
    kept = ~(no_outcome | incomplete)
    if not kept.any():
        raise InputError(
            f"{table.source} has no usable row: {no_outcome.sum():,} lack the outcome "
            f"and {incomplete.sum():,} lack a covariate"
        )
    late = time > outcome.max_time
    event = (status < len(outcome.event_values)) & ~late
    return Intake(
        cohort=Cohort(values, np.minimum(time, outcome.max_time), event)[kept],
        kept=kept,
        missing_outcome=int(no_outcome.sum()),
        missing_covariate=int(incomplete.sum()),
        censored_at_max_time=int((late & kept).sum()),
        missing_by_column=dict(zip(study.covariates, np.isnan(values).sum(axis=0).tolist(), strict=True)),
    )
