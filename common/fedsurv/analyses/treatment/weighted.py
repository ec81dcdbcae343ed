"""Each arm's curve under the propensity's weights (Xie and Liu 2005), with robust errors.

The errors are the infinitesimal jackknife's, with the weights held fixed, as in R's ``survfit``.
"""

from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.sample import Sample
from fedsurv.analyses.treatment.arms import ARMS, Arms, arm_of, unweighted_curves
from fedsurv.analyses.treatment.curves import AdjustedCurves, Summaries, pooled
from fedsurv.arrays import Bools, Floats, Ints, blocks
from fedsurv.design.time_grid import stratum_grid
from fedsurv.privacy.small_numbers import is_small
from fedsurv.protocol.analysis import Procedure, together, total_of
from fedsurv.protocol.layout import flatten
from fedsurv.protocol.query import Sum, require
from fedsurv.protocol.site import Site
from fedsurv.stats.baseline import Baseline, BaselineSums, StratumGrid, StratumSums
from fedsurv.stats.exposure import Exposure
from fedsurv.stats.incidence import product_limit_sums
from fedsurv.stats.life_table import TIED_SHARE, ProductLimit
from fedsurv.stats.response import EVENT, Response
from fedsurv.stats.timegrid import interval_of, running_totals

MOST_GUESSED = 0.25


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
    """Of one arm's summaries to one cause, in each cell of the fine grid."""

    query: ArmHazardQuery
    per_event: Floats  # (cells, summaries): their change for a further event of weight one
    rate: Floats  # (cells,): of events, per unit of exposure


@dataclass(frozen=True)
class InfluenceQuery(Sum[dict[int, Floats]]):
    """By arm, the sums of influence and of its square: (2, summaries)."""

    kind = "query.influence"
    sentence = "by arm, sums of each patient's influence on the weighted curve, and of its square"

    by_arm: dict[int, list[Sensitivity]]
    corrected: dict[int, Bools]  # the summaries whose plain sum is taken

    def blank(self) -> dict[int, Floats]:
        return {arm: np.zeros((2, len(own))) for arm, own in self.corrected.items()}

    def compute(self, site: Site) -> dict[int, Floats]:
        sums = self.blank()
        for arm, by_cause in self.by_arm.items():
            queries = [each.query for each in by_cause]
            responses = [query.sample.response(site, query.cause, query.table) for query in queries]
            members = np.flatnonzero(arm_of(queries[0].sample, site) == arm)
            for block in blocks(len(members)):
                influence = sum(
                    _influence(own, response[members[block]])
                    for own, response in zip(by_cause, responses, strict=True)
                )
                sums[arm][0] += np.sum(influence, axis=0) * self.corrected[arm]
                sums[arm][1] += np.sum(np.square(influence), axis=0)
        return sums

    def check(self, total: dict[int, Floats]) -> None:
        for own in total.values():
            require(own[1] >= 0, "squares are not negative")


def weighted_curves(sample: Sample, arms: Arms) -> Procedure[AdjustedCurves | None]:
    assert sample.weighting
    least_events = sample.weighting.least_events
    events = np.array([arms.summed_events(cause, least_events).sum(axis=1) for cause in sample.by_cause])
    if is_small(events / least_events, 1).any() or not events[0].all():
        return None
    baselines = {cause: _by_arm(sample, arms, cause, least_events) for cause in sample.by_cause}
    clock = baselines[EVENT].overall
    outcome = sample.study.outcome
    summaries = []
    shown = []
    is_whole = events.sum() == sample.sizes.events.sum()
    end = np.searchsorted(clock.edges, outcome.max_time if is_whole else max(outcome.all_horizons))
    for arm, grid in baselines[EVENT].grids.items():
        points = np.unique(np.minimum(np.union1d(grid.cuts[1:][grid.events > 0], grid.cuts[[0, -1]]), end))
        shown.append(np.isin(points, _unweighted_cuts(sample, arm)) & np.isin(points, grid.cuts))
        summaries.append(
            Summaries(clock.edges, points, outcome.all_horizons, clock.order.censored_share > TIED_SHARE)
        )
    tables = yield from together(
        *(_one_table(sample, baselines, summaries, table) for table in range(sample.tables))
    )
    estimates, variances = ([np.array([own[part][arm] for own in tables]) for arm in ARMS] for part in (0, 1))
    if sample.is_filled_in:
        variances = [np.nan * own for own in variances]
    shared = slice(-2 * len(outcome.all_horizons), None)
    guessed = [
        np.tile([_guessed_share(clock, grid, horizon) for horizon in sample.grid.horizons], 2)
        for grid in baselines[EVENT].grids.values()
    ]
    for own, share in zip(variances, guessed, strict=True):
        own[:, shared] *= 1 + share
    are_guesses = [share > MOST_GUESSED for share in guessed]
    by_arm = [
        pooled(own, variance).withheld(np.pad(unsure, (own.shape[1] - len(unsure), 0)))
        for own, variance, unsure in zip(estimates, variances, are_guesses, strict=True)
    ]
    difference = pooled(
        estimates[1][:, shared] - estimates[0][:, shared], variances[0][:, shared] + variances[1][:, shared]
    ).withheld(are_guesses[0] | are_guesses[1])
    return AdjustedCurves(
        [clock.edges[own.points] for own in summaries], shown, outcome.all_horizons, by_arm, difference
    )


