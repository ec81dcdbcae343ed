"""What follows a fit, in two round trips: tests by group, validation at the sites, and figures by site."""

from dataclasses import dataclass, field

import numpy as np

from fedsurv.analyses.assessment.by_site import BySite, CoxTotals, fit_by_site
from fedsurv.analyses.assessment.gene_modules import ProductQuery, gene_modules
from fedsurv.analyses.assessment.groups import GroupCurve, GroupQuery, Groups, survival_curves
from fedsurv.analyses.assessment.incidence import Incidence, IncidenceQuery, incidence_curves
from fedsurv.analyses.assessment.offers import MergeQuery, Offer, OfferQuery, Releases
from fedsurv.analyses.assessment.own_figures import FiguresQuery, OwnFigures, figures_by_site
from fedsurv.analyses.assessment.performance import (
    Performance,
    RiskCountQuery,
    Scoring,
    measure_performance,
)
from fedsurv.analyses.census import Census
from fedsurv.analyses.census.points import levels_of
from fedsurv.analyses.sample import Sample
from fedsurv.arrays import Bools
from fedsurv.errors import some_of
from fedsurv.models.model import Model
from fedsurv.privacy.small_numbers import Shown
from fedsurv.protocol.analysis import Procedure, Quotas, Run, from_each_site, given, together, total_of
from fedsurv.stats.response import EVENT
from fedsurv.study import Study
from fedsurv.study.columns import labels_of

MANY_LEFT = 4  # floors


Fitted = tuple[Sample, Model, CoxTotals | None]


@dataclass(frozen=True)
class Scored:
    """Of one model."""

    performance: Performance | None = None  # None if there are too few patients or events to score
    at_horizons: dict[float, Performance] = field(default_factory=dict)  # the further ones
    by_site: BySite = field(default_factory=BySite)


@dataclass(frozen=True)
class Assessment:
    census: Census
    curve: GroupCurve  # of all patients
    groups: dict[int, Groups]  # by covariate
    incidence: Incidence | None
    by_site: dict[str, OwnFigures]
    merged: dict[int, Bools]  # by covariate, the cells that figures by site give as one
    vetoed: bool  # whether an earlier run keeps some figures by site from being released
    modules: dict[str, int]  # by gene

    @property
    def events(self) -> Shown:
        """The patients who had the event of interest."""
        return self.incidence.events[EVENT] if self.incidence else self.census.curve.events

    def label(self, covariate: int, level: int) -> str:
        """Of a level's curve."""
        census = self.census
        labels = [*levels_of(census.study)[list(census.study.covariates)[covariate]][:-1], "missing"]
        cells = np.flatnonzero(census.counts.group_of_cell(covariate, census.floor) == level)
        return " or ".join(labels[cell] for cell in cells)

    @property
    def notices(self) -> list[str]:
        columns = labels_of(self.census.study.covariates)
        without = [
            f"{columns[at]}={self.label(at, level)}"
            for at, groups in self.groups.items()
            for level in self.census.intervals.groups[at]
            if level not in groups.curves
        ]
        why = "would give away a few patients' events, of that level or of the others"
        notices = [f"There is no curve for {some_of(without)}, since every point {why}."] if without else []
        if cut_short := [
            f"{columns[at]}={self.label(at, level)}"
            for at, groups in self.groups.items()
            for level, own in groups.curves.items()
            if own.curve.time[-1] < self.curve.curve.time[-1]
            and own.about_at_risk[-1] >= MANY_LEFT * self.census.floor
        ]:
            notices.append(f"The curve for {some_of(cut_short)} ends early, since a later point {why}.")
        if self.curve.curve.time[-1] < self.census.study.outcome.max_time:
            notices.append(
                "The curves end before max_time, since a later point would give away a few patients."
            )
        if self.vetoed:
            notices.append(
                "Some figures by site are withheld, since they would differ from an earlier run's by a few "
                "patients."
            )
        return notices


def assessment_quotas(study: Study) -> Quotas:
    """Beside those of scoring a model."""
    quotas: Quotas = {GroupQuery: 1} if study.groupings else {}
    if study.groupings and study.outcome.competing_values:
        quotas[IncidenceQuery] = 1
    if study.genes:
        quotas[ProductQuery] = 1
    return quotas | {OfferQuery: 1, MergeQuery: 1, FiguresQuery: 1}


def assess(
    run: Run, census: Census, fitted: list[Fitted], *, is_plan: bool = False
) -> Procedure[tuple[Assessment, list[Scored]]]:
    """The figures by site include the performance of the one model, unless it is a plan's."""
    offering = OfferQuery(census, census.counts.held_out >= census.floor)
    queries = [RiskCountQuery(sample, model).at_each_horizon() for sample, model, _ in fitted]
    (curve, groups), modules, counts, offers, merges, incidence = yield from together(
        survival_curves(census),
        given({}) if is_plan else gene_modules(census, queries[0][0].model),
        together(*(together(*map(total_of, own)) for own in queries)),
        from_each_site(offering),
        total_of(MergeQuery(offering)),
        incidence_curves(census),
    )
    census.note_points(run)
    scorings = [list(map(Scoring, *own)) for own in zip(queries, counts, strict=True)]
    releases = Releases.of(census, offers, merges, run.sites)

    def score(own: list[Scoring], totals: CoxTotals | None) -> Procedure[Scored]:
        by_site, performance, *further = yield from together(
            fit_by_site(totals, own[0], offering, releases, len(run.sites)), *map(measure_performance, own)
        )
        at_horizons = {
            each.query.outcome.horizon: measured
            for each, measured in zip(own[1:], further, strict=True)
            if measured
        }
        return Scored(performance, at_horizons, by_site)

    scored, own_figures = yield from together(
        together(*(score(own, totals) for own, (_, _, totals) in zip(scorings, fitted, strict=True))),
        figures_by_site(run, offering, None if is_plan else scorings[0][0], releases),
    )
    vetoed = census.comparison.hides_sites or any(Offer.VETO in own for own in offers.values())
    assessment = Assessment(census, curve, groups, incidence, own_figures, releases.merged, vetoed, modules)
    return assessment, scored
