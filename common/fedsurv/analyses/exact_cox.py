"""The exact Cox model: the same fit as on the pooled rows, and under competing risks one for each cause."""

from dataclasses import replace

import numpy as np

from fedsurv.analyses.assessment.by_site import CoxTotals
from fedsurv.analyses.baseline import PREFIXES, baseline_quotas, model_with, sum_baselines
from fedsurv.analyses.census.counts import causes_of
from fedsurv.analyses.fitting import Fit, FromSums
from fedsurv.analyses.likelihood import Ascent, Likelihood, likelihood_quotas, maximise
from fedsurv.analyses.sample import Sample
from fedsurv.analyses.treatment import Treatment
from fedsurv.analyses.treatment.arms import count_arms, measure_balance
from fedsurv.analyses.treatment.curves import rounded_where_new
from fedsurv.analyses.treatment.propensity import weigh
from fedsurv.analyses.treatment.standardised import standardised_curves
from fedsurv.analyses.treatment.weighted import weighted_curves
from fedsurv.arrays import Bools
from fedsurv.design.cells import terms_of
from fedsurv.design.terms import parts_of
from fedsurv.errors import InputError, some_of
from fedsurv.models.hazards import COVARIANCE, MEAN, RISE
from fedsurv.models.model import Model
from fedsurv.progress import silent
from fedsurv.protocol.analysis import Procedure, Quotas, Run, together
from fedsurv.protocol.plan import Plan
from fedsurv.stats.cox_tests import CoxInference, Maximum, infer
from fedsurv.stats.response import COMPETING, EVENT
from fedsurv.study import ExactCox

ONE_BASELINE = "For what differs only between hospitals, set stratify_by_site = false"
FEW_INTERVALS = 15


class ExactCoxAnalysis(FromSums[ExactCox]):
    paragraph = "exact_cox"
    keeps_its_sites = True  # likelihoods over different sets of sites cannot be compared

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        if self.method.contrasts:
            self._check_contrasts()

    def fitting_quotas(self) -> Quotas:
        study = self.study
        fits = len(causes_of(study.outcome)) * study.most_tables
        return likelihood_quotas(fits, by_site=self.method.stratify_by_site) | baseline_quotas(study)

    def fit(self, run: Run, sample: Sample) -> Procedure[Fit]:
        method = self.method
        if not method.treatment:
            return (yield from self._fit(run, sample))
        arms = yield from count_arms(sample)
        fit: Fit
        if method.propensity:
            sample, scores = yield from weigh(sample, arms, method)
            fit, balance, curves = yield from together(
                self._fit(run, sample), measure_balance(sample, arms), weighted_curves(sample, arms)
            )
            fit = replace(fit, notices=sample.notices + fit.notices)
        else:
            scores = None
            fit, balance = yield from together(self._fit(run, sample), measure_balance(sample, arms))
            curves = yield from standardised_curves(sample, fit.model)
        _require_treatment(sample, fit)
        treatment = Treatment(arms, balance, scores, curves and rounded_where_new(curves, balance))
        finished: Fit = replace(fit, treatment=treatment, notices=fit.notices + treatment.notices)
        return finished

    def _fit(self, run: Run, sample: Sample) -> Procedure[Fit]:
        by_cause = yield from together(*(self._maximise(run, sample, cause) for cause in sample.by_cause))
        ascents: dict[int, list[Ascent]] = dict(zip(sample.by_cause, by_cause, strict=True))
        if not (first := ascents[EVENT][0].newton).estimable.any():
            raise InputError(
                f"nothing can be estimated: {_named(sample, ~first.estimable)} never varies within a risk "
                f"set. {ONE_BASELINE}"
            )
        weights = {
            cause: {"coef": np.mean([each.newton.coef for each in own], axis=0)}
            for cause, own in ascents.items()
        }
        baselines, *by_cause = yield from together(
            sum_baselines(sample, weights),
            *(together(*(each.maximum() for each in own)) for own in ascents.values()),
        )
        maxima = dict(zip(ascents, by_cause, strict=True))
        inferences = {cause: self._infer(sample, cause, own) for cause, own in maxima.items()}
        notices = [
            notice
            for cause, own in inferences.items()
            for notice in _notices(sample, cause, own, ascents[cause])
        ]
        likelihoods = {cause: [each.query.likelihood for each in own] for cause, own in ascents.items()}
        return Fit(
            _with_covariances(
                model_with(baselines), inferences, valid=not (sample.has_repeats or sample.weighting)
            ),
            [-each / sample.patients for each in ascents[EVENT][0].log_likelihoods],
            notices + self._general_notices(sample),
            inference=inferences[EVENT],
            competing=inferences.get(COMPETING),
            totals=CoxTotals(likelihoods, maxima, baselines, inferences[EVENT].is_robust),
        )

    def _maximise(self, run: Run, sample: Sample, cause: int) -> Procedure[list[Ascent]]:
        return together(
            *(
                maximise(
                    Likelihood(sample, cause, table),
                    self.method.ridge * sample.patients,
                    run.progress if (cause, table) == (EVENT, 0) else silent,
                    by_site=self.method.stratify_by_site,
                )
                for table in range(sample.tables)
            )
        )

    def _infer(self, sample: Sample, cause: int, maxima: list[Maximum]) -> CoxInference:
        study = sample.study
        is_weighted = self.method.subdistribution or bool(sample.weighting)
        inference = infer(
            maxima,
            [term.effect(list(study.covariates)) for term in sample.design.terms],
            sample.events(cause),
            robust=self.method.robust or is_weighted or study.outcome.rows == "intervals",
            independent=not (is_weighted or sample.has_repeats),
        )
        if sample.is_filled_in:
            return inference.without_errors()
        return inference.rescaled(np.divide(sample.stored_design.scale, sample.design.scale))

    def _general_notices(self, sample: Sample) -> list[str]:
        notices = []
        if sample.is_filled_in:
            notices.append(
                "Missing values were filled with the mean, so there are no intervals or tests: the usual "
                'ones would not hold. missing = "multiple" gives them.'
            )
        if not self.method.stratify_by_site:
            intervals = max(len(own.events) for own in Likelihood(sample, EVENT, 0).baseline.grids.values())
            if intervals < FEW_INTERVALS:
                notices.append(
                    f"The shared baseline has only {intervals} intervals, so ratios can be nearer to one "
                    "than on pooled rows: by a fifth of a standard error, or by up to one for a strong "
                    "covariate that changes with time. Stratified by site, the fit is exact."
                )
        names = sample.design.names(sample.study.covariates)
        for name, weights in self.method.contrasts.items():
            if lacking := [term for term in weights if term not in names]:
                notices.append(
                    f"The contrast {name!r} is left empty, since the model has no term {some_of(lacking)}."
                )
        return notices

    def _check_contrasts(self) -> None:
        study = self.study
        names = [term.name(study.covariates) for term in terms_of(study, study.formula)]
        for name, weights in self.method.contrasts.items():
            if unknown := [term for term in weights if term not in names]:
                raise InputError(
                    f"the contrast {name!r} names {some_of(unknown)}, but the terms are {some_of(names, 40)}"
                )


