"""The ``fedsurv`` command. Each subcommand imports what it needs, so that ``--help`` is quick."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedsurv.command import (
    MappingOption,
    MatrixOption,
    SetOption,
    StudyArgument,
    TableArgument,
    new_command,
    run_command,
)
from fedsurv.errors import InputError
from fedsurv_server.federation import cli as federation_cli
from fedsurv_server.federation.cli import FederationArgument

app = new_command("Train one survival model across hospitals while every patient row stays at home.")
app.add_typer(federation_cli.app, name="federation")

DAY = 24 * 3600
ModelArgument = Annotated[Path, Argument(metavar="DIR/model", help="The model folder of a finished run.")]
ResumeOption = Annotated[
    bool, Option("--resume", help="Go on with the run in the output folder, if there is one.")
]
DeadlineOption = Annotated[
    float, Option(min=1, max=365 * DAY, metavar="SECONDS", help="How long to wait for each reply.")
]
ListenOption = Annotated[
    str | None, Option(metavar="HOST:PORT", help="Where to listen, if not on the federation's own port.")
]
OutOption = Annotated[Path, Option(metavar="DIR", help="A new or empty folder for the results.")]
SeedOption = Annotated[
    int, Option(min=0, max=2**32, metavar="S", help="Fixes splits and training, but never the privacy noise.")
]


@app.command()
def demo(out: Annotated[Path | None, Option(metavar="DIR", help="Default: fedsurv-demo.")] = None) -> None:
    """Run syndsurv and fedavg on a public cohort, with three sites over TLS."""
    from fedsurv_server.simulation.demo import run_demo

    run_demo(out)


@app.command()
def demo_data(out: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Write the demo's study and patients to files, whole and for each of three sites."""
    from fedsurv_server.simulation.demo import write_demo_data

    write_demo_data(out)


@app.command()
def init(
    table: TableArgument,
    time: Annotated[str, Option(metavar="COL", help="The column with the follow-up time.")],
    event: Annotated[str, Option(metavar="COL", help="The column with the status.")],
    unit: Annotated[str, Option(help="The time's unit, such as days.")] = "",
    out: Annotated[Path | None, Option(metavar="STUDY", help="A new file. Default: print the draft.")] = None,
) -> None:
    """Draft a study from pilot or public data."""
    from fedsurv.files import check_new_file, write_atomically
    from fedsurv_server.draft import draft_study

    if out:
        check_new_file(out)
        write_atomically(out, draft_study(table, time, event, unit))
    else:
        print(draft_study(table, time, event, unit), end="")


@app.command()
def simulate(
    study_file: StudyArgument,
    table: TableArgument,
    out: OutOption,
    sites: Annotated[
        int | None, Option(min=1, max=1000, metavar="N", help="Deal the rows to N sites.")
    ] = None,
    site_column: Annotated[
        str | None, Option(metavar="COL", help="The column that names each row's site.")
    ] = None,
    overrides: SetOption = None,
    test_fraction: Annotated[
        float | None,
        Option(metavar="F", help="The share of rows to test on. Default: 0.25. With 0, no metrics."),
    ] = None,
    split_column: Annotated[str | None, Option(metavar="COL", help="A column of 'train' and 'test'.")] = None,
    matrix: MatrixOption = None,
    mapping: MappingOption = None,
    leave_site_out: Annotated[bool, Option("--leave-site-out", help="Test on each site in turn.")] = False,
    repeats: Annotated[int, Option(min=1, metavar="R", help="How many splits to average over.")] = 1,
    seed: SeedOption = 0,
    network: Annotated[
        bool, Option("--network", help="Run each site as a process, over mutual TLS.")
    ] = False,
) -> None:
    """Rehearse a study on one table, beside pooled and isolated training."""
    from fedsurv.progress import progress_bars
    from fedsurv.reading.expression import Source
    from fedsurv.study import load_study
    from fedsurv_server.output import check_unused, write_output
    from fedsurv_server.simulation.simulate import simulate as rehearse
    from fedsurv_server.simulation.splits import Design
    from fedsurv_server.terminal import print_results

    design = Design(sites, site_column, test_fraction, split_column, repeats, seed, network, leave_site_out)
    study = load_study(study_file, overrides)
    check_unused(out)
    rows = Source(table, matrix, mapping).read(study, [*study.columns, *design.columns])
    with progress_bars() as progress:
        results = rehearse(study, rows, design, progress)
    write_output(out, results)
    print_results(results, out)


@app.command()
def compare(
    study_file: StudyArgument,
    table: TableArgument,
    out: OutOption,
    models: Annotated[str, Option(metavar="all|NAME,NAME", help="Cox is always among them.")] = "all",
    repeats: Annotated[int, Option(min=2, metavar="R", help="How many splits.")] = 20,
    test_fraction: Annotated[
        float, Option(min=0.01, max=0.9, metavar="F", help="The share to test on.")
    ] = 0.25,
    overrides: SetOption = None,
    seed: SeedOption = 0,
    mapping: MappingOption = None,
    jobs: Annotated[
        int | None, Option(min=1, metavar="N", help="How many processes. Default: one per core.")
    ] = None,
) -> None:
    """Compare models on one table, and say whether any beats Cox."""
    from fedsurv.progress import progress_bars
    from fedsurv.reading.expression import Source
    from fedsurv_server.comparison import output, trials
    from fedsurv_server.output import check_unused
    from fedsurv_server.simulation.splits import Design
    from fedsurv_server.terminal import print_comparison

    study = trials.load_for_comparison(study_file, overrides or [])
    chosen, design = (
        trials.choose_models(models),
        Design(sites=1, test_fraction=test_fraction, repeats=repeats, seed=seed),
    )
    check_unused(out)
    with progress_bars() as progress:
        comparison = trials.compare(
            study, Source(table, mapping=mapping), chosen, design, jobs or -1, progress
        )
    output.write_comparison(out, comparison)
    print_comparison(output.estimates(comparison), comparison.verdict, out)


