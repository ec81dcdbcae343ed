"""The ``fedsurv-site`` command. Each subcommand imports what it needs, so that ``--help`` is quick."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fedsurv.command import (
    MappingOption,
    MatrixOption,
    ProxyOption,
    SetOption,
    StudyArgument,
    TableArgument,
    new_command,
    run_command,
)
from fedsurv.errors import FedsurvError, InputError

app = new_command("Take part in a federated survival study. Patient rows stay on this machine.")

HomeArgument = Annotated[Path, Argument(metavar="HOME", help="The folder with this site's keys and records.")]


@app.command()
def check(
    study_file: StudyArgument,
    table: TableArgument,
    matrix: MatrixOption = None,
    mapping: MappingOption = None,
    overrides: SetOption = None,
) -> None:
    """Check a table against a study. Nothing is sent."""
    from fedsurv.intake import read_cohort
    from fedsurv.reading.expression import Source
    from fedsurv.study import load_study

    study = load_study(study_file, overrides)
    summary = read_cohort(study, Source(table, matrix, mapping)).summary(study)
    print(f"{table} fits the study {study.name!r} ({study.hash[:12]}).", *summary, sep="\n")


@app.command()
def init(
    home: HomeArgument,
    name: Annotated[str, Option(help="The site's name, as reports will show it.")],
    out: Annotated[Path, Option(metavar="REQUEST", help="The file to send to the coordinator.")],
    address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="For adfed: where peers reach this site.")
    ] = None,
) -> None:
    """Make a site's home and its private keys, which never leave it."""
    from fedsurv.files import check_new_file, write_atomically
    from fedsurv_client.home import CARD, Home

    check_new_file(out)
    # For a home that exists this only writes its request again.
    site = Home(home) if (home / CARD).is_file() else Home.create(home, name, address)
    if (site.card.name, site.card.address) != (name, address):
        raise InputError(
            f"{home} is already the home of {site.card.name!r}, at {site.card.address or 'no address'}"
        )
    write_atomically(out, site.card.model_dump_json(indent=2))
    print(f"Send {out} to the coordinator. It holds no secret.\nFingerprint: {site.card.fingerprint}")


@app.command()
def join(home: HomeArgument, invitation: Annotated[Path, Argument(metavar="INVITE")]) -> None:
    """Join a federation, or take a renewed certificate or a changed roster."""
    from fedsurv_client.home import Home

    joined = Home(home).join(invitation)
    print(f"Joined. Coordinator: {joined.address or 'none'}. Sites:\n{joined.roster.describe()}")
    print("Compare this fingerprint with the other sites directly, not through the coordinator.")


@app.command()
def approve(
    home: HomeArgument,
    study_file: StudyArgument,
    table: TableArgument,
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
    matrix: MatrixOption = None,
    mapping: MappingOption = None,
    validate: Annotated[
        Path | None, Option(metavar="MODEL", help="Approve one scoring of this model instead of training.")
    ] = None,
    redraw: Annotated[
        bool, Option("--redraw", help="Make and pay for a new upload, with new noise.")
    ] = False,
    allow_small_change: Annotated[
        bool,
        Option("--allow-small-change", help="Accept rows that differ only a little from an earlier run's."),
    ] = False,
    overrides: SetOption = None,
) -> None:
    """Show what a study would send, and approve it for one run."""
    from fedsurv import load_model
    from fedsurv.protocol.task import Task
    from fedsurv.reading.expression import Source
    from fedsurv.study import load_study
    from fedsurv_client.approve import approve as approve_task
    from fedsurv_client.home import Home

    def confirm(summary: str) -> None:
        print(summary)
        if not (yes or typer.confirm("Approve?")):
            raise FedsurvError("not approved; nothing was stored or charged")

    site, study = Home(home), load_study(study_file, overrides)
    task = Task.validating(study, load_model(validate)) if validate else Task(study=study)
    approve_task(
        site,
        task,
        Source(table, matrix, mapping),
        confirm,
        redraw=redraw,
        allow_small_change=allow_small_change,
    )
    print(f"Approved. `fedsurv-site {'peer' if task.among_peers else 'run'}` will answer it.")


@app.command()
def withdraw(home: HomeArgument, study_file: StudyArgument, overrides: SetOption = None) -> None:
    """Withdraw every approval under a study's name, from the next message on. Nothing is refunded."""
    from fedsurv.study import load_study
    from fedsurv_client.approvals import Approvals
    from fedsurv_client.home import Home

    site, study = Home(home), load_study(study_file, overrides)
    with site.lock:
        if not Approvals(site).withdraw(study):
            raise InputError(f"no study named {study.name!r} is approved")
    print(f"Withdrawn from {study.name!r}. Its frozen rows are deleted.")


