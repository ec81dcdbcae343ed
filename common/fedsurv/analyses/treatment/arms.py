"""The patients of each arm: counts first, and then the sums for their balance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedsurv.analyses.census.counts import count_unusual, why_unusable
from fedsurv.analyses.census.selection import known_counts
from fedsurv.analyses.sample import Sample
from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.design.knots import counts_by_value
from fedsurv.design.terms import FEW_VALUES, Number, expand, term_bounds
from fedsurv.design.time_grid import joined_cuts
from fedsurv.errors import InputError
from fedsurv.privacy.small_numbers import is_small
from fedsurv.protocol.analysis import Procedure, total_of
from fedsurv.protocol.query import Sum, require, require_counts
from fedsurv.protocol.site import Site
from fedsurv.stats.group_curve import GroupEstimate
from fedsurv.stats.timegrid import sum_by_interval
from fedsurv.study import Categorical, Numeric
from fedsurv.tables.cohort import Cohort

ARMS = (0, 1)  # the control, and the treated


def arm_of(sample: Sample, site: Site) -> Bools:
    """Whether each training patient is treated."""
    return np.asarray(sample.rows(site).training.values[:, sample.study.treatment] == 1)


def unweighted_curves(sample: Sample) -> dict[int, GroupEstimate]:
    """Those of both arms, if results give them for just these patients."""
    census = sample.census
    curves = census.level_curves.get(sample.study.treatment) if sample.study.treatment is not None else None
    has_both = curves and not sample.subset.is_subgroup and len(curves.estimates) == len(ARMS)
    return curves.estimates if curves and has_both else {}


@dataclass(frozen=True)
class ArmCounts:
    patients: float
    events: dict[int, Floats]  # by cause, between its cuts
    cells: dict[int, Floats]  # by covariate: at each level and then without one, or by value
    spread: dict[int, Floats]  # by number: those for whom it is known, not zero, and unusual


@dataclass(frozen=True)
class ArmQuery(Sum[dict[int, ArmCounts]]):
    kind = "query.arms"
    sentence = "by arm, counts of patients by one covariate at a time, and of events on the merged time grid"

    sample: Sample

    def blank(self) -> dict[int, ArmCounts]:
        width = len(self.sample.study.covariates)
        return dict.fromkeys(
            ARMS, self._counts(Cohort.of(np.zeros((0, width)), np.zeros(0), np.zeros(0, dtype=bool)))
        )

    def compute(self, site: Site) -> dict[int, ArmCounts]:
        treated = arm_of(self.sample, site)
        return {arm: self._counts(self.sample.rows(site).training[treated == arm]) for arm in ARMS}

    def check(self, total: dict[int, ArmCounts]) -> None:
        require_counts(total)
        require(sum(own.patients for own in total.values()) == self.sample.patients, "the arms add up")

    def _counts(self, cohort: Cohort) -> ArmCounts:
        sample = self.sample
        events = {
            cause: sum_by_interval(
                cohort.time, cohort.response.cause == cause, own.grid.overall.edges[own.counted]
            )
            for cause, own in sample.by_cause.items()
        }
        cells, spread = {}, {}
        for at, covariate in enumerate(sample.study.covariates.values()):
            own = cohort.values[:, at]
            known = known_counts(own, covariate)
            if isinstance(covariate, Numeric):
                # In a subgroup a value that is also in another would be that of a patient in both.
                cells[at] = np.zeros(0) if sample.subset.is_narrowed else counts_by_value(own, covariate)
                spread[at] = np.append(known, [np.sum(abs(own) > 0), count_unusual(own, sample.floor)])
            else:
                cells[at] = np.append(known, len(own) - known.sum())
        return ArmCounts(len(cohort), events, cells, spread)


@dataclass(frozen=True)
class Arms:
    sample: Sample
    counts: dict[int, ArmCounts]

    @cached_property
    def levels(self) -> list[tuple[int, tuple[int, ...]]]:
        """Each covariate's cells, merged until neither arm has few in one. The last is of the missing."""
        floor = self.sample.floor
        rows: list[tuple[int, tuple[int, ...]]] = []
        for at, covariate in enumerate(self.sample.study.covariates.values()):
            if isinstance(covariate, Categorical) and at != self.sample.study.treatment:
                counts = np.array([self.counts[arm].cells[at] for arm in ARMS])
                totals = counts.sum(axis=0)
                # The cohort table merges some cells, whose arms would add up to what it hides.
                group = self.sample.census.counts.group_of_cell(at, floor)
                merged = is_small(counts, floor).any(axis=0) | (np.bincount(group)[group] > 1)
                for cell in np.argsort(totals, kind="stable"):
                    merged[cell] |= (
                        bool(totals[cell]) and is_small(counts[:, merged].sum(axis=1), floor).any()
                    )
                groups: list[tuple[int, ...]] = [
                    (cell,) for cell in np.flatnonzero(~merged & (totals > 0)).tolist()
                ]
                groups += [tuple(np.flatnonzero(merged).tolist())] if totals[merged].any() else []
                rows += [(at, cells) for cells in sorted(groups) if len(groups) > 1]
        return rows

    @cached_property
    def numbers(self) -> list[Number]:
        """Those whose mean and spread can be given for each arm."""
        census = self.sample.census
        floor = census.floor

        def is_safe(at: int) -> bool:
            spreads = [self.counts[arm].spread[at] for arm in ARMS]
            few_values = [
                own[own > 0]
                for arm in ARMS
                if np.count_nonzero(own := self.counts[arm].cells[at]) <= FEW_VALUES
            ]
            small = [is_small(own, floor).any() for own in few_values]
            return not (any(why_unusable(own[0], own[1], own[2], floor) for own in spreads) or any(small))

        return [term for term in census.terms if isinstance(term, Number) and is_safe(term.covariate)]

    def summed_events(self, cause: int, least_events: Ints) -> Floats:
        """(arms, intervals): those that weights are summed over. A few past the last horizon are cut."""
        own = self.sample.by_cause[cause]
        events = np.array([self.counts[arm].events[cause] for arm in ARMS])
        later = own.counted[:-1] >= max(own.grid.horizons)
        return np.asarray(events * ~(later & is_small(events[:, later].sum(axis=1) / least_events, 1).any()))

    def common_cuts(self, cause: int, least_events: Ints) -> Ints:
        """Between which neither arm has few events. All weighted sums keep to them, against subtraction."""
        own = self.sample.by_cause[cause]
        # Scaled so that both arms have one floor.
        events = self.summed_events(cause, least_events) * least_events[::-1, None]
        return joined_cuts(own.counted, events, int(least_events.prod()), own.grid.horizons)


