"""What follows a fit, in two round trips: tests by group, validation at the sites, and figures by site."""

from dataclasses import dataclass

from fedsurv.analyses.assessment.gene_modules import ProductQuery, gene_modules
from fedsurv.analyses.assessment.groups import GroupCurve, GroupQuery, Groups, compare_groups, overall_curve
from fedsurv.analyses.assessment.own_figures import FiguresQuery, OfferQuery, OwnFigures, figures_by_site
from fedsurv.analyses.assessment.performance import (
    Performance,
    RiskCountQuery,
    Scoring,
    ValidationQuery,
    measure_performance,
)
from fedsurv.analyses.census import Census
from fedsurv.errors import some_of
from fedsurv.models.model import Model
from fedsurv.protocol.analysis import Procedure, Quotas, Run, from_each_site, together, total_of
from fedsurv.study import Categorical, Study


@dataclass(frozen=True)
class Assessment:
    census: Census
    curve: GroupCurve  # of all patients
    groups: dict[int, Groups]  # by covariate
    performance: Performance | None  # None if there are too few patients or events to score
    by_site: dict[str, OwnFigures]
    modules: dict[str, int]  # by gene

    @property
    def notices(self) -> list[str]:
        covariates = list(self.census.study.covariates.items())
        without = []
        for at, groups in self.groups.items():
            column, covariate = covariates[at]
            assert isinstance(covariate, Categorical)
            levels = self.census.intervals.groups[at]
            without += [f"{column}={covariate.levels[code]}" for code in levels if code not in groups.curves]
        why = "every point would give away a few patients' events, of that level or of the others"
        return [f"There is no curve for {some_of(without)}, since {why}."] if without else []


def assessment_quotas(study: Study) -> Quotas:
    quotas: Quotas = {GroupQuery: 1} if study.groupings else {}
    if study.genes:
        quotas[ProductQuery] = 1
    return quotas | {RiskCountQuery: 1, ValidationQuery: 1, OfferQuery: 1, FiguresQuery: 1}


def assess(run: Run, census: Census, model: Model) -> Procedure[Assessment]:
    held_out = census.counts.held_out > 0
    risk_counts = RiskCountQuery(census, model, held_out)
    groups, modules, counts, offers = yield from together(
        compare_groups(census),
        gene_modules(census, model),
        total_of(risk_counts),
        from_each_site(OfferQuery(census, held_out)),
    )
    scoring = Scoring(risk_counts, counts)
    performance, by_site = yield from together(
        measure_performance(scoring), figures_by_site(scoring, offers, run.sites)
    )
    return Assessment(census, overall_curve(census), groups, performance, by_site, modules)
