"""The ``fedsurv-site`` command. Each subcommand imports what it needs, so that ``--help`` is quick."""

from fedsurv.command import StudyArgument, TableArgument, new_command, run_command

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


def main() -> None:
    run_command(app)
