"""From a table to a cohort, with a count of what was left out on the way."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedsurv.arrays import Bools, Floats
from fedsurv.cells import MISSING, Cells
from fedsurv.cohort import Cohort
from fedsurv.errors import InputError
from fedsurv.expression import read_study_table, standardise
from fedsurv.study import Study
from fedsurv.table import Table

LEFT_OUT = ("Left out for a missing outcome", "Left out for a missing covariate", "Left out as never at risk")


@dataclass(frozen=True)
class Tally:
    """Counts that add across sites: those of ``LEFT_OUT``, those censored at the end, then missing cells."""

    counts: Floats

    @staticmethod
    def empty(study: Study) -> "Tally":
        return Tally(np.zeros(len(LEFT_OUT) + 1 + len(study.covariates)))

    @property
    def missing(self) -> list[int]:
        """By covariate, among all rows read."""
        return [round(count) for count in self.counts[len(LEFT_OUT) + 1 :]]

    def flow(self, patients: int) -> dict[str, int]:
        *left_out, late = (round(count) for count in self.counts[: len(LEFT_OUT) + 1])
        steps = {label: count for label, count in zip(LEFT_OUT, left_out, strict=True) if count}
        ending = {"Followed past max_time and censored there": late} if late else {}
        return {"Rows read": patients + sum(left_out), **steps, "Patients": patients, **ending}


@dataclass(frozen=True)
class Intake:
    cohort: Cohort
    kept: Bools
    tally: Tally


def read_cohort(study: Study, path: Path, matrix: Path | None = None) -> Intake:
    return validate_cohort(study, read_study_table(study, path, study.columns, matrix))


def validate_cohort(study: Study, table: Table, site_column: str | None = None) -> Intake:
    """Genes are standardised within each site, over the rows that are kept."""
    outcome, cells = study.outcome, Cells(table)
    values = cells.covariates(study.covariates)
    time = cells.numbers(outcome.time)
    cells.flag(outcome.time, time < 0, "is a negative time")
    declared = f"event_values {list(outcome.event_values)} or censored_values {list(outcome.censored_values)}"
    status = cells.codes(outcome.event, outcome.event_values + outcome.censored_values, declared)
    entry = None
    if outcome.entry:
        entry = cells.numbers(outcome.entry)
        cells.flag(outcome.entry, entry < 0, "is a negative time")
        cells.flag(outcome.entry, entry > time, f"is later than the patient's {outcome.time!r}")
    if outcome.id:
        ids = cells.text(outcome.id)
        repeated = (ids.duplicated() & ~ids.isin(MISSING)).to_numpy(dtype=bool)
        cells.flag(outcome.id, repeated, "is on an earlier row too; a patient must have one row")
    cells.raise_problems()

    late = time > outcome.max_time
    everyone = Cohort(
        values, np.minimum(time, outcome.max_time), (status < len(outcome.event_values)) & ~late, entry
    )
    no_outcome = np.isnan(time) | np.isnan(status) | np.isnan(everyone.entered)
    incomplete = np.isnan(values[:, study.required]).any(axis=1) & ~no_outcome
    never_at_risk = (everyone.entered >= everyone.time) & ~no_outcome & ~incomplete
    kept = ~(no_outcome | incomplete | never_at_risk)
    counts = [rows.sum() for rows in (no_outcome, incomplete, never_at_risk, late & kept)]
    tally = Tally(np.concatenate([counts, np.isnan(values).sum(axis=0)], dtype=np.float64))
    if not kept.any():
        steps = "; ".join(f"{label.lower()}: {count:,}" for label, count in tally.flow(0).items() if count)
        raise InputError(f"{table.source} has no usable row ({steps})")
    cohort = everyone[kept]
    if table.genes is not None:
        site = (
            pd.factorize(cells.text(site_column))[0] if site_column else np.zeros(len(kept), dtype=np.int64)
        )
        cohort = replace(
            cohort, values=np.hstack([cohort.values, standardise(table.genes[kept], site[kept])])
        )
    return Intake(cohort, kept, tally)
