"""What follows a fit, in two round trips: tests by group, validation at the sites, and figures by site."""

from dataclasses import dataclass

from fedsurv.analyses.assessment.gene_modules import ProductQuery, gene_modules
from fedsurv.analyses.assessment.groups import GroupCurve, GroupQuery, Groups, survival_curves
from fedsurv.analyses.assessment.offers import MergeQuery, Offer, OfferQuery, Releases
from fedsurv.analyses.assessment.own_figures import FiguresQuery, OwnFigures, figures_by_site
from fedsurv.analyses.assessment.performance import (
    Performance,
    RiskCountQuery,
    Scoring,
    ValidationQuery,
    measure_performance,
)
from fedsurv.analyses.census import Census
from fedsurv.analyses.census.points import labels_of
from fedsurv.arrays import Bools
from fedsurv.errors import some_of
from fedsurv.models.model import Model
from fedsurv.protocol.analysis import Procedure, Quotas, Run, from_each_site, together, total_of
from fedsurv.study import Study
from fedsurv.study.models import MODELS

MANY_LEFT = 4  # floors


@dataclass(frozen=True)
class Assessment:
    census: Census
    curve: GroupCurve  # of all patients
    groups: dict[int, Groups]  # by covariate
    performance: Performance | None  # None if there are too few patients or events to score
    by_site: dict[str, OwnFigures]
    merged: dict[int, Bools]  # by covariate, the cells that figures by site give as one
    vetoed: bool  # whether an earlier run keeps some figures by site from being released
    modules: dict[str, int]  # by gene

    def label(self, covariate: int, level: int) -> str:
        """Of a level's curve."""
        census = self.census
        own = labels_of(census.study)[list(census.study.covariates)[covariate]][level]
        return (
            f"{own} or missing" if level == census.counts.level_for_missing(covariate, census.floor) else own
        )

    @property
    def notices(self) -> list[str]:
        columns = list(self.census.study.covariates)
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
        is_flexible = not MODELS[self.census.study.method.model].linear
        if is_flexible and self.performance and self.performance.measures["c_index"].lower <= 0.5:
            notices.append(
                "The model ranks patients no better than chance could. With few events and many covariates, "
                'method.model = "cox" does better than a flexible model.'
            )
        if self.vetoed:
            notices.append(
                "Some figures by site are withheld, since they would differ from an earlier run's by a few "
                "patients."
            )
        return notices


def assessment_quotas(study: Study) -> Quotas:
    quotas: Quotas = {GroupQuery: 1} if study.groupings else {}
    if study.genes:
        quotas[ProductQuery] = 1
    return quotas | {RiskCountQuery: 1, ValidationQuery: 1, OfferQuery: 1, MergeQuery: 1, FiguresQuery: 1}


def assess(run: Run, census: Census, model: Model) -> Procedure[Assessment]:
    held_out = census.counts.held_out >= census.floor
    risk_counts = RiskCountQuery(census, model, held_out)
    offering = OfferQuery(census, held_out)
    (curve, groups), modules, counts, offers, merges = yield from together(
        survival_curves(census),
        gene_modules(census, model),
        total_of(risk_counts),
        from_each_site(offering),
        total_of(MergeQuery(offering)),
    )
    census.note_points(run)
    scoring = Scoring(risk_counts, counts)
    releases = Releases.of(census, offers, merges, run.sites)
    performance, by_site = yield from together(
        measure_performance(scoring), figures_by_site(run, offering, scoring, releases)
    )
    vetoed = census.comparison.hides_sites or any(Offer.VETO in own for own in offers.values())
    return Assessment(census, curve, groups, performance, by_site, releases.merged, vetoed, modules)
