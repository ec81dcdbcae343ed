"""Each arm's curve under the propensity's weights (Xie and Liu 2005), with robust errors.

The errors are the infinitesimal jackknife's, with the weights held fixed, as in R's ``survfit``.
"""

from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.sample import Sample
from fedsurv.analyses.treatment.arms import ARMS, Arms, arm_of
from fedsurv.analyses.treatment.curves import AdjustedCurves, Summaries, pooled
from fedsurv.arrays import Floats, Ints, blocks
from fedsurv.design.time_grid import stratum_grid
from fedsurv.privacy.small_numbers import is_small
from fedsurv.protocol.analysis import Procedure, together, total_of
from fedsurv.protocol.layout import flatten
from fedsurv.protocol.query import Sum, require
from fedsurv.protocol.site import Site
from fedsurv.stats.baseline import Baseline, BaselineSums
from fedsurv.stats.exposure import Exposure
from fedsurv.stats.incidence import from_hazards, summary_slopes
from fedsurv.stats.life_table import ProductLimit
from fedsurv.stats.response import EVENT, Response
from fedsurv.stats.timegrid import interval_of


@dataclass(frozen=True)
class ArmHazardQuery(Sum[BaselineSums]):
    kind = "query.arm_hazards"
    sentence = "by arm, weighted sums of events and of time at risk, by interval of the merged time grid"

    sample: Sample
    cause: int
    table: int
    baseline: Baseline  # with the arms as its strata

    def blank(self) -> BaselineSums:
        return self.baseline.zeros(weighted=True)

    def compute(self, site: Site) -> BaselineSums:
        response = self.sample.response(site, self.cause, self.table)
        return self.baseline.sums(
            np.zeros(len(response)), response, arm_of(self.sample, site).astype(np.int64)
        )

    def check(self, total: BaselineSums) -> None:
        require(flatten(total) >= 0, "weights and times are not negative")


@dataclass(frozen=True)
class Sensitivity:
    """Of one arm's summaries to one cause."""

    query: ArmHazardQuery
    per_event: Floats  # (intervals, summaries): their change for a further event of weight one
    rate: Floats  # (intervals,): of events, per unit of exposure


@dataclass(frozen=True)
class InfluenceQuery(Sum[dict[int, Floats]]):
    kind = "query.influence"
    sentence = "by arm, the sum of the squares of each patient's influence on the weighted curve"

    by_arm: dict[int, list[Sensitivity]]

    def blank(self) -> dict[int, Floats]:
        return {arm: np.zeros(own[0].per_event.shape[1]) for arm, own in self.by_arm.items()}

    def compute(self, site: Site) -> dict[int, Floats]:
        squares = self.blank()
        for arm, by_cause in self.by_arm.items():
            queries = [each.query for each in by_cause]
            responses = [query.sample.response(site, query.cause, query.table) for query in queries]
            members = np.flatnonzero(arm_of(queries[0].sample, site) == arm)
            for block in blocks(len(members)):
                influence = sum(
                    _influence(own, arm, response[members[block]])
                    for own, response in zip(by_cause, responses, strict=True)
                )
                squares[arm] += np.sum(np.square(influence), axis=0)
        return squares

    def check(self, total: dict[int, Floats]) -> None:
        require(flatten(total) >= 0, "squares are not negative")


