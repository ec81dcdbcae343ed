"""From a table to a cohort, with a count of what was left out on the way."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fedsurv.arrays import Bools, Floats
from fedsurv.errors import InputError, some_of
from fedsurv.stats.timegrid import kaplan_meier
from fedsurv.study import Study
from fedsurv.tables.cells import Cells
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.expression import Source, mostly_blank, standardise
from fedsurv.tables.mapping import Mapping
from fedsurv.tables.numbers import MISSING
from fedsurv.tables.outcomes import check_blank_status, check_placeholder_times, follow_up, unit_warnings
from fedsurv.tables.table import Table

LEFT_OUT = (
    "Left out as a repeat of a patient",
    "Left out for a missing outcome",
    "Left out for a missing covariate",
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
    mapping: Mapping
    warnings: list[str]
    filled_gene_values: int

    def summary(self, study: Study) -> list[str]:
        """For the site's own eyes."""
        cohort = self.cohort
        counts = self.tally.flow(len(cohort)) | {"Events": int(cohort.event.sum())}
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


def read_cohort(study: Study, source: Source) -> Intake:
    return validate_cohort(study, source.read(study, study.columns))


def validate_cohort(study: Study, table: Table, site_column: str | None = None) -> Intake:
    """Genes are standardised within each site, over the rows that are kept."""
    outcome, cells, mapping = study.outcome, Cells(table), table.mapping
    values, time = cells.covariates(study.covariates), follow_up(outcome, cells, mapping)
    declared = f"event_values {list(outcome.event_values)} or censored_values {list(outcome.censored_values)}"
    status = cells.codes(outcome.event, outcome.event_values + outcome.censored_values, declared)
    check_blank_status(outcome, cells, mapping, status, time)
    check_placeholder_times(outcome, cells, time)
    entry, repeated = None, np.zeros(len(time), dtype=bool)
    if outcome.entry:
        entry = cells.numbers(outcome.entry) * mapping.time_factor(outcome.unit)
        cells.flag(outcome.entry, entry < 0, "is a negative time")
        cells.flag(outcome.entry, entry > time, f"is later than the patient's {outcome.time_name!r}")
    if outcome.id:
        ids = cells.text(outcome.id).str.lower()
        repeated = (ids.duplicated(mapping.repeated_ids or "first") & ~ids.isin(MISSING)).to_numpy(dtype=bool)
        if not mapping.repeated_ids:
            advice = 'Keep one row per patient, or set `repeated_ids = "first"` or `"last"` in a mapping file'
            cells.flag(outcome.id, repeated, f"is on an earlier row too. {advice}")
    cells.raise_problems()

    late = time > outcome.max_time
    everyone = Cohort.of(
        values, np.minimum(time, outcome.max_time), (status < len(outcome.event_values)) & ~late, entry
    )
    no_outcome = np.isnan(time) | np.isnan(status) | np.isnan(everyone.response.entered)
    incomplete = np.isnan(values)[:, study.required].any(axis=1)
    site = pd.factorize(cells.text(site_column))[0] if site_column else np.zeros(len(time), dtype=np.int64)
    if table.genes is not None and study.missing == "drop":
        incomplete |= mostly_blank(table.genes, site)
    kept, counts = np.ones(len(time), dtype=bool), []
    for unusable in (repeated, no_outcome, incomplete, everyone.response.entered >= everyone.time):
        counts.append(np.sum(kept & unusable))
        kept &= ~unusable
    tally = Tally(
        np.concatenate([counts, [np.sum(late & kept)], np.isnan(values).sum(axis=0)], dtype=np.float64)
    )
    if not kept.any():
        steps = "; ".join(f"{label.lower()}: {count:,}" for label, count in tally.flow(0).items() if count)
        empty = [
            column
            for column, missing in zip(study.covariates, tally.missing, strict=True)
            if missing == len(time)
        ]
        raise InputError(
            f"{table.source} has no usable row ({steps})" + "".join(f"; {c!r} is empty" for c in empty)
        )
    cohort, warnings, filled = everyone[kept], unit_warnings(outcome, time[kept]), 0
    if table.genes is not None:
        genes = standardise(table.genes[kept], site[kept])
        cohort = replace(cohort, values=np.hstack([cohort.values, genes]))
        filled = int(np.sum(np.isnan(table.genes)[kept] & ~np.isnan(genes)))
    return Intake(cohort, kept, tally, mapping, warnings, filled)


def _median_follow_up(cohort: Cohort) -> str:
    times = np.unique(cohort.time)
    past_half = times[kaplan_meier(cohort.time, ~cohort.event, times) <= 0.5]
    if not len(past_half):
        return "n/a"
    return f"{past_half[0]:,.4g}" if past_half[0] < 1000 else f"{past_half[0]:,.0f}"
