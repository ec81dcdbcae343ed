"""``fedsurv-site approve``: every check, a person's consent, and then the charge or the frozen copy."""

from collections.abc import Callable

import numpy as np

from fedsurv.errors import FedsurvError, InputError, some_of
from fedsurv.models.model import Model
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.site import Rows
from fedsurv.synthesis.upload import make_upload
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.expression import Source
from fedsurv.tables.intake import Intake, read_cohort
from fedsurv_client.approving.libraries import require_libraries
from fedsurv_client.approving.summary import summarise
from fedsurv_client.home.approvals import Approvals
from fedsurv_client.home.decisions import Decision, Sections, about_plan, as_text
from fedsurv_client.home.digests import Digests, combined, patient_digests
from fedsurv_client.home.history import history_key
from fedsurv_client.home.home import Home
from fedsurv_client.home.ledger import Charge, Ledger, layout_of, question_of, spent
from fedsurv_client.home.offers import Offers
from fedsurv_client.home.patients import identities
from fedsurv_client.home.restoring import require_up_to_date


def approve(
    home: Home,
    plan: Plan,
    table: Source,
    confirm: Callable[[str], bool],
    *,
    by: str,
    model: Model | None = None,
    redraw: bool = False,
    allow_small_change: bool = False,
) -> None:
    """``confirm`` shows the summary, and gives the answer. ``model`` is the one to validate."""
    with home.lock:
        Approvals(home).end_expired()
    require_up_to_date(home)
    plan.check_in_date()
    plan.check_roster(len(home.invitation.roster.cards))
    require_libraries(plan)
    intake = read_cohort(plan.study, table, may_upload=not plan.model)
    home.log.verify()
    rows = rows_of(home, plan, intake)

    def review() -> tuple[Sections, Charge | None]:
        home.require_allowed(plan, rows.training.patients)
        stored = None
        if plan.upload:
            stored, cost = _price(home, plan, rows.training, redraw)
        elif plan.joint:
            cost = f"{_afford(home, plan)} It is charged when this site's first share leaves."
        else:
            cost = (
                "it cannot be counted for exact sums. So the budget is not charged, and does not limit them."
            )
        return summarise(home, plan, intake, rows, cost, allow_small_change), stored

    with home.lock:
        shown, stored = review()
    if not confirm(as_text(shown)):
        decline(home, plan, Decision(by=by, shown=shown))
        raise FedsurvError("not approved. The log records that; no row was stored, and nothing was charged")
    # Nobody sees this upload unless it is charged below.
    upload = make_upload(plan.study, rows.training) if plan.upload and not stored else None
    # The lock was not held meanwhile, so the same checks run again.
    with home.lock:
        summary, stored = review()
        if summary != shown and not stored:
            raise InputError("the site's budget, policy or roster changed meanwhile; run approve again")
        if upload and not stored:
            stored = Ledger(home).charge_upload(plan.study, rows.training, upload)
        source = stored.id if stored else rows
        Approvals(home).grant(
            plan,
            home.invitation.roster.fingerprint,
            source,
            intake.mapping,
            model,
            allow_small_change=allow_small_change,
            decision=Decision(by=by, shown=shown),
        )
        Offers(home).set_answer(plan.study.name, None)


def decline(home: Home, plan: Plan, decision: Decision) -> bool:
    """Whether there was an offer to answer. An earlier approval stands until it is withdrawn."""
    with home.lock:
        home.log.append("declined", **about_plan(plan), **decision.store(home))
        offers = Offers(home)
        if (offered := offers.named(plan.study.name)) and offered.plan == plan:
            offers.set_answer(plan.study.name, "declined")
            return True
    return False


def rows_of(home: Home, plan: Plan, intake: Intake) -> Rows:
    """Noisy releases are not compared with earlier runs, so their patients need not be known again."""
    if plan.synthesis:
        return freeze(intake, 0, np.zeros((len(intake.cohort), 0), dtype=np.uint64))
    with home.lock:
        key = history_key(home)
    return freeze(intake, plan.holdout, identities(plan.study, intake, key))


def freeze(intake: Intake, holdout: float, identities: Digests) -> Rows:
    """A row's own hash places it, so the table's order does not matter and no patient ever changes sides."""
    digests = patient_digests(intake.cohort)
    order = np.lexsort((*identities.T, digests, intake.cohort.time))  # most sums are quicker in order of time
    held = digests[order] < holdout * 2.0**64
    held &= not held.all()
    parts = order[~held], order[held]
    return Rows(
        intake.cohort[parts[0]], intake.cohort[parts[1]], intake.tally, identities[np.concatenate(parts)]
    )


def _price(home: Home, plan: Plan, cohort: Cohort, redraw: bool) -> tuple[Charge | None, str]:
    assert plan.upload
    question = question_of(plan.study)
    layout, patients = layout_of(plan.study, cohort), combined(patient_digests(cohort))
    if not redraw:
        alike = [charge for charge in Ledger(home).charges() if charge.question == question]
        if same := [charge for charge in alike if charge.layout == layout]:
            return same[-1], f"none. The upload made on {same[-1].made:%Y-%m-%d} is sent again."
        if any(charge.study_name == plan.study.name or charge.patients == patients for charge in alike):
            raise InputError(
                "this study already has an upload, from other rows or another order of its covariates. "
                "To make a new one and pay for it from the privacy budget, add --redraw"
            )
    if plan.upload.generator == "paper":
        return None, "UNBOUNDED. The paper generator can leak patients' own values."
    return None, _afford(home, plan)


def reserved(home: Home) -> list[Plan]:
    """The joint runs that are approved, and can still be charged."""
    approvals = Approvals(home)
    return [
        each.plan
        for each in approvals.all()
        if each.plan.joint and not (Ledger(home).has(each.run) or approvals.ending_of(each))
    ]


def _afford(home: Home, plan: Plan) -> str:
    """Joint runs that are approved and not charged yet count too, so that their budget is still there."""
    method = plan.synthesis
    assert method
    policy = home.policy
    waiting = [each for each in reserved(home) if each != plan]
    epsilon, delta = spent([*Ledger(home).charges(), *(each.joint for each in waiting if each.joint), method])
    names = some_of([each.study.name for each in waiting])
    counting = f", counting what is approved and not yet run ({names})" if waiting else ""
    if objections := policy.overspending(epsilon, delta):
        refusal = (
            f"{home.path / 'policy.toml'} does not allow this {'run' if plan.joint else 'upload'}{counting}:"
        )
        raise InputError("\n  ".join([refusal, *objections]))
    return (
        f"epsilon {method.epsilon:g} and delta {method.delta:g}, never refunded. "
        f"This site will then have spent epsilon {epsilon:g} of {policy.lifetime_epsilon:g}, "
        f"and delta {delta:g} of {policy.lifetime_delta:g}{counting}."
    )
