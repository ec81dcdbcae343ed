"""The commands that show a home's records."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from fedsurv.command import SetOption
from fedsurv.errors import FedsurvError, InputError
from fedsurv_client.cli.options import HomeArgument, NamedStudyArgument

app = Typer()
PANEL = "See the records"


@app.command(rich_help_panel=PANEL)
def status(home: HomeArgument) -> None:
    """Show the approvals and the line. As a health check, it fails unless the site runs and can answer."""
    from fedsurv_client.home.home import Home
    from fedsurv_client.home.status import approval_lines, service_state

    site = Home(home)
    line, faults = service_state(site)
    for each in (*approval_lines(site), *line):
        print(each)
    if faults:
        raise FedsurvError("\n  ".join(faults))
    print("The site is running.")


@app.command(rich_help_panel=PANEL)
def log(
    home: HomeArgument,
    verify: Annotated[bool, Option("--verify", help="Only check the hash chain.")] = False,
    only_runs: Annotated[bool, Option("--runs", help="Only sum up each run.")] = False,
    as_json: Annotated[bool, Option("--json", help="One JSON object to a line, as for a SIEM.")] = False,
    follow: Annotated[bool, Option("--follow", help="Go on with new entries, until stopped.")] = False,
) -> None:
    """Show every decision, request, refusal and reply, and then sum up each run."""
    from fedsurv_client.home.home import Home
    from fedsurv_client.home.log_summary import (
        RunSummary,
        add_to_runs,
        entry_line,
        gap_warning,
        run_lines,
        with_names,
    )

    audit_log = Home(home, only_reading=True).log
    if (verify or only_runs) and verify + only_runs + as_json + follow > 1:
        raise InputError("--verify and --runs each stand alone")
    if verify:
        end = audit_log.verify()
        print(f"The log is intact: {end.entries:,} entries, ending in {end.hash}")
        return
    runs: dict[str, RunSummary] = {}
    for entry in with_names(audit_log.follow() if follow else audit_log.entries()):
        add_to_runs(runs, entry)
        if warning := gap_warning(entry):
            print(f"WARNING: {warning}", file=sys.stderr)
        if not only_runs:
            print(json.dumps(entry) if as_json else entry_line(entry), flush=follow)
    for line in () if as_json else run_lines(runs):
        print(line)


@app.command(rich_help_panel=PANEL)
def record(
    home: HomeArgument,
    study: NamedStudyArgument,
    out: Annotated[Path, Option(metavar="FILE.html", help="A new file.")],
    overrides: SetOption = None,
) -> None:
    """Write one printable page: what was decided on a study, by whom, what left, and the log's hash."""
    from fedsurv.files import check_new_file, write_atomically
    from fedsurv_client.approving.naming import name_of
    from fedsurv_client.approving.record import record_page
    from fedsurv_client.home.home import Home

    check_new_file(out)
    write_atomically(out, record_page(Home(home), name_of(study, overrides)))
    print(f"Wrote {out}.")


@app.command(rich_help_panel=PANEL)
def budget(home: HomeArgument) -> None:
    """Show the privacy budget: every charge, and what is left."""
    from fedsurv_client.approving.approve import reserved
    from fedsurv_client.home.home import Home
    from fedsurv_client.home.ledger import Ledger, spent

    site = Home(home)
    ledger = Ledger(site)
    for charge in ledger.readable()[0]:
        cost = (
            f"epsilon {charge.epsilon:g}, delta {charge.delta:g}"
            if charge.private
            else "UNBOUNDED (paper generator)"
        )
        run = f", for the joint run {charge.id[:12]}" if charge.question and not charge.upload else ""
        print(f"{charge.made:%Y-%m-%d %H:%M}  {charge.study_name!r}: {cost}{run}")
    for plan in reserved(site):
        if plan.joint:
            print(f"Kept free for {plan.study.name!r}, which has yet to run: epsilon {plan.joint.epsilon:g}")
    epsilon, delta = spent(ledger.charges())
    policy = site.policy
    print(
        f"Spent: epsilon {epsilon:g} of {policy.lifetime_epsilon:g}, "
        f"delta {delta:g} of {policy.lifetime_delta:g}."
    )
