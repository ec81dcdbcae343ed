"""SYNDSURV: one upload of synthetic patients per site, and a model fitted to them here."""

import numpy as np

from fedsurv.errors import FedsurvError
from fedsurv.models.central import fit_central
from fedsurv.progress import Progress
from fedsurv.study import Study
from fedsurv.synthesis.generator import draw_patients
from fedsurv.synthesis.upload import Upload
from fedsurv.tables.cohort import Cohort
from fedsurv_server.methods.base import Fitted, synthetic_rows
from fedsurv_server.sites import Sites

# Enough that the chance of drawing adds little to the privacy noise.
REDRAWN_ROWS = 30_000


def run_syndsurv(sites: Sites) -> Fitted:
    job, uploads = sites.job, {}
    job.progress("Uploads", 0, len(job.sites))
    for name, upload in sites.uploads():
        uploads[name] = upload
        job.progress("Uploads", len(uploads), len(job.sites))
    return fit_uploads(sites.study, uploads, job.seed, job.progress)


def fit_uploads(study: Study, uploads: dict[str, Upload], seed: int, progress: Progress) -> Fitted:
    progress("Fitting", 0, 1)
    uploads = dict(sorted(uploads.items()))
    redrawn = _redraw(study, uploads, seed)
    cohort = synthetic_rows(uploads, redrawn)
    if not cohort.event.any():
        raise FedsurvError("the synthetic patients have no events, so no model can be fitted")
    fit = fit_central(study, cohort, seed, clip=bool(redrawn))
    progress("Fitting", 1, 1)
    return Fitted(fit.model, fit.losses, tuned=fit.tuned, uploads=uploads, redrawn=redrawn)


def _redraw(study: Study, uploads: dict[str, Upload], seed: int) -> dict[str, Cohort]:
    """Each site shrank its own effects to suit its own noise, so a union of their rows is too flat.

    Pooling the statistics first averages the noise away, and the rows are then drawn again from them.
    """
    statistics = [upload.statistics for upload in uploads.values() if upload.statistics]
    if not statistics:
        return {}
    rows = max(REDRAWN_ROWS, sum(len(upload.time) for upload in uploads.values()))
    return dict(
        zip(uploads, draw_patients(study, statistics, rows, np.random.default_rng(seed)), strict=True)
    )
