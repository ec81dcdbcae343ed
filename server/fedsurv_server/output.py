"""The output folder."""

import tempfile
from pathlib import Path

import pandas as pd

from fedsurv.csv_files import write_csv
from fedsurv.errors import InputError
from fedsurv.files import check_new_folder, write_atomically
from fedsurv.study import Study
from fedsurv.tables.cohort import Cohort
from fedsurv_server.report.page import render_report
from fedsurv_server.report.tables import build_tables
from fedsurv_server.results import Results
from fedsurv_server.results_file import summary, write_results
from fedsurv_server.stored_uploads import store_upload

REPORT_FILE = "report.html"


def check_unused(out: Path) -> None:
    """Called before the work starts, so that neither old results nor new ones are lost."""
    check_new_folder(out)
    try:
        tempfile.TemporaryFile(dir=next(folder for folder in (out, *out.parents) if folder.exists())).close()
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}") from error


def write_output(out: Path, results: Results) -> None:
    """``results.json`` comes last: a folder that has it is complete."""
    fitted, study = results.finished.fitted, results.study
    for site, upload in fitted.uploads.items():
        store_upload(out, study, site, upload)
    fitted.model.save(out / "model")
    tables = build_tables(results)
    for name, table in tables.items():
        write_csv(out / f"{name}.csv", table)
    if fitted.uploads:
        write_csv(
            out / "synthetic.csv", _by_site(study, {s: upload.cohort for s, upload in fitted.uploads.items()})
        )
    if fitted.redrawn:
        write_csv(out / "synthetic-pooled.csv", _by_site(study, fitted.redrawn))
    write_atomically(out / REPORT_FILE, render_report(results, tables))
    write_results(out, study, summary(results))


def _by_site(study: Study, cohorts: dict[str, Cohort]) -> pd.DataFrame:
    frame = Cohort.join(list(cohorts.values())).to_frame(study)
    label = "site"
    while label in frame:  # a tumour's site is a common covariate
        label = f"_{label}"
    frame.insert(0, label, [site for site, cohort in cohorts.items() for _ in range(len(cohort))])
    return frame