def _guessed_share(clock: ProductLimit, grid: StratumGrid, horizon: int) -> float:
    """Of an arm's events by then, those that are only placed on that side of it as the cohort's are."""
    running = running_totals(grid.events)
    before = np.interp(clock.cumulative_hazard[horizon], clock.cumulative_hazard[grid.cuts], running)
    return float(abs(running - before).min() / max(before, 1e-9))


def _unweighted_cuts(sample: Sample, arm: int) -> Ints:
    """Where an arm has a curve without weights, this one keeps to its points, against subtraction."""
    curves = unweighted_curves(sample)
    return curves[arm].cuts if curves else sample.census.grid.cuts


def _by_arm(sample: Sample, arms: Arms, cause: int, least_events: Ints) -> Baseline:
    own = arms.sample.by_cause[cause]
    grids = {}
    for arm, events in zip(ARMS, arms.summed_events(cause, least_events), strict=True):
        preferred = [
            *sample.by_cause[cause].counted.tolist(),
            *own.grid.horizons,
            *_unweighted_cuts(sample, arm).tolist(),
        ]
        grids[arm] = stratum_grid(own.counted, events, events, least_events[arm], preferred)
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
    """Each arm's summaries, and their variances.

    Within an interval its events are placed as the cohort's are. The summed influence mends that, for
    each summary that ends with an interval.
    """
    queries = [ArmHazardQuery(sample, cause, table, baseline) for cause, baseline in baselines.items()]
    totals = yield from together(*map(total_of, queries))
    estimates, corrected = {}, {}
    by_arm: dict[int, list[Sensitivity]] = {}
    for arm in ARMS:
        hazards = [
            query.baseline.by_cell(sums, arm, "breslow") for query, sums in zip(queries, totals, strict=True)
        ]
        weights = summaries[arm].weights
        risk, *by_cause = product_limit_sums(hazards[0], sum(hazards[1:], 0 * hazards[0]), weights)
        estimates[arm] = weights @ risk
        ends = np.append(summaries[arm].points, 2 * sample.grid.horizons)
        corrected[arm] = np.isin(ends, baselines[EVENT].grids[arm].cuts)
        by_arm[arm] = [
            _sensitivity(query, total.strata[arm], query.baseline.grids[arm], slopes)
            for query, total, slopes in zip(queries, totals, by_cause, strict=False)
        ]
    influence = yield from total_of(InfluenceQuery(by_arm, corrected))
    return (
        {
            arm: np.clip(estimates[arm] + own[0], 0, summaries[arm].weights.sum(axis=1))
            for arm, own in influence.items()
        },
        {arm: own[1] for arm, own in influence.items()},
    )


def _sensitivity(query: ArmHazardQuery, sums: StratumSums, grid: StratumGrid, slopes: Floats) -> Sensitivity:
    """``slopes`` (summaries, cells) are by the hazard, which a further event raises by 1 / n."""
    clock = query.baseline.overall
    exposure = np.where(sums.exposure > 0, sums.exposure, np.inf)
    per_cohort, rate = (
        np.repeat(own / exposure, np.diff(grid.cuts))
        for own in (np.add.reduceat(clock.table.events, grid.cuts[:-1]), sums.event_weight)
    )
    return Sensitivity(query, (slopes * per_cohort / np.maximum(clock.at_risk, 1)).T, rate)


def _influence(sensitivity: Sensitivity, response: Response) -> Floats:
    """(patients, summaries): weight times (events - expected), by cell, times what an event changes."""
    clock = sensitivity.query.baseline.overall
    expected = Exposure(clock, response, np.arange(len(clock.edges))).sum_within(
        sensitivity.per_event * sensitivity.rate[:, None]
    )
    observed = sensitivity.per_event[interval_of(response.stop, clock.edges)] * response.event[:, None]
    assert response.weight is not None
    return np.asarray(response.weight[:, None] * (observed - expected))
