"""The exact Cox model, stratified by site: the same fit as on the pooled rows."""

from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.baseline import BaselineQuery, finish_model
from fedsurv.analyses.census import Census
from fedsurv.analyses.fitting import Fit, FromSums
from fedsurv.arrays import Bools, Floats
from fedsurv.design.terms import stratum_of
from fedsurv.errors import InputError
from fedsurv.protocol.analysis import Procedure, Quotas, Run, together, total_of
from fedsurv.protocol.query import Sum, require, require_positive_semidefinite
from fedsurv.protocol.site import Site
from fedsurv.stats.cox import CoxData, CoxDiagnostics, CoxSums
from fedsurv.stats.cox_tests import CoxInference, infer
from fedsurv.stats.newton import MAX_EVALUATIONS, Newton
from fedsurv.study import ExactCox


@dataclass(frozen=True)
class NewtonQuery(Sum[CoxSums]):
    kind = "query.newton"
    sentence = "the Cox log-likelihood, score and information"

    census: Census
    coef: Floats

    def blank(self) -> CoxSums:
        return CoxSums.zeros(len(self.coef))

    def compute(self, site: Site) -> CoxSums:
        return _cox_data(site, self.census).sums(self.coef)

    def check(self, total: CoxSums) -> None:
        """Among n patients no standardised feature is beyond sqrt(n)."""
        patients = self.census.counts.patients
        events = self.census.counts.events
        margin = 1e-6 * events
        least = -np.inf if self.coef.any() else -events * np.log(patients)
        require(least - margin <= total.log_likelihood <= margin, "a likelihood is a chance")
        require(abs(total.gradient) <= 2 * events * np.sqrt(patients), "no score is that large")
        require(np.diag(total.information) <= events * patients, "no information is that large")
        require_positive_semidefinite(total.information, margin, "the information")


@dataclass(frozen=True)
class DiagnosticsQuery(Sum[CoxDiagnostics]):
    kind = "query.diagnostics"
    sentence = "sums of Cox residuals, for robust errors and the proportional hazards test"

    census: Census
    coef: Floats

    def blank(self) -> CoxDiagnostics:
        return CoxDiagnostics.zeros(len(self.coef))

    def compute(self, site: Site) -> CoxDiagnostics:
        return _cox_data(site, self.census).diagnostics(self.coef, self.census.grid.overall.failed_before)

    def check(self, total: CoxDiagnostics) -> None:
        NewtonQuery(self.census, self.coef).check(total.sums)
        for matrix in (total.residual_products, total.time_information, total.time_squared_information):
            require_positive_semidefinite(matrix, 1e-6 * self.census.counts.events, "a sum of squares")


class ExactCoxAnalysis(FromSums[ExactCox]):
    paragraph = "exact_cox"
    keeps_its_sites = True  # likelihoods over different sets of sites cannot be compared

    def fitting_quotas(self) -> Quotas:
        return {NewtonQuery: MAX_EVALUATIONS, DiagnosticsQuery: 1, BaselineQuery: 1}

    def fit(self, run: Run, census: Census) -> Procedure[Fit]:
        patients = census.counts.patients
        newton = Newton(census.design.width, census.counts.events, self.method.ridge * patients)
        losses = []
        while not newton.finished:
            sums = yield from total_of(NewtonQuery(census, newton.coef))
            newton.advance(sums)
            losses.append(-sums.log_likelihood / patients)
            run.progress("Newton steps", newton.evaluations, newton.evaluations + (not newton.finished))
        if not newton.estimable.any():
            aliased = _named(census, ~newton.estimable)
            raise InputError(f"nothing can be estimated: {aliased} never varies within a risk set")
        diagnostics, model = yield from together(
            total_of(DiagnosticsQuery(census, newton.coef)), finish_model(census, {"coef": newton.coef})
        )
        covariate = np.array([term.covariate for term in census.design.terms])
        inference = infer(newton, diagnostics, covariate, robust=self.method.robust)
        inference = inference.rescaled(np.divide(model.design.scale, census.design.scale))
        return Fit(model, losses, census.notices + _notices(census, newton, inference), inference=inference)


def _cox_data(site: Site, census: Census) -> CoxData:
    def prepare() -> CoxData:
        cohort = census.rows(site).training
        stratum = stratum_of(census.study, cohort.values)
        return CoxData(
            census.rows(site).features(census.design), cohort.response, stratum, census.study.method.tie_rule
        )

    return census.rows(site).cached("cox", census, prepare)


def _named(census: Census, terms: Bools) -> str:
    names = census.design.names(census.study.covariates)
    return ", ".join(repr(names[term]) for term in np.flatnonzero(terms))


def _notices(census: Census, newton: Newton, inference: CoxInference) -> list[str]:
    notices = []
    if inference.aliased.any():
        aliased = _named(census, inference.aliased)
        notices.append(f"No estimate for {aliased}: collinear with earlier terms, sites or strata.")
    if inference.separated.any():
        notices.append(
            f"The estimate for {_named(census, inference.separated)} may be infinite (separation). "
            "Merge levels, or set method.ridge."
        )
    if not newton.converged:
        notices.append(
            f"Newton's method did not converge in {newton.evaluations} steps, so the estimates may be wrong."
        )
    if census.study.missing == "impute" and any(census.counts.tally.missing):
        notices.append("Missing values were filled with the mean. The intervals do not allow for that.")
    return notices
