"""What a finished command prints."""

import sys
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from fedsurv.coordination.traffic import Cost
from fedsurv.report import REPORT_FILE
from fedsurv.results.labels import METRIC_LABELS
from fedsurv.results.results import Estimate, Results


def print_notices(results: Results) -> None:
    for notice in results.notices:
        print(f"Note: {notice}", file=sys.stderr)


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


def print_comparison(metrics: dict[str, dict[str, Estimate]], verdict: str, out: Path) -> None:
    shown = ("c_index", "brier")
    table = Table("Model", *(METRIC_LABELS[metric] for metric in shown), box=box.SIMPLE_HEAD)
    for model, estimates in metrics.items():
        table.add_row(model, *(str(estimates[metric]) for metric in shown))
    Console(markup=False, highlight=False).print(table)
    print(f"{verdict}\nReport: {out / REPORT_FILE}")


def print_results(results: Results | None, out: Path) -> None:
    """There are none if the run in ``out`` had finished before."""
    if not results:
        print(f"This run is finished. Report: {out / REPORT_FILE}")
        return
    print_notices(results)
    print_metrics(
        results.metrics, {"federated": results.cost}, "test" if results.rehearsal else results.scored_rows
    )
    print(f"Report: {out / REPORT_FILE}")
