"""What only a site can work out from a Cox fit: its own effect, and how the fit without it does there."""

from dataclasses import dataclass, field, replace

import numpy as np

from fedsurv.analyses.assessment.offers import EVENTS, PERFORMANCE, Offer, OfferQuery, Releases, smallest_cell
from fedsurv.analyses.assessment.performance import Scoring
from fedsurv.analyses.baseline import BaselineQuery, Baselines, model_with
from fedsurv.analyses.likelihood import Likelihood
from fedsurv.analyses.sample import Sample
from fedsurv.analyses.treatment.arms import ARMS, arm_of
from fedsurv.arrays import Floats
from fedsurv.design.terms import Indicator, stratum_of
from fedsurv.protocol.analysis import Procedure, Quotas, from_each_site
from fedsurv.protocol.query import Query
from fedsurv.protocol.site import Site
from fedsurv.stats.baseline import BaselineSums, StratumGrid, StratumSums
from fedsurv.stats.calibration_slope import SlopeSums
from fedsurv.stats.censoring import Horizon
from fedsurv.stats.cox import CoxSums
from fedsurv.stats.cox_tests import Maximum, infer
from fedsurv.stats.newton import Newton
from fedsurv.stats.response import EVENT
from fedsurv.stats.timegrid import sum_by_interval
from fedsurv.stats.validation import Measured, RatioSums
from fedsurv.study import ExactCox, Study


@dataclass(frozen=True)
class CoxTotals:
    """At the maximum, by cause and imputation."""

    likelihoods: dict[int, list[Likelihood]]
    maxima: dict[int, list[Maximum]]
    baselines: Baselines
    robust: bool


@dataclass(frozen=True)
class BySite:
    effects: dict[str, tuple[float, float]] = field(default_factory=dict)  # a log hazard ratio and its error
    left_out: dict[str, dict[str, Measured]] = field(default_factory=dict)


@dataclass(frozen=True)
class SiteEffectQuery(Query[Floats]):
    """The reply is the estimate and its error, or zeros."""

    kind = "query.site_effect"
    sentence = "this site's own hazard ratio for the treatment, with its error, if each arm has enough events"

    totals: CoxTotals
    offers: OfferQuery
    term: int

    def blank(self) -> Floats:
        return np.zeros(2)

    def compute(self, site: Site) -> Floats:
        likelihoods = self.totals.likelihoods[EVENT]
        sample = likelihoods[0].sample
        if not self._may_go(sample, site):
            return self.blank()
        events = int(sample.rows(site).training.event.sum())
        maxima = []
        for likelihood in likelihoods:
            data = likelihood.within_site(site)
            newton = Newton(sample.design.width, events, penalty=0)
            while not newton.finished:
                newton.advance(data.sums(newton.coef))
            maxima.append((newton, data.diagnostics(newton.coef, np.zeros_like)))
        fitted = infer(maxima, [], events, robust=self.totals.robust).coefficients
        if not (fitted and fitted.valid[self.term]):
            return self.blank()
        own = fitted.intervals()
        return np.asarray(
            np.divide([own.estimate[self.term], own.se[self.term]], sample.design.scale[self.term])
        )

    def _may_go(self, sample: Sample, site: Site) -> bool:
        offers = self.offers.compute(site)
        if offers[EVENTS] == Offer.WITHHELD or Offer.VETO in offers:
            return False
        cohort = sample.rows(site).training
        smallest = smallest_cell(sample.census, site)
        events = [np.sum(cohort.event[arm_of(sample, site) == arm]) for arm in ARMS]
        return bool(min(events) >= smallest and sample.design.width <= sample.limits.most_terms(len(cohort)))


@dataclass(frozen=True)
class LeftOutFigures:
    ratios: RatioSums
    slope: SlopeSums