def _require_treatment(sample: Sample, fit: Fit) -> None:
    assert fit.inference
    is_treatment = [
        parts_of(term)[0].covariate == sample.study.treatment and len(parts_of(term)) == 1
        for term in sample.design.terms
    ]
    if fit.inference.aliased[is_treatment].all():
        raise InputError(
            f"the treatment is collinear with the other terms, the sites or the strata. {ONE_BASELINE}"
        )


def _with_covariances(model: Model, inferences: dict[int, CoxInference], *, valid: bool) -> Model:
    """Or else without the rest of what the errors of predictions need."""
    weights = dict(model.weights)
    has_errors = valid and all(own.wald for own in inferences.values())
    for cause, prefix in PREFIXES.items():
        if not has_errors:
            weights.pop(prefix + RISE, None)
            weights.pop(prefix + MEAN, None)
        elif prefix + RISE in weights:
            own = inferences[cause].coefficients if cause in inferences else None
            weights[prefix + COVARIANCE] = own.covariance if own else np.zeros((model.design.width,) * 2)
    return replace(model, weights=weights)


def _named(sample: Sample, terms: Bools) -> str:
    names = sample.design.names(sample.study.covariates)
    return ", ".join(repr(names[term]) for term in np.flatnonzero(terms))


def _notices(sample: Sample, cause: int, inference: CoxInference, ascents: list[Ascent]) -> list[str]:
    notices = []
    if inference.aliased.any():
        notices.append(
            f"No estimate for {_named(sample, inference.aliased)}: collinear with earlier terms, sites or "
            "strata."
        )
    if stuck := [each.newton.evaluations for each in ascents if not each.newton.converged]:
        notices.append(
            f"Newton's method did not converge in {stuck[0]} steps, so the estimates may be wrong. A number "
            "may separate the outcomes. Use fewer terms, or set method.ridge."
        )
    if inference.separated.any():
        notices.append(
            f"The effect of {_named(sample, inference.separated)} may be infinite (separation). Such a term "
            "has no ratio, and the model's risks have no intervals. Merge levels, choose a reference level "
            "that has events, or set method.ridge."
        )
    return notices if cause == EVENT else [f"For the competing event: {notice}" for notice in notices]
