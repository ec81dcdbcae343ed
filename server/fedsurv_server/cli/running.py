"""The commands that work with real sites, or with what they uploaded."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from fedsurv.command import (
    SetOption,
    StudyArgument,
)
from fedsurv_server import api
from fedsurv_server.api import DAY
from fedsurv_server.cli.options import FederationArgument, ListenOption, ModelArgument, OutOption, SeedOption

app = Typer()
PANEL = "Run with real sites"
ResumeOption = Annotated[
    bool, Option("--resume", help="Go on with the run in the output folder, if there is one.")
]
DeadlineOption = Annotated[
    float, Option(metavar="SECONDS", help="How long to wait for approval, and for each reply.")
]


@app.command(rich_help_panel=PANEL)
def run(
    folder: FederationArgument,
    study_file: StudyArgument,
    out: OutOption,
    resume: ResumeOption = False,
    deadline: DeadlineOption = DAY,
    listen: ListenOption = None,
    overrides: SetOption = None,
    seed: SeedOption = 0,
) -> None:
    """Run a study with the enrolled sites."""
    from fedsurv.output.terminal import printing

    with printing(out) as progress:
        api.run(
            folder,
            study_file,
            out,
            resume=resume,
            deadline=deadline,
            listen=listen,
            overrides=overrides,
            seed=seed,
            progress=progress,
        )


@app.command(rich_help_panel=PANEL)
def validate(
    folder: FederationArgument,
    study_file: StudyArgument,
    model_folder: ModelArgument,
    out: OutOption,
    resume: ResumeOption = False,
    deadline: DeadlineOption = DAY,
    listen: ListenOption = None,
    overrides: SetOption = None,
) -> None:
    """Score a model on the sites' real patients. Each site approves that very model first."""
    from fedsurv import load_model
    from fedsurv.coordination.job import Job
    from fedsurv.output.terminal import printing
    from fedsurv.protocol.plan import Plan
    from fedsurv.study import load_study
    from fedsurv_server.deployment import deploy
    from fedsurv_server.federation.registry import Federation

    federation, model = Federation(folder), load_model(model_folder)
    plan = Plan.validating(load_study(study_file, overrides), model)
    with printing(out) as progress:
        job = Job(plan, federation.roster.names, progress=progress, deadline=deadline, model=model)
        deploy(federation, job, out, listen, resume=resume)


@app.command(rich_help_panel=PANEL)
def receive(
    folder: FederationArgument,
    study_file: StudyArgument,
    files: Annotated[list[Path], Argument(metavar="FILE...", help="From `fedsurv-site export`.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder, or one whose run lacks these uploads.")],
    overrides: SetOption = None,
    seed: SeedOption = 0,
) -> None:
    """Run syndsurv from uploads that came as files."""
    from fedsurv.coordination.job import Job
    from fedsurv.output.terminal import printing
    from fedsurv.protocol.plan import Plan
    from fedsurv.study import load_study
    from fedsurv_server import offline
    from fedsurv_server.federation.registry import Federation

    roster = Federation(folder).roster
    plan = Plan(study=load_study(study_file, overrides))
    with printing(out) as progress:
        offline.receive(roster, Job(plan, roster.names, seed, progress), files, out)


@app.command(rich_help_panel=PANEL)
def fit(
    study_file: StudyArgument,
    earlier: Annotated[Path, Argument(metavar="DIR", help="The output of syndsurv or syndsurv-joint.")],
    out: OutOption,
    overrides: SetOption = None,
    seed: SeedOption = 0,
) -> None:
    """Fit another model to stored uploads or noisy totals. No site is asked, and no privacy is spent."""
    from fedsurv.coordination.job import Job
    from fedsurv.output.terminal import printing
    from fedsurv.protocol.plan import Plan
    from fedsurv.study import load_study
    from fedsurv_server.offline import fit_again

    plan = Plan(study=load_study(study_file, overrides))
    with printing(out) as progress:
        fit_again(Job(plan, [], seed, progress), earlier, out)
