"""The output folder."""

import json
import tempfile
from pathlib import Path

import pandas as pd

from fedsurv.cohort import Cohort
from fedsurv.errors import InputError
from fedsurv.files import write_atomically, write_csv
from fedsurv.study import Study
from fedsurv_server.report.page import render_report
from fedsurv_server.results import Results
from fedsurv_server.stored_uploads import store_upload

RESULTS_FILE, REPORT_FILE = "results.json", "report.html"


def check_unused(out: Path) -> None:
    """Called before the work starts, so that neither old results nor new ones are lost."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is already in use; give a new or empty folder")
    try:
        tempfile.TemporaryFile(dir=next(folder for folder in (out, *out.parents) if folder.exists())).close()
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}") from error


def write_output(out: Path, results: Results) -> None:
    """``results.json`` comes last: a folder that has it is complete."""
    fitted, study = results.fitted, results.study
    for site, upload in fitted.uploads.items():
        store_upload(out, study, site, upload)
    fitted.model.save(out / "model")
    if (coefficients := fitted.model.coefficients()) is not None:
        write_csv(out / "coefficients.csv", coefficients)
    if fitted.uploads:
        write_csv(
            out / "synthetic.csv", _by_site(study, {s: upload.cohort for s, upload in fitted.uploads.items()})
        )
    if fitted.redrawn:
        write_csv(out / "synthetic-pooled.csv", _by_site(study, fitted.redrawn))
    write_atomically(out / REPORT_FILE, render_report(results))
    write_atomically(out / RESULTS_FILE, json.dumps(results.summary(), indent=2, allow_nan=False) + "\n")


def _by_site(study: Study, cohorts: dict[str, Cohort]) -> pd.DataFrame:
    frame = Cohort.join(list(cohorts.values())).to_frame(study)
    label = "site"
    while label in frame:  # a tumour's site is a common covariate
        label = f"_{label}"
    frame.insert(0, label, [site for site, cohort in cohorts.items() for _ in range(len(cohort))])
    return frame
