"""The flow of patients, and their missing values. Small steps are merged, or else given as ranges."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedsurv.privacy.small_numbers import Shown, is_small, merged_cells
from fedsurv.results.results import Results
from fedsurv.tables.intake import FOLLOWED_PAST, LEFT_OUT, MISSING_COVARIATE, Tally

NOT_ELIGIBLE = "by the condition"
REASONS = [*(step.removeprefix("Left out ") for step in LEFT_OUT), NOT_ELIGIBLE, "for a rare level"]


@dataclass(frozen=True)
class _Flow:
    tally: Tally
    not_eligible: int
    rare: int
    held_out: int
    used: int


def flow_tables(results: Results) -> dict[str, pd.DataFrame]:
    if not (flow := _flow_of(results)):
        return {}
    floor = results.floor
    counts = np.array([*flow.tally.left_out, flow.not_eligible, flow.rare], dtype=np.float64)
    merged = merged_cells(counts, floor)
    merged &= merged.sum() > 1
    *apart, rare = (Shown.of(count, floor) for count in counts * ~merged)
    left_out = dict(zip((*LEFT_OUT, f"Left out {NOT_ELIGIBLE}"), apart, strict=True))
    reasons = [REASONS[at] for at in np.flatnonzero(merged)]
    left_out[f"Left out {' or '.join(reasons)}"] = Shown.of(counts[merged].sum(), floor)
    aside = {"With a rare level": rare, "Held out": Shown.of(flow.held_out, floor)}
    used = Shown.of(flow.used, floor)
    patients = sum(aside.values(), used)
    read = sum(left_out.values(), patients)
    late = Shown.of(flow.tally.late, floor, exact=_late_is_safe(results, flow))
    # Those who were followed past the end are counted in the whole table.
    if (
        results.study.cohort.method.where
        or results.outcome != results.study.outcome
        or not results.outcome.is_plain
    ):
        late = Shown(0, 0)
    first = "Patients read" if results.outcome.rows == "intervals" else "Rows read"
    steps = {first: read, **left_out, "Patients": patients, FOLLOWED_PAST: late, **aside}
    if any(aside.values()):
        steps["Scored" if results.finished.plan.model else "Used for training"] = used

    exact = _missing_is_safe(results, flow.tally) and not merged[LEFT_OUT.index(MISSING_COVARIATE)]
    missing = [Shown.of(count, floor, exact=exact) for count in flow.tally.missing]
    return {
        "flow": pd.DataFrame(
            [(step, rows) for step, rows in steps.items() if rows], columns=["step", "rows"]
        ),
        "missingness": pd.DataFrame(
            {
                "covariate": list(results.study.covariates),
                "missing": missing,
                "share": [_share(count, read) for count in missing],
            }
        ),
    }


def _share(count: Shown, total: Shown) -> float:
    """NaN where it rests on a range, since any one figure would look exact."""
    if not count:
        return 0.0
    return count.least / total.least if count.is_exact and total.is_exact else np.nan


def _flow_of(results: Results) -> _Flow | None:
    rehearsal = results.rehearsal
    if results.assessment:
        counts = results.assessment.census.counts
        rare, not_eligible = round(counts.with_rare_level), round(counts.not_eligible.sum())
        # In a simulation, a site can have test rows only.
        read = rehearsal.intake.cohort.patients if rehearsal else None
        held_out = read - rare - not_eligible - counts.patients if read else round(counts.held_out)
        return _Flow(counts.tally, not_eligible, rare, held_out, counts.patients)
    if rehearsal:
        held_out = len(rehearsal.split.test)
        return _Flow(rehearsal.intake.tally, 0, 0, held_out, len(rehearsal.intake.cohort) - held_out)
    return None


def _late_is_safe(results: Results, flow: _Flow) -> bool:
    """They are nearly the patients who are at risk at the end, or those and many who were held out."""
    if not results.assessment:
        return not is_small(flow.rare + flow.held_out + flow.used - flow.tally.late, results.floor)
    curve = results.assessment.curve
    at_end = curve.at_risk[-1] if curve.curve.time[-1] == results.study.outcome.max_time else np.nan
    return bool(not flow.rare and (flow.tally.late == at_end or flow.tally.late >= at_end + results.floor))


def _missing_is_safe(results: Results, tally: Tally) -> bool:
    """Other tables count nearly the same patients: those left out for it, or analysed without a value."""
    missing = np.array(tally.missing)
    floor = results.floor
    sums = np.append(missing, [missing.sum(), missing[missing >= floor].sum()])
    differences = [*(sums - tally.left_out[LEFT_OUT.index(MISSING_COVARIATE)])[sums >= floor]]
    if results.assessment:
        counts = results.assessment.census.counts
        analysed = np.array([counts.cells(at)[-1] for at in range(len(missing))])
        differences += [*(missing - analysed)[missing >= floor]]
    return not is_small(np.array(differences), floor).any()
