"""What a finished command prints."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from fedsurv.coordination.traffic import Cost
from fedsurv.output.stored import StudyResults
from fedsurv.progress import Progress, progress_bars
from fedsurv.report import REPORT_FILE
from fedsurv.results.labels import METRIC_LABELS
from fedsurv.results.results import Estimate
from fedsurv.results.summary import RESULTS_FILE


def print_notices(results: StudyResults) -> None:
    for notice in results.notices:
        print(f"Note: {notice}", file=sys.stderr)


def estimates_of(results: StudyResults) -> dict[str, dict[str, Estimate]]:
    metrics = results.metrics
    return {
        arm: {metric: Estimate(*metrics.loc[arm, metric]) for metric in own}
        for arm, own in results.summary["metrics"].items()
    }


def cost_of(results: StudyResults) -> Cost | None:
    traffic = results.summary["traffic"]
    return Cost(**traffic) if traffic else None


def print_metrics(
    columns: dict[str, dict[str, Estimate]], costs: dict[str, Cost | None], rows: str = "test"
) -> None:
    """``costs`` are by column."""
    if not columns:
        return
    table = Table(f"On {rows} rows", box=box.SIMPLE_HEAD)
    for heading in columns:
        table.add_column(heading, justify="right")
    for metric in next(iter(columns.values())):
        table.add_row(METRIC_LABELS[metric], *(str(estimates[metric]) for estimates in columns.values()))
    labelled = {heading: cost.labelled() for heading, cost in costs.items() if cost}
    for label in next(iter(labelled.values()), ()):
        table.add_row(label, *(labelled.get(heading, {}).get(label) for heading in columns))
    Console(markup=False, highlight=False).print(table)


def print_comparison(out: Path) -> None:
    results = StudyResults.load(out, RESULTS_FILE)
    shown = ("c_index", "brier")
    table = Table("Model", *(METRIC_LABELS[metric] for metric in shown), box=box.SIMPLE_HEAD)
    for model, estimates in estimates_of(results).items():
        table.add_row(model, *(str(estimates[metric]) for metric in shown))
    Console(markup=False, highlight=False).print(table)
    print(f"{results.summary['verdict']}\nReport: {out / REPORT_FILE}")


@contextmanager
def printing(out: Path) -> Iterator[Progress]:
    """The progress of work that writes to ``out``, and then its results."""
    had_finished = (out / RESULTS_FILE).is_file()
    with progress_bars() as progress:
        yield progress
    if had_finished:
        print(f"This run is finished. Report: {out / REPORT_FILE}")
    else:
        print_results(out)


def print_results(out: Path) -> None:
    results = StudyResults.load(out, RESULTS_FILE)
    print_notices(results)
    validation = results.summary["validation"]
    rows = validation["rows"] if validation and not results.summary["simulation"] else "test"
    print_metrics(estimates_of(results), {"federated": cost_of(results)}, rows)
    print(f"Report: {out / REPORT_FILE}")
