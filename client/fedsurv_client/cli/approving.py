"""The commands that decide what may leave."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option, Typer

from fedsurv.command import (
    MappingOption,
    MatrixOption,
    SetOption,
    StudyArgument,
    TableArgument,
)
from fedsurv.errors import FedsurvError, InputError
from fedsurv_client.cli.options import HomeArgument

app = Typer()
PANEL = "Approve each study"


@app.command(rich_help_panel=PANEL)
def check(
    study_file: StudyArgument,
    table: TableArgument,
    matrix: MatrixOption = None,
    mapping: MappingOption = None,
    overrides: SetOption = None,
) -> None:
    """Check a table against a study. Nothing is sent."""
    from fedsurv.study import load_study
    from fedsurv.tables.expression import Source
    from fedsurv.tables.intake import read_cohort

    study = load_study(study_file, overrides)
    summary = read_cohort(study, Source(table, matrix, mapping)).summary(study)
    print(f"{table} fits the study {study.name!r} ({study.hash[:12]}).", *summary, sep="\n")


@app.command(rich_help_panel=PANEL)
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
        Option(
            "--allow-small-change",
            help="Go on even if only a few of these patients differ from an earlier run's.",
        ),
    ] = False,
    overrides: SetOption = None,
) -> None:
    """Show what a study would send, and approve it for one run."""
    from fedsurv import load_model
    from fedsurv.protocol.plan import Plan
    from fedsurv.study import load_study
    from fedsurv.tables.expression import Source
    from fedsurv_client.approving.approve import approve as approve_plan
    from fedsurv_client.home.home import Home

    def confirm(summary: str) -> None:
        print(summary)
        if not (yes or typer.confirm("Approve?")):
            raise FedsurvError("not approved; nothing was stored or charged")

    site, study = Home(home), load_study(study_file, overrides)
    model = load_model(validate) if validate else None
    plan = Plan.validating(study, model) if model else Plan(study=study)
    approve_plan(
        site,
        plan,
        Source(table, matrix, mapping),
        confirm,
        model=model,
        redraw=redraw,
        allow_small_change=allow_small_change,
    )
    print(f"Approved. `fedsurv-site {'peer' if plan.among_peers else 'run'}` will answer it.")


@app.command(rich_help_panel=PANEL)
def preview(
    home: HomeArgument,
    study_file: StudyArgument,
    out: Annotated[
        Path, Option(metavar="FILE.csv", help="For the rows. A name ending in .json gets every byte.")
    ],
    overrides: SetOption = None,
) -> None:
    """Write out the very upload that will be sent."""
    from fedsurv.csv_files import write_csv
    from fedsurv.files import check_new_file, write_atomically
    from fedsurv.protocol.plan import Plan
    from fedsurv.study import load_study
    from fedsurv.synthesis.upload import parse_upload
    from fedsurv_client.home.approvals import Approvals
    from fedsurv_client.home.home import Home
    from fedsurv_client.home.ledger import Ledger

    site, study = Home(home), load_study(study_file, overrides)
    check_new_file(out)
    approval = Approvals(site).of_upload(Plan(study=study))
    assert approval.charge
    upload = Ledger(site).upload(approval.charge)
    if out.suffix.lower() == ".json":
        write_atomically(out, upload)
    else:
        write_csv(out, parse_upload(study, upload).cohort.to_frame(study))
        print(
            "These are the upload's rows. For all its bytes, give a name ending in .json.",
            file=sys.stderr,
        )


@app.command(rich_help_panel=PANEL)
def export(
    home: HomeArgument,
    study_file: StudyArgument,
    out: Annotated[Path, Option(metavar="FILE", help="A new file, to be handed to the coordinator.")],
    overrides: SetOption = None,
) -> None:
    """Write the approved upload as a signed file, for a site with no line out."""
    from fedsurv.protocol.plan import Plan
    from fedsurv.study import load_study
    from fedsurv_client.answering.export import export_upload
    from fedsurv_client.home.home import Home

    export_upload(Home(home), Plan(study=load_study(study_file, overrides)), out)
    print(f"Wrote {out}, and logged that. The coordinator reads it with `fedsurv receive`.")


@app.command(rich_help_panel=PANEL)
def audit(
    study_file: StudyArgument,
    table: TableArgument,
    trials: Annotated[
        int | None, Option(min=10, metavar="N", help="Releases per table. Default: enough to expose a leak.")
    ] = None,
    sites: Annotated[
        int, Option(min=3, max=1000, metavar="K", help="Under syndsurv-joint: how many share the noise.")
    ] = 3,
    mapping: MappingOption = None,
    overrides: SetOption = None,
) -> None:
    """Attack this site's own noisy releases, to test the study's epsilon. Nothing is sent or charged."""
    from fedsurv.progress import progress_bars
    from fedsurv.study import load_study
    from fedsurv.tables.expression import Source
    from fedsurv.tables.intake import read_cohort
    from fedsurv_client.approving.audit import audit_releases

    study = load_study(study_file, overrides)
    cohort = read_cohort(study, Source(table, mapping=mapping)).cohort
    with progress_bars() as progress:
        finding = audit_releases(study, cohort, trials, progress, sites)
    print(finding)
    if finding.epsilon > finding.stated:
        raise FedsurvError("the releases tell more about a patient than the study's epsilon allows")


@app.command(rich_help_panel=PANEL)
def withdraw(home: HomeArgument, study_file: StudyArgument, overrides: SetOption = None) -> None:
    """Withdraw every approval under a study's name, at once. Nothing is refunded."""
    from fedsurv.study import load_study
    from fedsurv_client.home.approvals import Approvals
    from fedsurv_client.home.home import Home

    site, study = Home(home), load_study(study_file, overrides)
    with site.lock:
        withdrawn = Approvals(site).withdraw(study)
    if not withdrawn:
        raise InputError(f"no study named {study.name!r} is approved")
    purposes = ", ".join(approval.plan.purpose for approval in withdrawn)
    print(f"Withdrawn from {study.name!r}: {purposes}. Its frozen rows are deleted.")