@dataclass(frozen=True)
class BalanceSums:
    """Each has shape (arms, 2, ...): without weights, and with them."""

    patients: Floats
    squared_weights: Floats
    levels: Floats  # by row of ``Arms.levels``
    numbers: Floats  # (arms, 2, 3, numbers): those with a value, its sum, and that of its square


@dataclass(frozen=True)
class Balance:
    arms: Arms
    sums: BalanceSums

    def means_and_variances(self) -> tuple[Floats, Floats]:
        """Of the numbers: (arms, 2, numbers)."""
        low, high = term_bounds(self.arms.sample.study.covariates, self.arms.numbers)
        known, total, squares = np.moveaxis(self.sums.numbers, 2, 0)
        mean = total / known
        variance = np.maximum(squares / known - mean**2, 0) * known[:, :1] / np.maximum(known[:, :1] - 1, 1)
        return low + mean * (high - low), variance * (high - low) ** 2


@dataclass(frozen=True)
class BalanceQuery(Sum[BalanceSums]):
    """Under multiple imputation each patient has their mean weight."""

    kind = "query.balance"
    sentence = "by arm, the sum and the sum of squares of each covariate, with and without weights"

    sample: Sample  # with any weights
    arms: Arms

    def blank(self) -> BalanceSums:
        arms = self.arms
        return BalanceSums(
            np.zeros((2, 2)),
            np.zeros((2, 2)),
            np.zeros((2, 2, len(arms.levels))),
            np.zeros((2, 2, 3, len(arms.numbers))),
        )

    def compute(self, site: Site) -> BalanceSums:
        sample = self.sample
        values = sample.rows(site).training.values
        weight = np.ones(len(values))
        if sample.weighting:
            weight = np.mean([sample.weighting.of(site, table) for table in range(sample.tables)], axis=0)
        treated = arm_of(sample, site)
        weights = np.array([[treated == arm, (treated == arm) * weight] for arm in ARMS])
        cells = {
            at: len(own.levels)
            for at, own in enumerate(sample.study.covariates.values())
            if isinstance(own, Categorical)
        }
        levels = [np.isin(np.nan_to_num(values[:, at], nan=cells[at]), own) for at, own in self.arms.levels]
        low, high = term_bounds(sample.study.covariates, self.arms.numbers)
        units = (expand(values, self.arms.numbers) - low) / (high - low)
        powers = [~np.isnan(units), np.nan_to_num(units), np.nan_to_num(units) ** 2]
        return BalanceSums(
            weights.sum(axis=2),
            np.sum(weights**2, axis=2),
            weights @ np.reshape(levels, (len(levels), len(values))).T,
            np.stack([weights @ power for power in powers], axis=2),
        )

    def check(self, total: BalanceSums) -> None:
        require(total.patients > 0, "each arm has patients")
        require(total.numbers[:, :, 0] > 0, "each arm has values")


def count_arms(sample: Sample) -> Procedure[Arms]:
    counts = yield from total_of(ArmQuery(sample))
    if min(own.patients for own in counts.values()) < sample.floor:
        raise InputError(f"fewer than {sample.floor} of its patients are in one of the arms")
    return Arms(sample, counts)


def measure_balance(sample: Sample, arms: Arms) -> Procedure[Balance]:
    return Balance(arms, (yield from total_of(BalanceQuery(sample, arms))))
