"""SYNDSURV (Rollo et al. 2024): one upload of synthetic patients per site, and a model fitted to them."""

import numpy as np

from fedsurv.analyses.fitting import Findings, Fit, Synthetic
from fedsurv.design.terms import all_terms
from fedsurv.errors import FedsurvError, some_of
from fedsurv.models.central import fit_central
from fedsurv.progress import Progress
from fedsurv.protocol.analysis import Analysis, Procedure, Quotas, Run
from fedsurv.protocol.query import Disclosure
from fedsurv.study import Study
from fedsurv.synthesis.effects import Estimates
from fedsurv.synthesis.generator import Generator
from fedsurv.synthesis.statistics import Released
from fedsurv.synthesis.upload import Upload

# Enough that the chance of drawing adds little to the privacy noise.
DRAWN_ROWS = 30_000
DRAWN_CELLS = 3_000_000
MOST_NAMED = 8


class UploadDisclosure(Disclosure):
    """An upload is made at approval and leaves with the handshake, so nothing is computed in a run."""

    kind = "query.upload"
    sentence = (
        "synthetic patients, with any noisy statistics that they were drawn from, "
        "and the site's version of fedsurv"
    )


class SyndsurvAnalysis(Analysis[Findings]):
    paragraph = "syndsurv"

    def quotas(self) -> Quotas:
        return {UploadDisclosure: 1}

    def procedure(self, run: Run) -> Procedure[Findings]:
        yield from ()
        return Findings(fit_synthetic(self.study, run.uploads, None, run.seed, run.progress), None)


def fit_synthetic(
    study: Study, uploads: dict[str, Upload], totals: Released | None, seed: int, progress: Progress
) -> Fit:
    """Each site shrank its own effects to suit its own noise, so a union of the uploaded rows is too flat.

    Pooling the statistics first averages the noise away, and the rows are then drawn again from them.
    """
    method = study.method.synthesis
    assert method
    progress("Fitting", 0, 1)
    uploads = dict(sorted(uploads.items()))
    statistics = [totals] if totals else [each.statistics for each in uploads.values() if each.statistics]
    generator = Generator(study, statistics, np.random.default_rng(seed)) if statistics else None
    rows = max(min(DRAWN_ROWS, DRAWN_CELLS // len(study.covariates)), method.rows * len(statistics))
    drawn = generator.draw(rows) if generator else []
    synthetic = Synthetic(uploads, totals, drawn)
    cohort = synthetic.rows
    if not cohort.event.any():
        raise FedsurvError("the synthetic patients have no events, so no model can be fitted")
    central = fit_central(study, cohort, seed, clip=bool(drawn))
    # Where a lasso selects terms, it is the model's own coefficients that are wanted.
    is_plain = method.model == "cox" and not (method.lasso or method.formula)
    unshrunk = generator.hazard_ratios() if generator and is_plain else None
    progress("Fitting", 1, 1)
    notices = _drowned_terms(study, unshrunk) if unshrunk else []
    if generator and method.formula:
        notices.append(
            "The synthetic patients were drawn with one linear effect for each covariate, so a formula "
            "cannot show an interaction or a curve that the real ones have. The cox method can."
        )
    return Fit(central.model, central.losses, notices, central.tuned, synthetic=synthetic, unshrunk=unshrunk)


def _drowned_terms(study: Study, estimates: Estimates) -> list[str]:
    terms = all_terms(study.covariates)
    names = [term.name(study.covariates) for term, lost in zip(terms, estimates.drowned, strict=True) if lost]
    if not names:
        return []
    which = "any term" if len(names) == len(terms) else some_of(names, MOST_NAMED)
    return [
        f"The privacy noise leaves nothing to say about the effect of {which}. More patients or a larger "
        "epsilon would help, and so would typical bounds and a max_time that fit the patients more closely."
    ]
