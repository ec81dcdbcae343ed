"""``fedsurv-site approve``: every check, a person's consent, and then the charge or the frozen copy."""

import itertools
from collections.abc import Callable

import numpy as np

from fedsurv.errors import InputError
from fedsurv.protocol.plan import Task
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.expression import Source
from fedsurv.tables.intake import Intake, read_cohort
from fedsurv_client.approval_summary import summarise
from fedsurv_client.approvals import Approvals
from fedsurv_client.digests import combined, patient_digests, rows_apart
from fedsurv_client.holding import Rows
from fedsurv_client.home import Home
from fedsurv_client.ledger import Charge, Ledger, layout_of, question_of, spent


def approve(
    home: Home,
    task: Task,
    table: Source,
    confirm: Callable[[str], None],
    *,
    redraw: bool = False,
    allow_small_change: bool = False,
) -> None:
    """``confirm`` shows the summary, and raises if the answer is no."""
    intake = read_cohort(task.study, table)
    rows = freeze(intake, task.holdout)

    def review() -> tuple[str, Charge | None]:
        objections = home.policy.objections(task, len(home.invitation.roster.cards), len(rows.training))
        if objections:
            raise InputError(
                "\n  ".join([f"{home.path / 'policy.toml'} does not allow this study:", *objections])
            )
        home.log.verify()
        if task.upload:
            stored, cost = _price(home, task, rows.training, redraw)
        else:
            stored, cost = None, "none is charged, because these sums are not differentially private."
            if not allow_small_change:
                _check_not_too_close(home, task, rows)
        return summarise(home, task, intake, rows, cost), stored

    with home.lock:
        shown, _ = review()
    confirm(shown)
    # The lock was not held while a person read the summary, so the same checks run again.
    with home.lock:
        summary, stored = review()
        if summary != shown and not stored:
            raise InputError("the site's budget, policy or roster changed meanwhile; run approve again")
        source = (stored or Ledger(home).charge(task.study, rows.training)).id if task.upload else rows
        Approvals(home).grant(task, home.invitation.roster.fingerprint, source, intake.mapping)


def freeze(intake: Intake, holdout: float) -> Rows:
    """A row's own hash places it, so the table's order does not matter and no patient ever changes sides."""
    digests = patient_digests(intake.cohort)
    order = np.argsort(digests)
    held = digests[order] < holdout * 2.0**64
    held &= not held.all()
    return Rows(intake.cohort[order[~held]], intake.cohort[order[held]], intake.tally)


def _price(home: Home, task: Task, cohort: Cohort, redraw: bool) -> tuple[Charge | None, str]:
    assert task.upload
    charges, question, policy = Ledger(home).charges(), question_of(task.study), home.policy
    layout, patients = layout_of(task.study, cohort), combined(patient_digests(cohort))
    epsilon, delta = spent(charges)
    if not redraw:
        alike = [charge for charge in charges if charge.question == question]
        if same := [charge for charge in alike if charge.layout == layout]:
            return same[-1], f"none. The upload made on {same[-1].made:%Y-%m-%d} is sent again."
        if any(charge.study_name == task.study.name or charge.patients == patients for charge in alike):
            raise InputError(
                "this study already has an upload, from other rows or another order of its covariates. "
                "To make a new one and pay for it from the privacy budget, add --redraw"
            )
    if task.upload.generator == "paper":
        return None, "UNBOUNDED. The paper generator can leak patients' own values."
    epsilon, delta = epsilon + task.upload.epsilon, delta + task.upload.delta
    if objections := policy.overspending(epsilon, delta):
        raise InputError(
            "\n  ".join([f"{home.path / 'policy.toml'} does not allow this upload:", *objections])
        )
    return None, (
        f"epsilon {task.upload.epsilon:g} and delta {task.upload.delta:g}, never refunded. "
        f"This site will then have spent epsilon {epsilon:g} of {policy.lifetime_epsilon:g}, "
        f"and delta {delta:g} of {policy.lifetime_delta:g}."
    )


def _check_not_too_close(home: Home, task: Task, rows: Rows) -> None:
    policy = home.policy
    for digests, earlier in itertools.product(rows.digests(), Approvals(home).earlier_cohorts(task)):
        if abs(len(digests) - len(earlier)) >= policy.min_cell:
            continue
        if policy.is_small(apart := rows_apart(digests, earlier)) and apart < len(digests):
            raise InputError(
                f"these rows differ by only {apart} from those of an earlier approval, so the two runs "
                "together could give those patients away. To accept that, add --allow-small-change"
            )
