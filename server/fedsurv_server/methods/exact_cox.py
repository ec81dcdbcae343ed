"""The exact Cox model, stratified by site: the same fit as on the pooled rows."""

import numpy as np

from fedsurv.arrays import Bools, Floats, Weights
from fedsurv.errors import InputError
from fedsurv.models.base import BASELINE
from fedsurv.models.model import Model
from fedsurv.protocol.requests import DiagnosticsRequest, NewtonRequest
from fedsurv.stats.cox_tests import infer
from fedsurv.stats.newton import maximise
from fedsurv.study import ExactCox
from fedsurv_server.methods.base import Fitted
from fedsurv_server.methods.census import Census, fit_baseline
from fedsurv_server.sites import Sites


def run_exact_cox(sites: Sites, census: Census) -> Fitted:
    study, method, encoder, grid = sites.study, sites.study.method, census.encoder, census.edges.tolist()
    assert isinstance(method, ExactCox)
    losses: list[float] = []

    def sums_at(coef: Floats) -> Weights:
        sums = sites.total(NewtonRequest(encoder=encoder, edges=grid), {"coef": coef})
        losses.append(-float(sums["log_likelihood"][0]) / census.patients)
        sites.job.progress("Newton steps", len(losses), len(losses) + 1)
        return sums

    def named(terms: Bools) -> str:
        return ", ".join(repr(encoder.terms[term].name(study.covariates)) for term in np.flatnonzero(terms))

    penalty = method.ridge * census.patients
    maximum = maximise(sums_at, len(encoder.terms), census.events, penalty)
    if not maximum.estimable.any():
        raise InputError(
            f"nothing can be estimated: {named(~maximum.estimable)} never varies within a risk set"
        )
    weights = {"coef": maximum.coef}
    final = sites.total(DiagnosticsRequest(encoder=encoder, edges=grid), weights)
    sites.job.progress("Newton steps", len(losses) + 1, len(losses) + 1)
    owner = np.array([term.covariate for term in encoder.terms])
    inference = infer(maximum, final, owner, penalty=penalty, robust=method.robust)
    edges, weights[BASELINE] = fit_baseline(sites, census, weights)

    notices = list(census.notices)
    if inference.aliased.any():
        notices.append(
            f"No estimate for {named(inference.aliased)}: collinear with earlier terms, sites or strata."
        )
    if inference.separated.any():
        notices.append(
            f"The estimate for {named(inference.separated)} may be infinite (separation). "
            "Merge levels, or set method.ridge."
        )
    if not maximum.converged:
        notices.append(
            f"Newton's method did not converge in {len(losses)} steps, so the estimates may be wrong."
        )
    if study.missing == "impute" and any(census.tally.missing):
        notices.append("Missing values were filled with the mean. The intervals do not allow for that.")
    return Fitted(Model(study, encoder, edges, weights), losses, notices, inference=inference)
