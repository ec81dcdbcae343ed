"""SYNDSURV (Rollo et al. 2024): one upload of synthetic patients per site, and a model fitted to them."""

import numpy as np

from fedsurv.analyses.fitting import Findings, Fit, Synthetic
from fedsurv.errors import FedsurvError
from fedsurv.models.central import fit_central
from fedsurv.progress import Progress
from fedsurv.protocol.analysis import Analysis, Procedure, Quotas, Run
from fedsurv.protocol.query import Disclosure
from fedsurv.study import Study
from fedsurv.synthesis.generator import draw_patients
from fedsurv.synthesis.upload import Upload
from fedsurv.tables.cohort import Cohort

# Enough that the chance of drawing adds little to the privacy noise.
REDRAWN_ROWS = 30_000


class UploadDisclosure(Disclosure):
    """An upload is made at approval and leaves with the handshake, so nothing is computed in a run."""

    kind = "query.upload"
    sentence = (
        "synthetic patients, with any noisy statistics that they were drawn from, and the site's release"
    )


class SyndsurvAnalysis(Analysis[Findings]):
    paragraph = "syndsurv"

    def quotas(self) -> Quotas:
        return {UploadDisclosure: 1}

    def procedure(self, run: Run) -> Procedure[Findings]:
        yield from ()
        return Findings(fit_uploads(self.study, run.uploads, run.seed, run.progress), None)


def fit_uploads(study: Study, uploads: dict[str, Upload], seed: int, progress: Progress) -> Fit:
    progress("Fitting", 0, 1)
    uploads = dict(sorted(uploads.items()))
    synthetic = Synthetic(uploads, _redraw(study, uploads, seed))
    cohort = synthetic.rows
    if not cohort.event.any():
        raise FedsurvError("the synthetic patients have no events, so no model can be fitted")
    central = fit_central(study, cohort, seed, clip=bool(synthetic.redrawn))
    progress("Fitting", 1, 1)
    return Fit(central.model, central.losses, tuned=central.tuned, synthetic=synthetic)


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