@dataclass(frozen=True)
class LeftOutQuery(Query[LeftOutFigures]):
    """Internal-external validation (Royston, Parmar and Sylvester 2004), a Newton step from the fit."""

    kind = "query.left_out"
    sentence = "how well the model that is fitted without this site predicts here, where no cell is small"

    totals: CoxTotals
    scoring: Scoring
    sites: set[str]

    def blank(self) -> LeftOutFigures:
        return LeftOutFigures(RatioSums.zeros(), SlopeSums.zeros())

    def compute(self, site: Site) -> LeftOutFigures:
        sample = self.scoring.query.sample
        offers = OfferQuery(sample.census, held_out=False).by_policy(site)
        if site.name not in self.sites or offers[PERFORMANCE] == Offer.WITHHELD:
            return self.blank()
        model = model_with([self._without(site, *baseline) for baseline in self.totals.baselines])
        cohort = sample.rows(site).by_patient().training
        curves = model.curves(cohort.values)
        time = sample.study.outcome.horizon
        horizon = Horizon.at_site(
            cohort.response, time, self.scoring.counts.censoring(sample.census.grid.overall, sample.floor)
        )
        ratios = RatioSums.of(cohort.response, curves, horizon, len(cohort))
        return LeftOutFigures(ratios, SlopeSums.of(cohort.response, curves, time))

    def _without(
        self, site: Site, query: BaselineQuery, total: BaselineSums
    ) -> tuple[BaselineQuery, BaselineSums]:
        """The others' sums at their own coefficients follow, to first order, from their mean features."""
        sample = query.sample
        steps = []
        for likelihood, (newton, at) in zip(
            self.totals.likelihoods[query.cause], self.totals.maxima[query.cause], strict=True
        ):
            own = likelihood.within_site(site).sums(newton.coef)
            others = CoxSums(0, at.sums.gradient - own.gradient, at.sums.information - own.information)
            steps.append(newton.step_without(others, at.sums))
        step = np.mean(steps, axis=0)
        cohort = sample.rows(site).training
        stratum = stratum_of(sample.study, cohort.values)
        own_sums = query.compute(site).strata
        grids, strata = {}, {}
        for number, grid in query.baseline.grids.items():
            cases = (cohort.response.cause == query.cause) & (stratum == number)
            events = grid.events - sum_by_interval(
                cohort.time, cases, query.baseline.overall.edges[grid.cuts]
            )
            exposure, event_risk, features, _ = map(
                np.subtract, *(vars(each).values() for each in (total.strata[number], own_sums[number]))
            )
            exposure = np.where(events > 0, exposure, 0)
            factor = np.exp(np.clip(features @ step / np.where(exposure > 0, exposure, np.inf), -20, 20))
            grids[number] = StratumGrid(grid.cuts, events)
            strata[number] = StratumSums(
                exposure * factor, event_risk * factor, features * factor[:, None], np.zeros(0)
            )
        without = replace(
            query,
            baseline=replace(query.baseline, grids=grids),
            weights={"coef": query.weights["coef"] + step},
        )
        return without, BaselineSums(strata, total.places)


def by_site_quotas(study: Study) -> Quotas:
    method = study.method
    if not (isinstance(method, ExactCox) and method.stratify_by_site):
        return {}
    return {SiteEffectQuery: 1} if method.treatment else {LeftOutQuery: 1}


def treatment_term(sample: Sample) -> int | None:
    """Its place, if one term has all of the treatment's effect."""
    terms = sample.design.terms
    places = sample.design.places_of(sample.study.treatment)
    return places[0] if len(places) == 1 and isinstance(terms[places[0]], Indicator) else None


def fit_by_site(
    totals: CoxTotals | None, scoring: Scoring, offers: OfferQuery, releases: Releases, sites: int
) -> Procedure[BySite]:
    """Not for a subgroup, which at one site could differ by few from all its patients."""
    sample = scoring.query.sample
    if not (totals and sites > 1 and by_site_quotas(sample.study)) or sample.subset.is_narrowed:
        return BySite()
    if sample.study.treatment is None:
        releasing = releases.sites[PERFORMANCE]
        figures = (yield from from_each_site(LeftOutQuery(totals, scoring, releasing))) if releasing else {}
        given = {site: own for site, own in figures.items() if own.ratios.denominator.any()}
        return BySite(
            left_out={site: own.ratios.measures() | own.slope.measures() for site, own in given.items()}
        )
    if (
        (term := treatment_term(sample)) is None
        or sample.is_filled_in
        or sample.census.comparison.hides_sites
    ):
        return BySite()
    effects = yield from from_each_site(SiteEffectQuery(totals, offers, term))
    return BySite(effects={site: (coef, se) for site, (coef, se) in effects.items() if se > 0})
