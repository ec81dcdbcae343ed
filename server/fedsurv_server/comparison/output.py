"""A comparison's report and files."""

from dataclasses import asdict
from pathlib import Path

from fedsurv.csv_files import write_csv
from fedsurv.files import write_atomically
from fedsurv.stats.metrics import SURVIVAL_LABELS
from fedsurv_server.comparison import plots
from fedsurv_server.comparison.trials import BETTER, Comparison
from fedsurv_server.output import REPORT_FILE
from fedsurv_server.report.page import render
from fedsurv_server.results import Estimate
from fedsurv_server.results_file import plain_metrics, write_results


def estimates(comparison: Comparison) -> dict[str, dict[str, Estimate]]:
    return {
        str(model): {metric: Estimate.of(rows[metric].tolist()) for metric in SURVIVAL_LABELS}
        for model, rows in comparison.splits.groupby("model", sort=False)
    }


def write_comparison(out: Path, comparison: Comparison) -> None:
    study, splits, differences = comparison.study, comparison.splits, comparison.differences
    for name, table in {
        "splits": splits,
        "differences": differences,
        "importance": comparison.importance,
    }.items():
        write_csv(out / f"{name}.csv", table)
    # The median, because each process's first fit also loads its libraries.
    seconds = splits.groupby("model", sort=False).fit_seconds.median().to_dict()
    metrics, figures = estimates(comparison), {metric: plots.sina(splits, metric) for metric in BETTER}
    figures["importance"] = plots.importance_map(comparison.importance)
    if not differences.empty:
        figures["differences"] = plots.against_cox(differences)
    page = render(
        "comparison.html",
        study=study,
        comparison=comparison,
        metrics=metrics,
        seconds=seconds,
        labels=SURVIVAL_LABELS,
        figures=figures,
        differences=differences.to_dict("records"),
    )
    write_atomically(out / REPORT_FILE, page)
    summary = {
        "simulation": asdict(comparison.design),
        "sites": [],
        "privacy": {"differentially_private": False, "masked": False},
        "metrics": plain_metrics(metrics),
        "fit_seconds": seconds,
        "verdict": comparison.verdict,
    }
    write_results(out, study, summary)
