"""Which figures about one site are released. No mask hides them.

Each site first says what it could release. From those verified offers, every site works out for itself what
it will.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from fedsurv.analyses.census import Census
from fedsurv.analyses.census.counts import count_unusual
from fedsurv.analyses.census.selection import known_counts
from fedsurv.arrays import Bools, Floats
from fedsurv.design.terms import FEW_VALUES
from fedsurv.privacy.small_numbers import is_small, merged_cells
from fedsurv.protocol.history import EVENTS_TOPIC, SIZE_TOPIC, OwnCounts, covariate_topic
from fedsurv.protocol.query import Query, Sum, require_counts
from fedsurv.protocol.site import Site
from fedsurv.stats.censoring import failed_and_lost, within_reach
from fedsurv.stats.response import COMPETING
from fedsurv.study import Categorical, Covariate, Study

# The topics. One for each covariate follows.
SIZE, EVENTS, PERFORMANCE, FIRST_COVARIATE = range(4)


class Offer(IntEnum):
    WITHHELD = 0
    HAS_ZERO = 1  # may be released, but cannot hide another site's small count
    LARGE = 2
    HAS_ZERO_IF_MERGED = 3
    LARGE_IF_MERGED = 4
    # This site's figures would differ little from an earlier run's, and the others' would give them back.
    VETO = 5


def topics_of(study: Study) -> list[str]:
    return [SIZE_TOPIC, EVENTS_TOPIC, "performance", *map(covariate_topic, study.covariates)]


def own_counts(census: Census, site: Site) -> OwnCounts:
    """All that the site's figures can tell, by topic."""

    def count() -> OwnCounts:
        cohort = census.rows(site).training
        events = int(cohort.event.sum())
        counts = [{"patients": len(cohort)}, {"events": events, "censored": len(cohort) - events}, {}]
        for cells, covariate in zip(cohort.values.T, census.study.covariates.values(), strict=False):
            counts.append(_cell_counts(cells, covariate, smallest_cell(census, site)))
        return dict(zip(topics_of(census.study), counts, strict=True))

    return census.rows(site).cached(f"own counts to {site.min_cell}", census, count)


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
        census = self.census
        counts = own_counts(census, site)
        offers = self.by_policy(site)
        close = site.history.too_close(census.selection.parts(site), counts, smallest_cell(census, site))
        offers[[topic in close for topic in counts]] = Offer.VETO
        return offers

    def by_policy(self, site: Site) -> Floats:
        census = self.census
        smallest = smallest_cell(census, site)

        def offer(counts: Iterable[float], enough: bool) -> Offer:
            cells = np.array(list(counts))
            if not enough or is_small(cells, smallest).any():
                return Offer.WITHHELD
            return Offer.LARGE if cells.all() else Offer.HAS_ZERO

        offers = self.blank()
        cohort = census.rows(site).training
        if len(cohort) < max(site.limits.min_cohort, smallest):
            return offers
        scored = census.selection.rows(site).by_patient().scored(self.held_out).response
        horizon = census.study.outcome.horizon
        failed = failed_and_lost(scored, horizon)[0][within_reach(scored, horizon)]
        can_score = len(scored) >= site.limits.min_cohort and int(scored.event.sum()) >= smallest
        # The site's events are those of both causes.
        can_score &= not is_small(np.sum(scored.cause == COMPETING), smallest)
        counts = list(own_counts(census, site).values())
        offers[SIZE] = Offer.LARGE
        offers[EVENTS] = offer(counts[EVENTS].values(), enough=True)
        offers[PERFORMANCE] = offer([failed.sum(), len(failed) - failed.sum()], can_score)
        for at, covariate in enumerate(census.study.covariates.values()):
            topic = FIRST_COVARIATE + at
            if not isinstance(covariate, Categorical):
                known = int(np.sum(~np.isnan(cohort.values[:, at])))
                offers[topic] = offer(counts[topic].values(), known >= max(smallest, 2))
                continue
            merged = _needs_merged(census, site, at)
            # A cell that no site has anyone in hides nothing.
            apart = np.array(list(counts[topic].values()))[~merged & (census.counts.cells(at) > 0)]
            if not merged.any():
                offers[topic] = offer(apart, enough=True)
            elif apart.any():
                offers[topic] = Offer.LARGE_IF_MERGED if apart.all() else Offer.HAS_ZERO_IF_MERGED
        return offers


