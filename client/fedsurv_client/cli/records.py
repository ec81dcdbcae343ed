"""The commands that show a home's records."""

import json
from typing import Annotated

from typer import Option, Typer

from fedsurv.errors import FedsurvError
from fedsurv_client.cli.options import HomeArgument

app = Typer()
PANEL = "See the records"


@app.command(rich_help_panel=PANEL)
def status(home: HomeArgument) -> None:
    """Show what is approved. Fails if `fedsurv-site run` is not running, so it serves as a health check."""
    from fedsurv.locks import is_held
    from fedsurv_client.home.approvals import Approvals
    from fedsurv_client.home.home import SERVICE_LOCK, Home

    site = Home(home)
    for approval in Approvals(site).all():
        plan = approval.plan
        use = f"given to run {approval.run[:12]}" if approval.run else "not used yet"
        if approval.must_be_given_again:
            use += "; void, since sites now see the totals; approve it again for a new run"
        study = f"{plan.study.name!r} ({plan.study.hash[:12]})"
        print(f"{approval.approved:%Y-%m-%d %H:%M}  {study}, {plan.purpose}: {use}")
    if not is_held(home / SERVICE_LOCK):
        raise FedsurvError(f"`fedsurv-site run` is not running for {home}")
    print("The site is running.")


@app.command(rich_help_panel=PANEL)
def log(
    home: HomeArgument, verify: Annotated[bool, Option("--verify", help="Only check the hash chain.")] = False
) -> None:
    """Show every approval, request, refusal and reply."""
    from fedsurv_client.home.home import Home

    audit_log = Home(home).log
    if verify:
        end = audit_log.verify()
        print(f"The log is intact: {end.entries:,} entries, ending in {end.hash}")
        return
    for entry in audit_log.entries():
        details = {
            key: value for key, value in entry.items() if key not in ("time", "event", "previous") and value
        }
        print(
            entry["time"],
            f"{entry['event']:<9}",
            *(f"{key}={json.dumps(value)}" for key, value in details.items()),
        )


@app.command(rich_help_panel=PANEL)
def budget(home: HomeArgument) -> None:
    """Show the privacy budget: every charge, and what is left."""
    from fedsurv_client.home.home import Home
    from fedsurv_client.home.ledger import Ledger, spent

    site = Home(home)
    charges, policy = Ledger(site).charges(), site.policy
    for charge in charges:
        cost = (
            f"epsilon {charge.epsilon:g}, delta {charge.delta:g}"
            if charge.private
            else "UNBOUNDED (paper generator)"
        )
        run = "" if charge.upload else f", for the joint run {charge.id[:12]}"
        print(f"{charge.made:%Y-%m-%d %H:%M}  {charge.study_name!r}: {cost}{run}")
    epsilon, delta = spent(charges)
    print(
        f"Spent: epsilon {epsilon:g} of {policy.lifetime_epsilon:g}, "
        f"delta {delta:g} of {policy.lifetime_delta:g}."
    )