def weighted_curves(sample: Sample, arms: Arms) -> Procedure[AdjustedCurves | None]:
    events = np.array(
        [arms.summed_events(cause, sample.least_events).sum(axis=1) for cause in sample.by_cause]
    )
    if is_small(events, sample.least_events).any() or not events[0].all():
        return None
    baselines = {cause: _by_arm(sample, arms, cause) for cause in sample.by_cause}
    clock = baselines[EVENT].overall
    outcome = sample.study.outcome
    summaries = []
    shown = []
    is_whole = events.sum() == sample.sizes.events.sum()
    end = np.searchsorted(clock.edges, outcome.max_time if is_whole else max(outcome.all_horizons))
    for arm, grid in baselines[EVENT].grids.items():
        points = np.unique(np.minimum(np.union1d(grid.cuts[1:][grid.events > 0], grid.cuts[[0, -1]]), end))
        shown.append(np.isin(points, [*_unweighted_cuts(sample, arm), *sample.grid.horizons]))
        summaries.append(
            Summaries(clock.edges, points, outcome.all_horizons, clock.order.censored_share > 0.75)
        )
    tables = yield from together(
        *(_one_table(sample, baselines, summaries, table) for table in range(sample.tables))
    )
    estimates, variances = ([np.array([own[part][arm] for own in tables]) for arm in ARMS] for part in (0, 1))
    if sample.is_filled_in:
        variances = [np.nan * own for own in variances]
    shared = slice(-2 * len(outcome.all_horizons), None)
    return AdjustedCurves(
        [clock.edges[own.points] for own in summaries],
        shown,
        outcome.all_horizons,
        list(map(pooled, estimates, variances)),
        pooled(
            estimates[1][:, shared] - estimates[0][:, shared],
            variances[0][:, shared] + variances[1][:, shared],
        ),
    )


def _unweighted_cuts(sample: Sample, arm: int) -> Ints:
    """Where an arm has a curve without weights, this one keeps to its points, against subtraction."""
    census = sample.census
    curves = census.level_curves.get(sample.study.treatment) if sample.study.treatment is not None else None
    if curves and arm in curves.estimates and sample.study.method.where == census.study.method.where:
        return curves.estimates[arm].cuts
    return census.grid.cuts


def _by_arm(sample: Sample, arms: Arms, cause: int) -> Baseline:
    own = arms.sample.by_cause[cause]
    grids = {}
    for arm, events in zip(ARMS, arms.summed_events(cause, sample.least_events), strict=True):
        preferred = [*sample.by_cause[cause].counted.tolist(), *_unweighted_cuts(sample, arm).tolist()]
        grids[arm] = stratum_grid(own.counted, events, events, sample.least_events, preferred)
    clock = own.grid.overall
    return Baseline(
        ProductLimit(clock.edges, clock.table, clock.order),
        own.grid.cuts,
        grids,
        sample.floor,
        of_everyone=False,
    )


def _one_table(
    sample: Sample, baselines: dict[int, Baseline], summaries: list[Summaries], table: int
) -> Procedure[tuple[dict[int, Floats], dict[int, Floats]]]:
    """Each arm's summaries, and their variances."""
    queries = [ArmHazardQuery(sample, cause, table, baseline) for cause, baseline in baselines.items()]
    totals = yield from together(*map(total_of, queries))
    estimates = {}
    by_arm: dict[int, list[Sensitivity]] = {}
    for arm in ARMS:
        # Efron's steps make exp(-H) the product-limit estimate.
        hazards = [
            query.baseline.by_cell(sums, arm, "efron") for query, sums in zip(queries, totals, strict=True)
        ]
        own, other = hazards[0], sum(hazards[1:], 0 * hazards[0])
        weights = summaries[arm].weights
        estimates[arm] = weights @ from_hazards(own[None], other[None], subdistribution=False)[1][0]
        by_arm[arm] = []
        for query, total, hazard, slopes in zip(
            queries, totals, hazards, summary_slopes(own, other, weights), strict=False
        ):
            sums = total.strata[arm]
            by_interval = np.add.reduceat(slopes * hazard, query.baseline.grids[arm].cuts[:-1], axis=1)
            events, exposure = (
                np.where(each > 0, each, np.inf) for each in (sums.event_weight, sums.exposure)
            )
            by_arm[arm].append(Sensitivity(query, (by_interval / events).T, sums.event_weight / exposure))
    return estimates, (yield from total_of(InfluenceQuery(by_arm)))


def _influence(sensitivity: Sensitivity, arm: int, response: Response) -> Floats:
    """(patients, summaries): weight times (events - expected), by interval, times what an event changes."""
    baseline = sensitivity.query.baseline
    cuts = baseline.grids[arm].cuts
    expected = Exposure(baseline.overall, response, cuts).sum_within(
        sensitivity.per_event * sensitivity.rate[:, None]
    )
    observed = (
        sensitivity.per_event[interval_of(response.stop, baseline.overall.edges[cuts])]
        * response.event[:, None]
    )
    assert response.weight is not None
    return np.asarray(response.weight[:, None] * (observed - expected))