@dataclass(frozen=True)
class MergeQuery(Sum[dict[int, Floats]]):
    kind = "query.merges"
    sentence = "at how many sites each level must be merged with others, so that no count is small"

    offers: OfferQuery

    def blank(self) -> dict[int, Floats]:
        covariates = enumerate(self.offers.census.study.covariates.values())
        return {
            at: np.zeros(len(each.levels) + 1) for at, each in covariates if isinstance(each, Categorical)
        }

    def compute(self, site: Site) -> dict[int, Floats]:
        offers = self.offers.by_policy(site)[FIRST_COVARIATE:]
        return {
            at: np.where(
                _needs_merged(self.offers.census, site, at), offers[at] >= Offer.HAS_ZERO_IF_MERGED, 0.0
            )
            for at in self.blank()
        }

    def check(self, total: dict[int, Floats]) -> None:
        require_counts(total)


@dataclass(frozen=True)
class Releases:
    sites: list[set[str]]  # by topic
    merged: dict[int, Bools]  # by covariate: the cells that every site gives as one; the last is "missing"

    @staticmethod
    def of(
        census: Census, offers: dict[str, Floats], merges: dict[int, Floats], everyone: list[str]
    ) -> "Releases":
        table = np.array(list(offers.values()))
        merged = {}
        for at, sites in merges.items():
            cells = census.counts.cells(at)
            overall = merged_cells(cells, census.floor)
            merged[at] = overall | (sites > 0)
            offered = table[:, FIRST_COVARIATE + at]
            conditional = np.isin(offered, [Offer.HAS_ZERO_IF_MERGED, Offer.LARGE_IF_MERGED])
            if cells[~merged[at]].any():
                offered[conditional] -= Offer.LARGE
            else:  # nothing would be left to show
                merged[at] = overall
                offered[conditional] = Offer.WITHHELD
        if not census.curve.events.is_exact:
            table[:, EVENTS] = Offer.VETO
        if census.comparison.hides_sites:
            table[:, SIZE] = Offer.VETO
        return Releases(choose_releases(dict(zip(offers, table, strict=True)), everyone), merged)


def choose_releases(offers: dict[str, Floats], everyone: list[str]) -> list[set[str]]:
    """The sites that release each topic.

    Where a site withholds a small count, the total minus all other sites would give it back. So one site
    whose counts are all large withholds too, and only the sum of the two can be worked out.
    """
    names = np.array(sorted(offers), dtype=object)
    releasing: list[set[str]] = []
    for topic, offered in enumerate(np.array([offers[name] for name in names]).T):
        able = set() if Offer.VETO in offered else set(names[offered != Offer.WITHHELD])
        large = set(names[offered == Offer.LARGE])
        # A topic would give away the one that it rests on, as the counts per level give the size.
        shown = able if topic == SIZE else able & releasing[EVENTS if topic == PERFORMANCE else SIZE]
        if len(able) < len(everyone) and large <= shown:
            shown = shown - {max(large)} if large else set()
        releasing.append(shown)
    return releasing


def smallest_cell(census: Census, site: Site) -> int:
    return max(site.min_cell, census.floor)


def _needs_merged(census: Census, site: Site, covariate: int) -> Bools:
    counts = list(own_counts(census, site).values())[FIRST_COVARIATE + covariate]
    return merged_cells(np.array(list(counts.values()), dtype=np.float64), smallest_cell(census, site))


def _cell_counts(cells: Floats, covariate: Covariate, smallest: int) -> dict[str, int]:
    """A number has cells only where its mean and standard deviation would tell them."""
    known = cells[~np.isnan(cells)]
    missing = {"": len(cells) - len(known)}
    if isinstance(covariate, Categorical):
        counts = known_counts(cells, covariate).astype(int).tolist()
        return dict(zip(map(str, covariate.levels), counts, strict=True)) | missing
    if is_small(unusual := count_unusual(known, smallest), smallest):
        return {"unusual": unusual}
    if len(np.unique(known[:100])) > FEW_VALUES or len(values := np.unique(known)) > FEW_VALUES:
        return {}
    return {f"{value:g}": int(np.sum(known == value)) for value in values} | (missing if missing[""] else {})
