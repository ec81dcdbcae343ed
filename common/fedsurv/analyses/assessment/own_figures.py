"""Figures about one site, each released whole or not at all."""

from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.assessment.offers import (
    EVENTS,
    FIRST_COVARIATE,
    PERFORMANCE,
    SIZE,
    Offer,
    OfferQuery,
    Releases,
    own_counts,
)
from fedsurv.analyses.assessment.performance import Scoring
from fedsurv.arrays import Floats
from fedsurv.privacy.small_numbers import is_small
from fedsurv.protocol.analysis import Procedure, Run, from_each_site
from fedsurv.protocol.query import Query
from fedsurv.protocol.refusals import Refusal, Refused
from fedsurv.protocol.site import Site
from fedsurv.stats.calibration_slope import SlopeSums
from fedsurv.stats.validation import Measured, RatioSums
from fedsurv.study import Categorical, Covariate


@dataclass(frozen=True)
class OwnFigures:
    """What one site released."""

    patients: float
    events: float | None
    # A number's mean and standard deviation, or the count at each level and of the missing: zero if merged.
    covariates: dict[int, Floats]
    performance: dict[str, Measured] | None


@dataclass(frozen=True)
class Figures:
    """Zero wherever the site releases nothing."""

    patients: float
    events: float
    performance: RatioSums
    slope: SlopeSums
    covariates: dict[int, Floats]  # as in ``OwnFigures``, but a number's are in units of its typical span


@dataclass(frozen=True)
class FiguresQuery(Query[Figures]):
    kind = "query.figures"
    sentence = "this site's size, events, covariate summaries and performance, where no cell is small"

    offers: OfferQuery
    scoring: Scoring | None
    releases: Releases

    @property
    def _covariates(self) -> list[Covariate]:
        return list(self.offers.census.study.covariates.values())

    def blank(self) -> Figures:
        covariates = {
            at: np.zeros(len(covariate.levels) + 1 if isinstance(covariate, Categorical) else 2)
            for at, covariate in enumerate(self._covariates)
        }
        return Figures(
            0.0,
            0.0,
            RatioSums.zeros(),
            SlopeSums.zeros(wanted=bool(self.scoring and self.scoring.query.has_slope)),
            covariates,
        )

    def compute(self, site: Site) -> Figures:
        released = np.array([site.name in sites for sites in self.releases.sites])
        # The site may have tightened its policy since it made its offers.
        if Offer.WITHHELD in self.offers.by_policy(site)[released]:
            raise Refused(Refusal.POLICY)
        cohort = self.offers.census.rows(site).training
        covariates = self.blank().covariates
        for at in np.flatnonzero(released[FIRST_COVARIATE:]).tolist():
            covariates[at] = self._summary(site, at)
        return Figures(
            patients=len(cohort) if released[SIZE] else 0,
            events=cohort.event.sum() if released[EVENTS] else 0,
            performance=self.scoring.ratio_sums(site)
            if self.scoring and released[PERFORMANCE]
            else RatioSums.zeros(),
            slope=self.scoring.slope_sums(site)
            if self.scoring and released[PERFORMANCE]
            else self.blank().slope,
            covariates=covariates,
        )

    def released_by(self, site: str, figures: Figures) -> OwnFigures:
        releasing = self.releases.sites
        covariates = {
            at: figures.covariates[at] * _unit(covariate)
            for at, covariate in enumerate(self._covariates)
            if site in releasing[FIRST_COVARIATE + at]
        }
        events = figures.events if site in releasing[EVENTS] else None
        performance = (
            figures.performance.measures() | figures.slope.measures()
            if self.scoring and site in releasing[PERFORMANCE]
            else None
        )
        return OwnFigures(figures.patients, events, covariates, performance)

    def _summary(self, site: Site, at: int) -> Floats:
        census = self.offers.census
        cells = census.rows(site).training.values[:, at]
        if at not in self.releases.merged:
            return np.array([np.nanmean(cells), np.nanstd(cells, ddof=1)]) / _unit(self._covariates[at])
        counts = list(own_counts(census, site).values())[FIRST_COVARIATE + at]
        apart: Floats = np.array(list(counts.values()), dtype=np.float64) * ~self.releases.merged[at]
        if is_small(np.append(apart, len(cells) - apart.sum()), site.min_cell).any():
            raise Refused(Refusal.POLICY)
        return apart


def figures_by_site(
    run: Run, offers: OfferQuery, scoring: Scoring | None, releases: Releases
) -> Procedure[dict[str, OwnFigures]]:
    if not releases.sites[SIZE]:
        return {}

    def note(site: Site) -> None:
        counts = zip(own_counts(offers.census, site).items(), releases.sites, strict=True)
        site.history.note_own_counts(dict(topic for topic, sites in counts if sites))

    run.at_site(note)
    query = FiguresQuery(offers, scoring, releases)
    figures = yield from from_each_site(query)
    return {
        site: query.released_by(site, own) for site, own in figures.items() if site in releases.sites[SIZE]
    }


def _unit(covariate: Covariate) -> float:
    return 1.0 if isinstance(covariate, Categorical) else float(np.ptp(covariate.typical_range))
