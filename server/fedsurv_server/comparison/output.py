"""A comparison's report and files."""

from pathlib import Path

from fedsurv.csv_files import write_csv
from fedsurv.files import write_atomically
from fedsurv.privacy.small_numbers import Limits, Shown
from fedsurv.report import REPORT_FILE
from fedsurv.report.page import render
from fedsurv.results.labels import SURVIVAL_LABELS
from fedsurv.results.results import Estimate, Privacy
from fedsurv.results.summary import RESULTS_FILE, Summary
from fedsurv_server.comparison import plots
from fedsurv_server.comparison.trials import BETTER, Comparison


class ComparisonSummary(Summary):
    fit_seconds: dict[str, float]
    verdict: str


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
    cohort = comparison.intake.cohort
    floor = Limits().min_total
    page = render(
        "comparison.html",
        study=study,
        comparison=comparison,
        patients=Shown.of(len(cohort), floor),
        events=Shown.of(int(cohort.event.sum()), floor),
        metrics=metrics,
        seconds=seconds,
        labels=SURVIVAL_LABELS,
        figures=figures,
        differences=differences.to_dict("records"),
    )
    write_atomically(out / REPORT_FILE, page)
    summary = ComparisonSummary(
        study_hash=study.hash,
        study=study,
        simulation=comparison.options,
        sites=[],
        privacy=Privacy(differentially_private=False, masked=False),
        metrics=metrics,
        fit_seconds={str(model): median for model, median in seconds.items()},
        verdict=comparison.verdict,
    )
    write_atomically(out / RESULTS_FILE, summary.to_json())
