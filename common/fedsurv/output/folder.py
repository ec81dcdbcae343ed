"""Writing a finished run's files."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from fedsurv.analyses.fitting import Synthetic
from fedsurv.coordination.totals import StoredTotals
from fedsurv.coordination.uploads import StoredUpload, store_upload
from fedsurv.csv_files import write_csv
from fedsurv.errors import InputError
from fedsurv.files import check_new_folder, write_atomically
from fedsurv.progress import Progress, silent
from fedsurv.report import REPORT_FILE
from fedsurv.report.calculator import CALCULATOR_FILE, render_calculator
from fedsurv.results.equation import is_written_out
from fedsurv.results.illustrations import illustrate
from fedsurv.results.results import Results
from fedsurv.results.summary import ANALYSES_FOLDER, RESULTS_FILE, summary
from fedsurv.results.tables import build_tables
from fedsurv.study import Study
from fedsurv.tables.cohort import Cohort

FIGURES_FOLDER = "figures"


def check_unused(out: Path) -> None:
    """Called before the work starts, so that neither old results nor new ones are lost."""
    check_new_folder(out)
    try:
        tempfile.TemporaryFile(dir=next(folder for folder in (out, *out.parents) if folder.exists())).close()
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}") from error


def write_output(out: Path, results: Results, progress: Progress = silent) -> None:
    """``results.json`` comes last: a folder that has it is complete."""
    write_tables(out, results, progress)(out)
    write_summary(out, results)


def write_summary(out: Path, results: Results) -> None:
    write_atomically(out / RESULTS_FILE, summary(results).to_json())


def write_tables(out: Path, results: Results, progress: Progress) -> Callable[[Path], None]:
    """With the models. Gives what writes the figures and the report, which take most of the time."""
    parts = {Path(ANALYSES_FOLDER, name): own for name, own in results.analyses.items()} | {Path(): results}
    tables = {}
    for folder, own in parts.items():
        tables[folder] = _write_part(out / folder, own, progress if own is results else silent)
        if own is not results:
            write_summary(out / folder, own)
    if synthetic := results.fit.synthetic:
        _write_synthetic(out, results.study, synthetic, results.finished.releases)

    def write_report(out: Path) -> None:
        from fedsurv.report.page import Part, render_report  # matplotlib is slow to load

        drawn: list[Part] = []
        for folder, own in parts.items():
            progress("Report", len(drawn), len(parts) + 1)
            drawn.append(Part.of(own, tables[folder], illustrate(own), tables[Path()].get("at-risk")))
            for name, picture in drawn[-1].figures.items():
                write_atomically(out / folder / FIGURES_FOLDER / f"{name}.svg", picture.svg)
                write_atomically(out / folder / FIGURES_FOLDER / f"{name}.pdf", picture.pdf)
        whole = drawn.pop()
        write_atomically(
            out / REPORT_FILE, render_report(whole, dict(zip(results.analyses, drawn, strict=True)))
        )
        progress("Report", len(parts) + 1, len(parts) + 1)

    return write_report


def _write_part(out: Path, results: Results, progress: Progress) -> dict[str, pd.DataFrame]:
    if not results.analyses:
        results.fit.model.save(out / "model")
        if is_written_out(results.fit.model) and not results.fit.model.study.of_propensity:
            write_atomically(out / CALCULATOR_FILE, render_calculator(results))
    tables = build_tables(results, progress)
    for name, table in tables.items():
        write_csv(out / f"{name}.csv", table)
    return tables


def _write_synthetic(out: Path, study: Study, synthetic: Synthetic, releases: dict[str, str]) -> None:
    if synthetic.totals:
        StoredTotals(format=1, study=study, releases=releases, statistics=synthetic.totals).save(out)
        write_csv(out / "synthetic.csv", synthetic.rows.to_frame(study))
        return
    for site, upload in synthetic.uploads.items():
        store_upload(
            out, StoredUpload(format=1, site=site, study=study, upload=upload, release=releases[site])
        )
    write_csv(out / "synthetic.csv", _by_site(study, synthetic.uploaded))
    if synthetic.drawn:
        by_site = dict(zip(synthetic.uploads, synthetic.drawn, strict=True))
        write_csv(out / "synthetic-pooled.csv", _by_site(study, by_site))


def _by_site(study: Study, cohorts: dict[str, Cohort]) -> pd.DataFrame:
    frame = Cohort.join(list(cohorts.values())).to_frame(study)
    label = "site"
    while label in frame:  # a tumour's site is a common covariate
        label = f"_{label}"
    frame.insert(0, label, [site for site, cohort in cohorts.items() for _ in range(len(cohort))])
    return frame
