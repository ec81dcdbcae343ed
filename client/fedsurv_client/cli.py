"""The ``fedsurv-site`` command. Each subcommand imports what it needs, so that ``--help`` is quick."""

from typing import Annotated

from typer import Option

from fedsurv.command import StudyArgument, TableArgument, new_command, run_command
from fedsurv.errors import FedsurvError

app = new_command("Take part in a federated survival study. Patient rows stay on this machine.")


@app.command()
def check(study_file: StudyArgument, table: TableArgument) -> None:
    """Check a table against a study. Nothing is sent."""
    from fedsurv.cohort import read_cohort
    from fedsurv.study import load_study

    study = load_study(study_file)
    intake = read_cohort(study, table)
    counts = intake.counts()
    counts |= {f"Missing in {column!r}": count for column, count in intake.missing_by_column.items() if count}
    print(f"{table} fits the study {study.name!r} ({study.hash[:12]}).")
    for label, count in counts.items():
        print(f"{count:>10,}  {label}")


@app.command()
def audit(
    study_file: StudyArgument,
    table: TableArgument,
    trials: Annotated[
        int | None, Option(min=10, metavar="N", help="Uploads per table. Default: enough to expose a leak.")
    ] = None,
) -> None:
    """Attack this site's own uploads, to test the study's epsilon. Nothing is sent or charged."""
    from fedsurv.cohort import read_cohort
    from fedsurv.progress import progress_bars
    from fedsurv.study import load_study
    from fedsurv_client.membership import audit_uploads

    study = load_study(study_file)
    cohort = read_cohort(study, table).cohort
    with progress_bars() as progress:
        finding = audit_uploads(study, cohort, trials, progress)
    print(finding)
    if finding.epsilon > finding.stated:
        raise FedsurvError("the uploads tell more about a patient than the study's epsilon allows")


def main() -> None:
    run_command(app)