@app.command()
def preview(
    home: HomeArgument,
    study_file: StudyArgument,
    out: Annotated[
        Path, Option(metavar="FILE.csv", help="For the rows. A name ending in .json gets every byte.")
    ],
    overrides: SetOption = None,
) -> None:
    """Write out the very upload that will be sent."""
    from fedsurv.files import check_new_file, write_atomically, write_csv
    from fedsurv.protocol.task import Task
    from fedsurv.study import load_study
    from fedsurv.synthesis.upload import parse_upload
    from fedsurv_client.approvals import Approvals
    from fedsurv_client.home import Home
    from fedsurv_client.ledger import Ledger

    site, study = Home(home), load_study(study_file, overrides)
    check_new_file(out)
    approval = Approvals(site).find(Task(study=study).hash)
    if not (approval and approval.charge):
        raise InputError("only an approved syndsurv study has an upload; run `fedsurv-site approve` first")
    upload = Ledger(site).upload(approval.charge)
    if out.suffix.lower() == ".json":
        write_atomically(out, upload)
    else:
        write_csv(out, parse_upload(study, upload).cohort.to_frame(study))
        print(
            "These are the upload's rows. For all its bytes, give a name ending in .json.",
            file=sys.stderr,
        )


@app.command()
def run(
    home: HomeArgument,
    once: Annotated[bool, Option("--once", help="Exit when this site's part in one run is done.")] = False,
    proxy: ProxyOption = None,
) -> None:
    """Dial the coordinator and answer what has been approved, until stopped."""
    from fedsurv_client.service import serve

    serve(home, proxy, once=once)


@app.command()
def peer(
    home: HomeArgument,
    study_file: StudyArgument,
    out: Annotated[Path, Option(metavar="DIR", help="For the results. Give it again to go on after a stop.")],
    deadline: Annotated[
        float | None,
        Option(
            min=1, metavar="SECONDS", help="How long to wait for a peer. Default: a day; with min_sites, 120."
        ),
    ] = None,
    seed: Annotated[
        int, Option(min=0, metavar="S", help="The same at every peer. A new run needs a new one.")
    ] = 0,
    listen: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Where to listen, if not on the roster's port.")
    ] = None,
    proxy: ProxyOption = None,
    overrides: SetOption = None,
) -> None:
    """Run an approved adfed study with the other sites, without a coordinator."""
    from fedsurv.protocol.task import Task
    from fedsurv.study import load_study
    from fedsurv_client.home import Home
    from fedsurv_client.peer import run_peer

    task = Task(study=load_study(study_file, overrides))
    run_peer(Home(home), task, out, seed, deadline or (120 if task.min_sites else 24 * 3600), proxy, listen)


@app.command()
def status(home: HomeArgument) -> None:
    """Show what is approved. Fails if `fedsurv-site run` is not running, so it serves as a health check."""
    from fedsurv_client.approvals import Approvals
    from fedsurv_client.home import Home
    from fedsurv_client.service import is_serving

    site = Home(home)
    for approval in Approvals(site).all():
        task = approval.task
        what = f"validation of model {task.model[:12]}" if task.model else task.study.method.name
        use = f"given to run {approval.run[:12]}" if approval.run else "not used yet"
        print(
            f"{approval.approved:%Y-%m-%d %H:%M}  {task.study.name!r} ({task.study.hash[:12]}), {what}: {use}"
        )
    if not is_serving(site):
        raise FedsurvError(f"`fedsurv-site run` is not running for {home}")
    print("The site is running.")


@app.command()
def log(
    home: HomeArgument, verify: Annotated[bool, Option("--verify", help="Only check the hash chain.")] = False
) -> None:
    """Show every approval, request, refusal and reply."""
    from fedsurv_client.home import Home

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


@app.command()
def budget(home: HomeArgument) -> None:
    """Show the privacy budget: every charge, and what is left."""
    from fedsurv_client.home import Home
    from fedsurv_client.ledger import Ledger, spent

    site = Home(home)
    charges, policy = Ledger(site).charges(), site.policy
    for charge in charges:
        cost = (
            f"epsilon {charge.epsilon:g}, delta {charge.delta:g}"
            if charge.private
            else "UNBOUNDED (paper generator)"
        )
        print(f"{charge.made:%Y-%m-%d %H:%M}  {charge.study_name!r}: {cost}")
    epsilon, delta = spent(charges)
    print(
        f"Spent: epsilon {epsilon:g} of {policy.lifetime_epsilon:g}, "
        f"delta {delta:g} of {policy.lifetime_delta:g}."
    )


@app.command()
def audit(
    study_file: StudyArgument,
    table: TableArgument,
    trials: Annotated[
        int | None, Option(min=10, metavar="N", help="Uploads per table. Default: enough to expose a leak.")
    ] = None,
    mapping: MappingOption = None,
    overrides: SetOption = None,
) -> None:
    """Attack this site's own uploads, to test the study's epsilon. Nothing is sent or charged."""
    from fedsurv.intake import read_cohort
    from fedsurv.progress import progress_bars
    from fedsurv.reading.expression import Source
    from fedsurv.study import load_study
    from fedsurv_client.membership import audit_uploads

    study = load_study(study_file, overrides)
    cohort = read_cohort(study, Source(table, mapping=mapping)).cohort
    with progress_bars() as progress:
        finding = audit_uploads(study, cohort, trials, progress)
    print(finding)
    if finding.epsilon > finding.stated:
        raise FedsurvError("the uploads tell more about a patient than the study's epsilon allows")


def main() -> None:
    run_command(app)
