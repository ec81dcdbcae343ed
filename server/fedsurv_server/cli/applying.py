"""The commands that use a stored model."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from fedsurv.command import (
    MappingOption,
    MatrixOption,
    TableArgument,
    argument_text,
)
from fedsurv.errors import InputError
from fedsurv_server.cli.options import ModelArgument

app = Typer()
PANEL = "Use a model"


@app.command(rich_help_panel=PANEL)
def predict(
    model: ModelArgument,
    table: TableArgument,
    out: Annotated[
        Path,
        Option(
            metavar="FILE",
            help="A new file, with one row per row of the table. Its ending names the format, "
            "such as .csv, .xlsx, .parquet, .rds, .dta or .sav.",
        ),
    ],
    times: Annotated[
        list[str] | None, Option(metavar="T,T", help="When to give survival. Default: the horizon.")
    ] = None,
    given: Annotated[
        float | None, Option("--from", metavar="T", help="Give survival for those who are event-free at T.")
    ] = None,
    matrix: MatrixOption = None,
    mapping: MappingOption = None,
    what_if: Annotated[
        list[str] | None,
        Option(metavar="COL[=V,V]", help="Also predict with one covariate set to each level or value."),
    ] = None,
    id_column: Annotated[
        str | None, Option("--id", metavar="COL", help="A column of the table to copy, as the first.")
    ] = None,
    intervals: Annotated[bool, Option("--intervals", help="Add 95% intervals, for the cox method.")] = False,
) -> None:
    """Predict risk and survival for each row of a table."""
    from fedsurv.tables.expression import Source
    from fedsurv_server.predict import predict_file

    notes = predict_file(
        model,
        Source(table, matrix, mapping),
        ",".join(times) if times else None,
        [argument_text(each) for each in what_if or []],
        out,
        argument_text(id_column) if id_column else None,
        given,
        intervals,
    )
    for note in notes:
        print(f"Note: {note}", file=sys.stderr)


@app.command(rich_help_panel=PANEL)
def importance(
    model_folder: ModelArgument,
    table: TableArgument,
    out: Annotated[Path, Option(metavar="FILE.csv", help="A new file, with one row per covariate.")],
    mapping: MappingOption = None,
) -> None:
    """Measure how much a model relies on each covariate, on a table with outcomes."""
    from fedsurv import load_model
    from fedsurv.csv_files import write_csv
    from fedsurv.files import check_new_file
    from fedsurv.progress import progress_bars
    from fedsurv.results import tables
    from fedsurv.tables.expression import Source
    from fedsurv.tables.intake import read_cohort

    check_new_file(out)
    model = load_model(model_folder)
    if model.genes:
        raise InputError("for an expression study, genes.csv ranks the genes")
    cohort = read_cohort(model.study, Source(table, mapping=mapping), may_upload=False).cohort
    with progress_bars() as progress:
        falls = tables.importance(model, cohort, progress)
    if falls.empty:
        raise InputError(f"{table} has too few events for a C-index")
    write_csv(out, falls)


@app.command(rich_help_panel=PANEL)
def enrich(
    model_folder: ModelArgument,
    gene_sets: Annotated[Path, Argument(metavar="GMT", help="Gene sets, one to a line.")],
    out: Annotated[Path, Option(metavar="FILE.csv", help="A new file, with one row per gene set.")],
) -> None:
    """Test which gene sets are over-represented among a model's selected genes."""
    from fedsurv import load_model
    from fedsurv.csv_files import write_csv
    from fedsurv.files import check_new_file
    from fedsurv_server.enrich import enrichment

    check_new_file(out)
    write_csv(out, enrichment(load_model(model_folder), gene_sets))
