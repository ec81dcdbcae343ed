"""From a table to a cohort, with a count of what was left out on the way."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from fedsurv.arrays import Bools, Floats
from fedsurv.errors import InputError, some_of
from fedsurv.stats.response import COMPETING, EVENT, Response
from fedsurv.study import Study
from fedsurv.tables.cells import Cells
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.expression import Source, mostly_blank, standardise
from fedsurv.tables.intervals import patients_of
from fedsurv.tables.losses import check_losses
from fedsurv.tables.mapping import GENES, Mapping
from fedsurv.tables.outcomes import check_blank_status, check_placeholder_times, follow_up, unit_warnings
from fedsurv.tables.repeats import check_repeated_rows, repeated_ids
from fedsurv.tables.table import Table

MISSING_COVARIATE = "Left out for a missing covariate"
FOLLOWED_PAST = "Followed past max_time and censored there"
LEFT_OUT = (
    "Left out as a repeat of a patient",
    "Left out for a missing outcome",
    MISSING_COVARIATE,
    "Left out as never at risk",
)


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

    @property
    def left_out(self) -> list[int]:
        return [round(count) for count in self.counts[: len(LEFT_OUT)]]

    @property
    def late(self) -> int:
        return int(self.counts[len(LEFT_OUT)])

    def flow(self, patients: int) -> dict[str, int]:
        """For the site's own eyes."""
        steps = {label: count for label, count in zip(LEFT_OUT, self.left_out, strict=True) if count}
        ending = {FOLLOWED_PAST: self.late} if self.late else {}
        return {"Rows read": patients + sum(self.left_out), **steps, "Patients": patients, **ending}


@dataclass(frozen=True)
class Intake:
    cohort: Cohort
    kept: Bools
    tally: Tally
    mapping: Mapping
    warnings: list[str]
    filled_gene_values: int
    follow_up: Floats  # before it is censored at ``max_time``
    ids: "pd.Series[str] | None"

    def summary(self, study: Study) -> list[str]:
        """For the site's own eyes."""
        cohort = self.cohort
        counts = self.tally.flow(cohort.patients)
        if study.outcome.rows == "intervals":
            counts = {label.replace("Rows", "Patients"): count for label, count in counts.items()}
            counts["Intervals"] = len(cohort)
        counts["Events"] = int(cohort.event.sum())
        if study.outcome.competing_values:
            counts["Competing events"] = int(np.sum(cohort.response.cause == COMPETING))
        missing = zip(study.covariates, self.tally.missing, strict=True)
        counts |= {f"Missing in {column!r}": count for column, count in missing if count}
        warnings = list(self.warnings)
        if study.genes:
            absent = [
                study.genes[at] for at in np.flatnonzero(np.isnan(cohort.values[0, -len(study.genes) :]))
            ]
            counts["Gene values filled with the median"] = self.filled_gene_values
            counts["Genes of the study that are absent"] = len(absent)
            warnings += (
                [f"All sites will lose {some_of(absent)}. Names must match exactly."] if absent else []
            )
        median = _median_follow_up(cohort)
        return [
            *(f"{count:>10,}  {label}" for label, count in counts.items()),
            f"{median:>10}  Median follow-up in {study.outcome.unit}, by reverse Kaplan-Meier",
            *(f"WARNING: {warning}" for warning in warnings),
        ]


def read_cohort(study: Study, source: Source, *, may_upload: bool = True) -> Intake:
    intake = validate_cohort(study, source.read(study, study.columns), may_upload=may_upload)
    # Arrow would keep the memory that held the file's cells, and NumPy cannot use it.
    pa.default_memory_pool().release_unused()
    return intake


