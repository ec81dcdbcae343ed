"""Maximising one Cox likelihood from the sites' sums: stratified by site, or with one baseline for all."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from fedsurv.analyses.sample import Sample
from fedsurv.arrays import Floats, Ints
from fedsurv.design.terms import stratum_of
from fedsurv.progress import Progress
from fedsurv.protocol.analysis import Procedure, Quotas, total_of
from fedsurv.protocol.query import Sum, require, require_positive_semidefinite
from fedsurv.protocol.site import Site
from fedsurv.stats.baseline import Baseline
from fedsurv.stats.cox import Block, CoxData, CoxDiagnostics, CoxSums, blocks_of
from fedsurv.stats.cox_tests import Maximum
from fedsurv.stats.newton import MAX_EVALUATIONS, Newton
from fedsurv.stats.response import Response
from fedsurv.stats.shared_baseline import (
    IntervalBlock,
    IntervalData,
    IntervalSums,
    Rates,
    interval_blocks,
    interval_times,
)

# Sums by interval are asked at every step, so an interval holds this many floors of events.
SHARED_INTERVAL = 3
MOST_KEPT_CELLS = 5_000_000  # of the features of all imputations together

Blocks = TypeVar("Blocks")
Data = TypeVar("Data")


@dataclass(frozen=True)
class Likelihood:
    sample: Sample
    cause: int
    table: int  # the imputation

    @property
    def events(self) -> int:
        return self.sample.events(self.cause)

    @cached_property
    def baseline(self) -> Baseline:
        return self.sample.baseline(self.cause, SHARED_INTERVAL * self.sample.floor)

    def within_site(self, site: Site) -> CoxData:
        method = self.sample.study.method

        def blocks(response: Response, stratum: Ints) -> list[Block]:
            splits = self.sample.design.splits
            return blocks_of(
                response, stratum, method.tie_rule, splits, subdistribution=method.subdistribution
            )

        return self._data(site, blocks, CoxData)

    def across_sites(self, site: Site) -> IntervalData:
        def blocks(response: Response, stratum: Ints) -> list[IntervalBlock]:
            ties = self.sample.study.method.tie_rule
            return interval_blocks(self.baseline, response, stratum, ties, self.sample.design.splits)

        return self._data(site, blocks, IntervalData)

    def check(self, sums: CoxSums) -> None:
        largest = self.sample.largest_features
        weight = self.events * (self.sample.weighting.largest if self.sample.weighting else 1)
        require(abs(sums.gradient) <= 2 * weight * largest, "no score is that large")
        require(np.diag(sums.information) <= weight * largest**2, "no information is that large")
        require_positive_semidefinite(sums.information, 1e-6 * self.events, "the information")

    def _data(
        self,
        site: Site,
        divide: Callable[[Response, Ints], Blocks],
        kind: Callable[[list[Floats], Blocks, Ints | None], Data],
    ) -> Data:
        sample = self.sample
        rows = sample.rows(site)
        cohort = rows.training
        blocks = rows.cached(
            f"risk sets of {self.cause}",
            self if sample.weighting else sample,
            lambda: divide(
                sample.response(site, self.cause, self.table), stratum_of(sample.study, cohort.values)
            ),
        )

        def prepare() -> Data:
            return kind(
                sample.design.by_period(sample.values(site, self.table)), blocks, cohort.response.patient
            )

        fits = sample.tables == 1 or sample.tables * len(cohort) * sample.design.width <= MOST_KEPT_CELLS
        return rows.cached("cox", self, prepare) if fits else prepare()


@dataclass(frozen=True)
class NewtonQuery(Sum[CoxSums]):
    kind = "query.newton"
    sentence = "the Cox log-likelihood, score and information"

    likelihood: Likelihood
    coef: Floats

    def blank(self) -> CoxSums:
        return CoxSums.zeros(len(self.coef))

    def compute(self, site: Site) -> CoxSums:
        return self.likelihood.within_site(site).sums(self.coef)

    def check(self, total: CoxSums) -> None:
        events = self.likelihood.events
        margin = 1e-6 * events
        least = -np.inf if self.coef.any() else -events * np.log(self.likelihood.sample.patients)
        is_chance = least - margin <= total.log_likelihood <= margin
        require(is_chance or bool(self.likelihood.sample.weighting), "a likelihood is a chance")
        self.likelihood.check(total)


@dataclass(frozen=True)
class SharedQuery(Sum[IntervalSums]):
    kind = "query.shared_baseline"
    sentence = (
        "the Cox score and information, with sums of risks and terms by interval of the merged time grid"
    )

    likelihood: Likelihood
    coef: Floats
    rates: Rates

    def blank(self) -> IntervalSums:
        return IntervalSums.zeros(*self.rates.mean.shape)

    def compute(self, site: Site) -> IntervalSums:
        return self.likelihood.across_sites(site).sums(self.coef, self.rates)

    def check(self, total: IntervalSums) -> None:
        require(total.expected >= -1e-6 * self.likelihood.events, "risks and times are not negative")
        require_positive_semidefinite(total.second, 1e-6 * self.likelihood.events, "a sum of squares")


@dataclass(frozen=True)
class DiagnosticsQuery(Sum[CoxDiagnostics]):
    kind = "query.diagnostics"
    sentence = "sums of Cox residuals, for robust errors and the proportional hazards test"

    likelihood: Likelihood
    coef: Floats
    rates: Rates | None = None  # with one baseline for all sites

    def blank(self) -> CoxDiagnostics:
        return CoxDiagnostics.zeros(len(self.coef))

    def compute(self, site: Site) -> CoxDiagnostics:
        likelihood = self.likelihood
        if self.rates:
            return likelihood.across_sites(site).diagnostics(
                self.coef, self.rates, interval_times(likelihood.baseline)
            )
        clock = likelihood.sample.by_cause[likelihood.cause].grid.overall
        return likelihood.within_site(site).diagnostics(self.coef, clock.failed_before)

    def check(self, total: CoxDiagnostics) -> None:
        if self.rates:
            self.likelihood.check(total.sums)
        else:
            NewtonQuery(self.likelihood, self.coef).check(total.sums)
        for matrix in (total.residual_products, total.time_information, total.time_squared_information):
            require_positive_semidefinite(matrix, 1e-6 * self.likelihood.events, "a sum of squares")


@dataclass(frozen=True)
class Ascent:
    newton: Newton
    log_likelihoods: list[float]
    query: DiagnosticsQuery

    def maximum(self) -> Procedure[Maximum]:
        total = yield from total_of(self.query)
        if self.query.rates:
            total.sums.log_likelihood = self.log_likelihoods[-1]
        return self.newton, total


def likelihood_quotas(fits: int, *, by_site: bool) -> Quotas:
    steps: Quotas = (
        {NewtonQuery: fits * MAX_EVALUATIONS} if by_site else {SharedQuery: fits * (MAX_EVALUATIONS + 1)}
    )
    return steps | {DiagnosticsQuery: fits}


def maximise(
    likelihood: Likelihood, penalty: float, progress: Progress, *, by_site: bool
) -> Procedure[Ascent]:
    sample = likelihood.sample
    newton = Newton(sample.design.width, likelihood.events, penalty)
    rates = None
    if not by_site:
        shares = sample.sizes.by_stratum / sample.census.counts.patients
        rates = Rates.guessed(likelihood.baseline, shares, sample.design.width)
    course = []

    def evaluate() -> Procedure[CoxSums]:
        nonlocal rates
        if rates:
            total = yield from total_of(SharedQuery(likelihood, newton.coef, rates))
            rates = rates.after(newton.coef, total)
            sums = total.profiled()
        else:
            sums = yield from total_of(NewtonQuery(likelihood, newton.coef))
        course.append(sums.log_likelihood)
        return sums

    while not newton.finished:
        newton.advance((yield from evaluate()))
        progress("Newton steps", newton.evaluations, newton.evaluations + (not newton.finished))
    if rates:  # the diagnostics need them at the maximum itself
        yield from evaluate()
    return Ascent(newton, course, DiagnosticsQuery(likelihood, newton.coef, rates))