@app.command()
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
    from fedsurv.protocol.task import Task
    from fedsurv.study import load_study
    from fedsurv_server.deployment import deploy
    from fedsurv_server.federation.registry import Federation
    from fedsurv_server.job import Job

    federation, task = Federation(folder), Task(study=load_study(study_file, overrides))
    deploy(
        federation, Job(task, federation.roster.names, seed, deadline=deadline), out, listen, resume=resume
    )


@app.command()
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
    from fedsurv.protocol.task import Task
    from fedsurv.study import load_study
    from fedsurv_server.deployment import deploy
    from fedsurv_server.federation.registry import Federation
    from fedsurv_server.job import Job

    federation, model = Federation(folder), load_model(model_folder)
    task = Task.validating(load_study(study_file, overrides), model)
    deploy(
        federation,
        Job(task, federation.roster.names, deadline=deadline, model=model),
        out,
        listen,
        resume=resume,
    )


@app.command()
def fit(
    study_file: StudyArgument,
    earlier: Annotated[Path, Argument(metavar="DIR", help="The output folder of a syndsurv run.")],
    out: OutOption,
    overrides: SetOption = None,
    seed: SeedOption = 0,
) -> None:
    """Fit another model to stored uploads. No site is asked, and no privacy is spent."""
    from fedsurv.progress import progress_bars
    from fedsurv.protocol.task import Task
    from fedsurv.study import load_study
    from fedsurv_server.app import Finished
    from fedsurv_server.methods.syndsurv import fit_uploads
    from fedsurv_server.output import check_unused, write_output
    from fedsurv_server.results import Results
    from fedsurv_server.stored_uploads import load_uploads
    from fedsurv_server.terminal import print_results

    study = load_study(study_file, overrides)
    check_unused(out)
    uploads = load_uploads(earlier, study)
    if not uploads:
        raise InputError(f"{earlier} has no uploads; give the output folder of a syndsurv run")
    with progress_bars() as progress:
        fitted = fit_uploads(study, uploads, seed, progress)
    finished = Finished(Task(study=study), fitted, None, {site: {} for site in fitted.uploads}, {})
    results = Results(finished, "stored uploads")
    write_output(out, results)
    print_results(results, out)


@app.command()
def predict(
    model: ModelArgument,
    table: TableArgument,
    out: Annotated[Path, Option(metavar="FILE.csv", help="A new file, with one row per row of the table.")],
    times: Annotated[
        str | None, Option(metavar="T,T", help="When to give survival. Default: the horizon.")
    ] = None,
    matrix: MatrixOption = None,
    mapping: MappingOption = None,
    what_if: Annotated[
        str | None,
        Option(metavar="COL[=V,V]", help="Also predict with one covariate set to each level or value."),
    ] = None,
) -> None:
    """Predict risk and survival for each row of a table."""
    from fedsurv.reading.expression import Source
    from fedsurv_server.predict import predict_file

    for note in predict_file(model, Source(table, matrix, mapping), times, what_if, out):
        print(f"Note: {note}", file=sys.stderr)


@app.command()
def importance(
    model_folder: ModelArgument,
    table: TableArgument,
    out: Annotated[Path, Option(metavar="FILE.csv", help="A new file, with one row per covariate.")],
    mapping: MappingOption = None,
) -> None:
    """Measure how much a model relies on each covariate, on a table with outcomes."""
    from fedsurv import load_model
    from fedsurv.files import check_new_file, write_csv
    from fedsurv.intake import read_cohort
    from fedsurv.reading.expression import Source
    from fedsurv_server.report import tables

    check_new_file(out)
    model = load_model(model_folder)
    if model.genes:
        raise InputError("for an expression study, genes.csv ranks the genes")
    falls = tables.importance(model, read_cohort(model.study, Source(table, mapping=mapping)).cohort)
    if falls.empty:
        raise InputError(f"{table} has too few events for a C-index")
    write_csv(out, falls)


@app.command()
def enrich(
    model_folder: ModelArgument,
    gene_sets: Annotated[Path, Argument(metavar="GMT", help="Gene sets, one to a line.")],
    out: Annotated[Path, Option(metavar="FILE.csv", help="A new file, with one row per gene set.")],
) -> None:
    """Test which gene sets are over-represented among a model's selected genes."""
    from fedsurv import load_model
    from fedsurv.files import check_new_file, write_csv
    from fedsurv_server.report.genes import enrichment

    check_new_file(out)
    write_csv(out, enrichment(load_model(model_folder), gene_sets))


def main() -> None:
    run_command(app)
