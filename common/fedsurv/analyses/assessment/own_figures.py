"""Figures about one site. No mask hides them, so each is released whole or not at all.

Each site first says which it could release. From those verified offers, every site works out for itself
which it will.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from fedsurv.analyses.assessment.performance import Scoring
from fedsurv.analyses.census import Census
from fedsurv.analyses.census.selection import known_counts
from fedsurv.arrays import Floats
from fedsurv.protocol.analysis import Procedure, from_each_site
from fedsurv.protocol.query import Query
from fedsurv.protocol.refusals import Refusal, Refused
from fedsurv.protocol.site import Site
from fedsurv.stats.censoring import failed_and_lost, within_reach
from fedsurv.stats.validation import Measured, RatioSums
from fedsurv.study import Categorical, Covariate

# With this few distinct values, a mean and a standard deviation give back the count of each.
FEW_VALUES = 3
# The topics. One for each covariate follows.
SIZE, EVENTS, PERFORMANCE, FIRST_COVARIATE = range(4)


class Offer(IntEnum):
    WITHHELD = 0
    HAS_ZERO = 1  # may be released, but cannot hide another site's small count
    LARGE = 2


@dataclass(frozen=True)
class OwnFigures:
    """What one site released."""

    patients: float
    events: float | None
    covariates: dict[int, Floats]  # the count at each level, or a number's mean and standard deviation
    performance: dict[str, Measured] | None


@dataclass(frozen=True)
class OfferQuery(Query[Floats]):
    """The reply has an ``Offer`` for each topic."""

    kind = "query.offer"
    sentence = "which figures about this site alone are large enough to release"

    census: Census
    held_out: bool

    def blank(self) -> Floats:
        return np.zeros(FIRST_COVARIATE + len(self.census.study.covariates))

    def compute(self, site: Site) -> Floats:
        def offer(counts: Sequence[float], enough: bool) -> Offer:
            if not enough or any(0 < count < site.min_cell for count in counts):
                return Offer.WITHHELD
            return Offer.LARGE if all(counts) else Offer.HAS_ZERO

        offers = self.blank()
        cohort = self.census.rows(site).training
        if len(cohort) < max(site.min_cohort, site.min_cell):
            return offers
        scored = self.census.rows(site).scored(self.held_out)
        events = int(cohort.event.sum())
        horizon = self.census.study.outcome.horizon
        failed = failed_and_lost(scored.response, horizon)[0][within_reach(scored.response, horizon)]
        can_score = len(scored) >= site.min_cohort and int(scored.event.sum()) >= site.min_cell
        offers[SIZE] = Offer.LARGE
        offers[EVENTS] = offer([events, len(cohort) - events], enough=True)
        offers[PERFORMANCE] = offer([failed.sum(), len(failed) - failed.sum()], can_score)
        for at, covariate in enumerate(self.census.study.covariates.values()):
            cells = cohort.values[:, at]
            enough = int(np.sum(~np.isnan(cells))) >= max(site.min_cell, 2)
            offers[FIRST_COVARIATE + at] = offer(_counts_given_away(cells, covariate), enough)
        return offers


@dataclass(frozen=True)
class Figures:
    """Zero wherever the site releases nothing."""

    patients: float
    events: float
    performance: RatioSums
    covariates: dict[int, Floats]  # as in ``OwnFigures``, but a number's are in units of its typical span


@dataclass(frozen=True)
class FiguresQuery(Query[Figures]):
    kind = "query.figures"
    sentence = "this site's size, events, covariate summaries and performance, where no cell is small"

    census: Census
    scoring: Scoring
    releasing: list[set[str]]  # by topic

    def blank(self) -> Figures:
        covariates = {
            at: np.zeros(len(covariate.levels) if isinstance(covariate, Categorical) else 2)
            for at, covariate in enumerate(self.census.study.covariates.values())
        }
        return Figures(0.0, 0.0, RatioSums.zeros(), covariates)

    def compute(self, site: Site) -> Figures:
        released = np.array([site.name in sites for sites in self.releasing])
        # The site may have tightened its policy since it made its offers.
        if not OfferQuery(self.census, self.scoring.query.held_out).compute(site)[released].all():
            raise Refused(Refusal.POLICY)
        cohort = self.census.rows(site).training
        covariates = self.blank().covariates
        for at, covariate in enumerate(self.census.study.covariates.values()):
            if released[FIRST_COVARIATE + at]:
                covariates[at] = _summary(cohort.values[:, at], covariate)
        return Figures(
            patients=len(cohort) if released[SIZE] else 0,
            events=cohort.event.sum() if released[EVENTS] else 0,
            performance=self.scoring.ratio_sums(site) if released[PERFORMANCE] else RatioSums.zeros(),
            covariates=covariates,
        )

    def released_by(self, site: str, figures: Figures) -> OwnFigures:
        covariates = {
            at: figures.covariates[at] * _unit(covariate)
            for at, covariate in enumerate(self.census.study.covariates.values())
            if site in self.releasing[FIRST_COVARIATE + at]
        }
        events = figures.events if site in self.releasing[EVENTS] else None
        performance = figures.performance.measures() if site in self.releasing[PERFORMANCE] else None
        return OwnFigures(figures.patients, events, covariates, performance)


def figures_by_site(
    scoring: Scoring, offers: dict[str, Floats], everyone: list[str]
) -> Procedure[dict[str, OwnFigures]]:
    releasing = choose_releases(offers, everyone)
    if not releasing[SIZE]:
        return {}
    query = FiguresQuery(scoring.query.census, scoring, releasing)
    figures = yield from from_each_site(query)
    return {site: query.released_by(site, own) for site, own in figures.items() if site in releasing[SIZE]}


def choose_releases(offers: dict[str, Floats], everyone: list[str]) -> list[set[str]]:
    """The sites that release each topic.

    Where a site withholds a small count, the total minus all other sites would give it back. So one site
    whose counts are all large withholds too, and only the sum of the two can be worked out.
    """
    names = np.array(sorted(offers), dtype=object)
    releasing: list[set[str]] = []
    for topic, offered in enumerate(np.array([offers[name] for name in names]).T):
        able = set(names[offered != Offer.WITHHELD])
        large = set(names[offered == Offer.LARGE])
        # A topic would give away the one that it rests on, as the counts per level give the size.
        shown = able if topic == SIZE else able & releasing[EVENTS if topic == PERFORMANCE else SIZE]
        if len(able) < len(everyone) and large <= shown:
            shown = shown - {max(large)} if large else set()
        releasing.append(shown)
    return releasing


def _counts_given_away(cells: Floats, covariate: Covariate) -> list[float]:
    known = cells[~np.isnan(cells)]
    counts: list[float] = []
    if isinstance(covariate, Categorical):
        counts = known_counts(cells, covariate).tolist()
    elif len(distinct := np.unique(known, return_counts=True)[1]) <= FEW_VALUES:
        counts = distinct.tolist()
    if counts and len(known) < len(cells):
        counts.append(len(cells) - len(known))
    return counts


def _summary(cells: Floats, covariate: Covariate) -> Floats:
    if isinstance(covariate, Categorical):
        return known_counts(cells, covariate)
    return np.array([np.nanmean(cells), np.nanstd(cells, ddof=1)]) / _unit(covariate)


def _unit(covariate: Covariate) -> float:
    return 1.0 if isinstance(covariate, Categorical) else float(np.ptp(covariate.typical_range))