def validate_cohort(
    study: Study, table: Table, site_column: str | None = None, *, may_upload: bool = True
) -> Intake:
    """Genes are standardised within each site, over the rows that are kept.

    Where an upload may be made from them, how one row is read does not depend on another.
    """
    outcome = study.outcome
    mapping = table.mapping
    cells = Cells(table, independent=may_upload and study.method.synthesis is not None)
    values = cells.covariates(study.covariates)
    time, lost = follow_up(outcome, cells, mapping)
    declared = f"event_values {list(outcome.event_values)} or censored_values {list(outcome.censored_values)}"
    declared += f" or competing_values {list(outcome.competing_values)}" * bool(outcome.competing_values)
    status = cells.codes(outcome.event, outcome.status_values, declared)
    check_blank_status(outcome, cells, mapping, status, time)
    check_placeholder_times(outcome, cells, time)
    entry = None
    if outcome.entry:
        entry = cells.times(outcome.entry, outcome.unit)[0]
        cells.flag(outcome.entry, entry < 0, "is a negative time")
        cells.flag(outcome.entry, entry > time, f"is later than the patient's {outcome.time_name!r}")
        lost[outcome.entry] = np.isnan(entry) | (entry == time)
    competes = status >= len(outcome.event_values) + len(outcome.censored_values)
    cause = EVENT * (status < len(outcome.event_values)) + COMPETING * competes
    response = Response(start=entry, stop=time, cause=cause.astype(np.int8))
    repeated = np.zeros(len(time), dtype=bool)
    if outcome.rows == "intervals":
        response = replace(response, patient=patients_of(outcome, cells, response, site_column))
    elif outcome.id:
        repeated = repeated_ids(outcome.id, cells, mapping)
    cells.raise_problems()

    everyone = Cohort(values, response.until(outcome.max_time))
    site = pd.factorize(cells.text(site_column))[0] if site_column else np.zeros(len(time), dtype=np.int64)
    missing = np.isnan(values)
    no_outcome = np.isnan(time) | np.isnan(status) | np.isnan(everyone.response.entered)
    incomplete = missing[:, study.required].any(axis=1)
    # A footnote, or an id with nothing beside it, is no patient to lose.
    no_patient = np.isnan(time) & np.isnan(status) & missing.all(axis=1)
    if table.genes is not None:
        no_patient &= np.isnan(table.genes).all(axis=1)
        if study.missing == "drop":
            lost[GENES] = mostly_blank(table.genes, site)
            incomplete |= lost[GENES]
    kept = np.ones(len(time), dtype=bool)
    counts = []
    for unusable in (repeated, no_outcome, incomplete, everyone.response.entered >= everyone.time):
        counts.append(response.count_patients(kept) - response.count_patients(kept & ~unusable))
        kept &= ~unusable
    # Folded rows are copies of one another, so a patient's missing value counts once.
    counted = ~repeated | (mapping.repeated_ids != "fold")
    counts.append(response.count_patients(kept & (time > outcome.max_time)))
    counts += [response.count_patients(counted & lacking) for lacking in missing.T]
    tally = Tally(np.array(counts, dtype=np.float64))
    if not kept.any():
        raise InputError(_why_no_row(study, table, tally, missing))

    covariates = list(study.covariates)
    lost |= {covariates[position]: missing[:, position] for position in study.required}
    if "" not in mapping.of(outcome.event).missing:  # which says that blank statuses are to be left out
        lost[outcome.event] = np.isnan(status)
    check_losses(study, table, lost, ~repeated & ~no_patient, status, site_column)
    cohort = everyone[kept]
    filled = 0
    if table.genes is not None:
        genes = standardise(table.genes[kept], site[kept])
        cohort = replace(cohort, values=np.hstack([cohort.values, genes]))
        filled = int(np.sum(np.isnan(table.genes)[kept] & ~np.isnan(genes)))
    # Rows come twice from an export. A frame that a program made, by resampling say, is taken as meant.
    if table.filled is not None and not (outcome.id or mapping.repeated_rows):
        check_repeated_rows(table.source, cohort)
    ids = cells.text(outcome.id)[kept] if outcome.id else None
    return Intake(cohort, kept, tally, mapping, unit_warnings(outcome, time[kept]), filled, time[kept], ids)


def _why_no_row(study: Study, table: Table, tally: Tally, missing: Bools) -> str:
    steps = "; ".join(f"{label.lower()}: {count:,}" for label, count in tally.flow(0).items() if count)
    message = f"{table.source} has no usable row ({steps})"
    cells = Cells(table)
    empty = [column for column, gaps in zip(study.covariates, missing.T, strict=True) if gaps.all()]
    empty += [column for column in study.columns if column not in empty and (cells.text(column) == "").all()]
    if empty:
        return message + "".join(f"; {column!r} is empty" for column in empty)
    if table.mapping.repeated_ids == "fold":
        return message
    return (
        f"{message}. If a patient's values are spread over several rows, the study needs an `outcome.id`, "
        'and a mapping file `repeated_ids = "fold"`'
    )


def _median_follow_up(cohort: Cohort) -> str:
    response = cohort.response.by_patient().of_any_cause()
    times = np.unique(response.stop)
    past_half = times[Response.of(response.stop, ~response.event).kaplan_meier(times) <= 0.5 + 1e-12]
    if not len(past_half):
        return "n/a"
    return f"{past_half[0]:,.4g}" if past_half[0] < 1000 else f"{past_half[0]:,.0f}"
