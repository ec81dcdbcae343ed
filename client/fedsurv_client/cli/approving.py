"""The commands that decide what may leave."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option, Typer

from fedsurv.command import (
    MappingOption,
    MatrixOption,
    SetOption,
    StudyArgument,
    TableArgument,
    argument_text,
)
from fedsurv.errors import FedsurvError, InputError
from fedsurv_client.cli.options import ByOption, HomeArgument, NamedStudyArgument, ValidateOption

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
    from fedsurv.analyses import analysis_of
    from fedsurv.protocol.plan import Plan
    from fedsurv.study import load_study
    from fedsurv.tables.expression import Source
    from fedsurv.tables.intake import read_cohort

    study = load_study(study_file, overrides)
    analysis_of(Plan(study=study))  # it has checks of its own, such as of a contrast's terms
    summary = read_cohort(study, Source(table, matrix, mapping)).summary(study)
    print(f"{table} fits the study {study.name!r} ({study.hash[:12]}).", *summary, sep="\n")


@app.command(rich_help_panel=PANEL)
def offers(
    home: HomeArgument,
    name: Annotated[str | None, Argument(metavar="NAME", help="Print this one as a study file.")] = None,
) -> None:
    """List the studies that the coordinator has offered. They arrive while `fedsurv-site run` is running."""
    from fedsurv.study.file import study_text
    from fedsurv_client.approving.naming import plan_of
    from fedsurv_client.home.home import Home
    from fedsurv_client.home.offers import Offers

    site = Home(home)
    if name:
        print(study_text(plan_of(site, name, None).study), end="")
        return
    held = Offers(site)
    for offered in held.all():
        study = offered.plan.study
        state = held.state(offered)
        print(
            f"{offered.received:%Y-%m-%d %H:%M}  {study.name!r} ({study.hash[:12]}), "
            f"{offered.plan.purpose}: {state}"
        )
        if study.about.purpose:
            print(f"  {study.about.purpose}")
    if not held.all():
        print("No study has been offered.")


@app.command(rich_help_panel=PANEL)
def approve(
    home: HomeArgument,
    study: NamedStudyArgument,
    table: TableArgument,
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
    by: ByOption = None,
    matrix: MatrixOption = None,
    mapping: MappingOption = None,
    validate: ValidateOption = None,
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
    from fedsurv.tables.expression import Source
    from fedsurv_client.approving.approve import approve as approve_plan
    from fedsurv_client.approving.naming import plan_of, with_model
    from fedsurv_client.home.decisions import decider
    from fedsurv_client.home.home import Home

    def confirm(summary: str) -> bool:
        print(summary)
        return yes or typer.confirm("Approve?")

    site = Home(home)
    plan, model = with_model(plan_of(site, study, overrides), validate)
    approve_plan(
        site,
        plan,
        Source(table, matrix, mapping),
        confirm,
        by=decider(by),
        model=model,
        redraw=redraw,
        allow_small_change=allow_small_change,
    )
    print(f"Approved. `fedsurv-site {'peer' if plan.among_peers else 'run'}` will answer it.")


@app.command(rich_help_panel=PANEL)
def decline(
    home: HomeArgument,
    study: NamedStudyArgument,
    by: ByOption = None,
    reason: Annotated[
        str | None, Option(metavar="TEXT", parser=argument_text, help="For the record. It is not sent.")
    ] = None,
    overrides: SetOption = None,
) -> None:
    """Record that this site will not take part. A run that waits for it is told so."""
    from fedsurv_client.approving.approve import decline as decline_plan
    from fedsurv_client.approving.naming import plan_of
    from fedsurv_client.approving.summary import the_study
    from fedsurv_client.home.approvals import Approvals
    from fedsurv_client.home.decisions import Decision, decider
    from fedsurv_client.home.home import Home

    site = Home(home)
    plan = plan_of(site, study, overrides)
    was_offered = decline_plan(site, plan, Decision(by=decider(by), shown=the_study(plan), reason=reason))
    print(f"Declined {plan.study.name!r}.")
    if not was_offered:
        print("No run has offered it, so the coordinator is not told. Tell it yourself.")
    if any(approval.plan == plan for approval in Approvals(site).all()):
        print("An earlier approval of it stands until you run `fedsurv-site withdraw`.")


@app.command(rich_help_panel=PANEL)
def preview(
    home: HomeArgument,
    study: NamedStudyArgument,
    out: Annotated[
        Path, Option(metavar="FILE.csv", help="Or FILE.json, which for an upload has every byte.")
    ],
    table: Annotated[
        Path | None,
        Argument(metavar="[TABLE]", help="To see sums before approval. Default: the approved rows."),
    ] = None,
    matrix: MatrixOption = None,
    mapping: MappingOption = None,
    validate: ValidateOption = None,
    overrides: SetOption = None,
) -> None:
    """Write out the very upload that will be sent, or what this site's own sums would hold."""
    from fedsurv.tables.expression import Source
    from fedsurv_client.approving.naming import plan_of, with_model
    from fedsurv_client.approving.preview import write_preview
    from fedsurv_client.home.home import Home

    site = Home(home)
    plan, model = with_model(plan_of(site, study, overrides), validate)
    for note in write_preview(site, plan, model, Source(table, matrix, mapping) if table else None, out):
        print(note, file=sys.stderr)


@app.command(rich_help_panel=PANEL)
def export(
    home: HomeArgument,
    study: NamedStudyArgument,
    out: Annotated[Path, Option(metavar="FILE", help="A new file, to be handed to the coordinator.")],
    overrides: SetOption = None,
) -> None:
    """Write the approved upload as a signed file, for a site with no line out."""
    from fedsurv_client.answering.export import export_upload
    from fedsurv_client.approving.naming import plan_of
    from fedsurv_client.home.home import Home

    site = Home(home)
    export_upload(site, plan_of(site, study, overrides), out)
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
def withdraw(
    home: HomeArgument, study: NamedStudyArgument, by: ByOption = None, overrides: SetOption = None
) -> None:
    """Withdraw every approval under a study's name, at once. Nothing is refunded."""
    from fedsurv_client.approving.naming import name_of
    from fedsurv_client.home.approvals import Approvals
    from fedsurv_client.home.decisions import decider
    from fedsurv_client.home.home import Home
    from fedsurv_client.home.offers import Offers

    site = Home(home)
    name = name_of(study, overrides)
    with site.lock:
        if not (purposes := Approvals(site).withdraw(name, by=decider(by))):
            raise InputError(f"no study named {name!r} is approved")
        Offers(site).set_answer(name, "withdrawn")
    print(f"Withdrawn from {name!r}: {', '.join(purposes)}. Its frozen rows are deleted.")
