"""``fedsurv-site status``, which is also the container's health check."""

from fedsurv.locks import is_held
from fedsurv.protocol.refusals import Refusal
from fedsurv_client.home.approvals import Approval, Approvals
from fedsurv_client.home.health import blocking_faults, faults
from fedsurv_client.home.home import SERVICE_LOCK, Home
from fedsurv_client.home.offers import Offers
from fedsurv_client.home.pulse import line_state


def approval_lines(home: Home) -> list[str]:
    approvals = Approvals(home)
    offers = Offers(home)
    return [
        *(_describe(approvals, each) for each in approvals.all()),
        *map(str, approvals.damaged().values()),
        *(
            f"{each.plan.study.name!r} is offered, and waits for a decision."
            for each in offers.all()
            if offers.holdup(each)
        ),
    ]


def service_state(home: Home) -> tuple[list[str], list[str]]:
    """What the line is doing, and the faults. A line that is down is none, since it is so between runs."""
    found = blocking_faults(home)
    if not found:
        found = faults(lambda: _tidy(home))
    if unknown := faults(lambda: is_held(home.path / SERVICE_LOCK)):
        return [], found or unknown
    if not is_held(home.path / SERVICE_LOCK):
        return [], [f"`fedsurv-site run` is not running for {home.path}", *found]
    if not (state := line_state(home)):
        return [], found or ["The site has only just started, or cannot write to its home."]
    if state.is_stuck:
        found.append(
            f"The site is stuck or cannot write: it last showed life at {state.beat:%Y-%m-%d %H:%M:%S} UTC. "
            "See its output, and restart it; a run then goes on."
            if not state.overdue
            else "The site is stuck: it has been at one task for longer than the run allows. Restart it."
        )
    return [f"Line, since {state.since:%Y-%m-%d %H:%M} UTC: {state.news}"], found


def _tidy(home: Home) -> None:
    with home.lock:
        Approvals(home).end_expired()


def _describe(approvals: Approvals, approval: Approval) -> str:
    plan = approval.plan
    use = f"given to run {approval.run[:12]}" if approval.run else "not used yet"
    if ending := approvals.ending_of(approval):
        use += ", which has finished" if ending == Refusal.FINISHED else f", which stopped: {ending.reason}"
    if approval.must_be_given_again:
        use += "; void, since sites now see the totals; approve it again for a new run"
    if expires := plan.study.about.expires:
        use += f"; expires after {expires}"
    return (
        f"{approval.approved:%Y-%m-%d %H:%M}  {plan.study.name!r} ({plan.study.hash[:12]}), {plan.purpose}: "
        f"{use}"
    )
