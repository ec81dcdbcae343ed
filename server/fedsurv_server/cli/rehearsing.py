"""The commands that need only one table, and no site."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from fedsurv.command import (
    MappingOption,
    MatrixOption,
    SetOption,
    StudyArgument,
    TableArgument,
    argument_text,
)
from fedsurv_server import api
from fedsurv_server.cli.options import OutOption, SeedOption

app = Typer()
PANEL = "Rehearse on one table"


@app.command(rich_help_panel=PANEL)
def demo(out: Annotated[Path | None, Option(metavar="DIR", help="Default: fedsurv-demo.")] = None) -> None:
    """Run syndsurv and fedavg on a public cohort, with three sites over TLS."""
    from fedsurv_server.simulation.demo import run_demo

    run_demo(out)


@app.command(rich_help_panel=PANEL)
def demo_data(out: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Write the demo's study and patients to files, whole and for each of three sites."""
    from fedsurv_server.simulation.demo import write_demo_data

    write_demo_data(out)


@app.command(rich_help_panel=PANEL)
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
    draft = draft_study(table, argument_text(time), argument_text(event), unit)
    if out:
        write_atomically(out, draft)
    else:
        print(draft, end="")


@app.command(rich_help_panel=PANEL)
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
    policy: Annotated[
        Path | None, Option(metavar="FILE", help="A policy.toml for every site. Default: a new site's.")
    ] = None,
) -> None:
    """Rehearse a study on one table, beside pooled and isolated training."""
    from fedsurv.output.terminal import printing

    with printing(out) as progress:
        api.simulate(
            study_file,
            table,
            out,
            sites=sites,
            site_column=site_column,
            overrides=overrides,
            test_fraction=test_fraction,
            split_column=split_column,
            matrix=matrix,
            mapping=mapping,
            leave_site_out=leave_site_out,
            repeats=repeats,
            seed=seed,
            network=network,
            policy=policy,
            progress=progress,
        )


@app.command(rich_help_panel=PANEL)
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
    from fedsurv.output.terminal import print_comparison
    from fedsurv.progress import progress_bars

    with progress_bars() as progress:
        api.compare(
            study_file,
            table,
            out,
            models=models,
            repeats=repeats,
            test_fraction=test_fraction,
            overrides=overrides,
            seed=seed,
            mapping=mapping,
            jobs=jobs,
            progress=progress,
        )
    print_comparison(out)
