"""Validation at the sites: how well the model predicts for patients who stay where they are."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fedsurv.analyses.census.counts import require_fine_counts
from fedsurv.analyses.sample import Sample
from fedsurv.arrays import Floats, Ints
from fedsurv.design.time_grid import fine_grid_of
from fedsurv.models.model import Model
from fedsurv.privacy.small_numbers import is_small, joined_intervals, rounded, rounded_to
from fedsurv.protocol.analysis import Procedure, Quotas, total_of
from fedsurv.protocol.layout import Reply, flatten, unflatten
from fedsurv.protocol.query import Sum, require, require_counts
from fedsurv.protocol.site import Site
from fedsurv.stats.calibration_slope import SlopeSums
from fedsurv.stats.censoring import CensoringCurve, Horizon, failed_and_lost, within_reach
from fedsurv.stats.curves import Curves
from fedsurv.stats.life_table import FineCounts, ProductLimit
from fedsurv.stats.response import Response
from fedsurv.stats.timegrid import merge_sparse
from fedsurv.stats.validation import (
    AT_HORIZON,
    RISK_BINS,
    CalibrationGroup,
    CalibrationSums,
    Measured,
    RatioSums,
    counts_by_risk,
)
from fedsurv.study import Outcome, Study

CALIBRATION_GROUPS = 10
FEWEST_PER_CALIBRATION_GROUP = 40


@dataclass(frozen=True)
class Performance:
    held_out: bool
    patients: int
    at_horizon: int  # the patients of those sites whose follow-up reaches it
    measures: dict[str, Measured]
    calibration: list[CalibrationGroup]
    exact: bool = True

    def rounded(self, floor: int) -> "Performance":
        """So that it gives no count of patients or events to within the floor."""
        groups = []
        for group in self.calibration:
            patients = round(rounded(group.patients, floor))
            observed = min(rounded(group.observed * patients, floor) / patients, 1)
            predicted = float(f"{group.predicted:.2g}")
            groups.append(CalibrationGroup.of(patients, predicted, observed, patients, group.from_risk))
        expected = sum(group.patients * group.predicted for group in groups)
        steps = dict.fromkeys(self.measures, 0.001) | {"observed_over_expected": floor / max(expected, 1)}
        return replace(
            self,
            at_horizon=self.patients if is_small(self.patients - self.at_horizon, floor) else self.at_horizon,
            measures={name: _rounded(each, steps[name]) for name, each in self.measures.items()},
            calibration=groups,
            exact=False,
        )


def _rounded(measured: Measured, step: float) -> Measured:
    if np.isnan(measured.value):
        return measured
    lower, upper = rounded_to(measured.lower, step, math.floor), rounded_to(measured.upper, step, math.ceil)
    return Measured(rounded_to(measured.value, step), float(f"{measured.se:.1g}"), lower, upper)


@dataclass(frozen=True)
class RiskCounts:
    fine: FineCounts
    by_risk: Floats  # (RISK_BINS,): those who can be scored at the horizon
    # Of those, at the horizon.
    failed: float
    event_free: float
    cases: Floats  # (1,) under competing risks, where ``fine`` counts both causes, and otherwise empty

    @staticmethod
    def of(response: Response, curves: Curves, outcome: Outcome, edges: Floats) -> "RiskCounts":
        by_risk = counts_by_risk(response, curves, outcome.horizon)
        failed, lost = failed_and_lost(response[within_reach(response, outcome.horizon)], outcome.horizon)
        fine = FineCounts.of(response.of_any_cause(), edges, delayed=bool(outcome.entry))
        cases = np.full(int(bool(outcome.competing_values)), 1.0 * response.event.sum())
        return RiskCounts(fine, by_risk, failed.sum(), int(np.sum(~failed & ~lost)), cases)

    @property
    def patients(self) -> int:
        return self.fine.table.patients

    def can_score(self, floor: int) -> bool:
        return bool(self.cases.min(initial=self.fine.table.events.sum()) >= floor)

    def cuts(self, floor: int) -> Ints:
        """The risk bins at which a new calibration group begins."""
        size = max(self.by_risk.sum() / CALIBRATION_GROUPS, FEWEST_PER_CALIBRATION_GROUP, floor)
        return merge_sparse(np.arange(RISK_BINS + 1.0), self.by_risk, size)[1:-1].astype(np.int64)

    def censoring(self, cohort: ProductLimit, floor: int) -> CensoringCurve | None:
        """The ``cohort``'s stands in for a subgroup's. None if few reach the horizon, or have an event."""
        if self.event_free < floor or is_small(self.failed, floor):
            return None
        is_fine = len(self.fine.table.events) == len(cohort.hazard)
        return CensoringCurve(ProductLimit.of(self.fine, cohort.edges) if is_fine else cohort)


@dataclass(frozen=True)
class RiskCountQuery(Sum[RiskCounts]):
    kind = "query.risk_counts"
    sentence = (
        "counts of the scored patients by predicted risk, and of their events and exits on the fine grid"
    )

    sample: Sample
    model: Model
    horizon: float | None = None  # one of the further ones

    @property
    def outcome(self) -> Outcome:
        outcome = self.sample.study.outcome
        return outcome.model_copy(update={"horizon": self.horizon}) if self.horizon else outcome

    @property
    def has_slope(self) -> bool:
        """On the patients that it was fitted to, that of an exact fit is one."""
        study = self.model.study
        is_apparent = study.method.exact and not self.held_out and not self.sample.is_new
        return not (self.horizon or study.classifies or is_apparent)

    def at_each_horizon(self) -> list["RiskCountQuery"]:
        further = [] if self.model.study.classifies else self.outcome.all_horizons[1:]
        return [self, *(replace(self, horizon=horizon) for horizon in further)]

    @property
    def held_out(self) -> bool:
        return self.sample.sizes.held_out >= self.sample.floor

    @property
    def edges(self) -> Floats:
        edges = self.sample.grid.overall.edges
        return edges[[0, -1]] if self.sample.subset.is_narrowed else edges

    def blank(self) -> RiskCounts:
        outcome = self.outcome
        fine = FineCounts.zeros(self.edges, delayed=bool(outcome.entry))
        return RiskCounts(fine, np.zeros(RISK_BINS), 0.0, 0.0, np.zeros(int(bool(outcome.competing_values))))

    def compute(self, site: Site) -> RiskCounts:
        return RiskCounts.of(*self.predictions(site), self.outcome, self.edges)

    def check(self, total: RiskCounts) -> None:
        require_fine_counts(total.fine)
        counts = np.append(total.by_risk, [total.by_risk.sum(), total.failed, total.event_free])
        require_counts(counts)
        require(counts <= total.patients, "no count is above the patients")
        if self.sample.census.same_sites:
            counted = self.sample.sizes.held_out if self.held_out else self.sample.patients
            require(total.patients == counted, "its patients were counted")

    def predictions(self, site: Site) -> tuple[Response, Curves]:
        rows = self.sample.rows(site).by_patient()
        cohort = rows.scored(self.held_out)
        return cohort.response, rows.cached("curves", self.model, lambda: self.model.curves(cohort.values))


@dataclass(frozen=True)
class Scoring:
    """All that a site needs to measure the model's performance."""

    query: RiskCountQuery
    counts: RiskCounts

    def at_site(self, site: Site) -> tuple[Response, Curves, Horizon]:
        response, curves = self.query.predictions(site)
        sample = self.query.sample
        censoring = self.counts.censoring(sample.census.grid.overall, sample.floor)
        return response, curves, Horizon.at_site(response, self.query.outcome.horizon, censoring)

    def ratio_sums(self, site: Site) -> RatioSums:
        unit = max(self.counts.patients, 1)  # so that a large site's sums fit in a share
        return site.frozen.cached(
            "ratios", self, lambda: RatioSums.of(*self.at_site(site), unit, pairs=not self.query.horizon)
        )

    def slope_sums(self, site: Site) -> SlopeSums:
        if not self.query.has_slope:
            return SlopeSums.zeros(wanted=False)
        return site.frozen.cached(
            "slope", self, lambda: SlopeSums.of(*self.query.predictions(site), self.query.outcome.horizon)
        )


@dataclass(frozen=True)
class ValidationSums:
    ratios: RatioSums
    calibration: CalibrationSums
    slope: SlopeSums

    def performance(self, patients: int, floor: int, cuts: Ints, *, held_out: bool) -> Performance:
        """Calibration groups are merged until none has few patients, with an event or without."""
        sums = self.calibration
        outcomes = np.array([sums.patients, sums.cases, sums.controls])
        edges = joined_intervals(outcomes, floor)
        merged = sums.merged(edges)
        first_bins = np.append(0, cuts)[edges[:-1]]
        measures = self.ratios.measures() | self.slope.measures()
        # Sites that do not reach the horizon can take most of its events with them.
        if too_few := is_small(outcomes.sum(axis=1), floor).any():
            measures |= dict.fromkeys(AT_HORIZON, Measured(np.nan, np.nan, np.nan, np.nan))
        shown = np.flatnonzero((merged.weight > 0) & ~too_few)
        return Performance(
            held_out=held_out,
            patients=patients,
            at_horizon=0 if too_few else round(sums.patients.sum()),
            measures=measures,
            calibration=[merged.group(int(number), int(first_bins[number])) for number in shown],
        )


@dataclass(frozen=True)
class ValidationQuery(Sum[ValidationSums]):
    kind = "query.validation"
    sentence = "sums for the C-index, AUC, Brier score and calibration"

    scoring: Scoring
    cuts: Ints

    def blank(self) -> ValidationSums:
        return ValidationSums(
            RatioSums.zeros(),
            CalibrationSums.zeros(len(self.cuts) + 1),
            SlopeSums.zeros(wanted=self.scoring.query.has_slope),
        )

    def compute(self, site: Site) -> ValidationSums:
        calibration = CalibrationSums.of(*self.scoring.at_site(site), self.cuts)
        return ValidationSums(self.scoring.ratio_sums(site), calibration, self.scoring.slope_sums(site))

    def check(self, total: ValidationSums) -> None:
        require_counts(total.calibration.patients)
        require(flatten(total.calibration) >= -1e-6, "weights and risks are not negative")


def scoring_quotas(study: Study) -> Quotas:
    return dict.fromkeys((RiskCountQuery, ValidationQuery), len(study.outcome.all_horizons))


def measure_performance(scoring: Scoring) -> Procedure[Performance | None]:
    counts = scoring.counts
    sample = scoring.query.sample
    if not counts.can_score(sample.floor):
        return None
    cuts = counts.cuts(sample.floor)
    sums = yield from total_of(ValidationQuery(scoring, cuts))
    performance = sums.performance(counts.patients, sample.floor, cuts, held_out=scoring.query.held_out)
    if scoring.query.horizon:  # two horizons can lie few events apart
        return performance.rounded(sample.floor)
    return safe_beside(sample, performance, on_training=not scoring.query.held_out)


def safe_beside(sample: Sample, performance: Performance, *, on_training: bool) -> Performance:
    """Rounded, if it would give a small count together with the curves and the cohort table."""
    census = sample.census
    horizon_is_safe = not sample.subset.is_narrowed and (
        census.grid.horizon in census.incidence_cuts if on_training else not census.comparison.other_horizon
    )
    # Where every term is a count, a calibration group is made of levels.
    covariates = sample.study.covariates
    by_levels = not sample.study.genes and all(term.is_count(covariates) for term in sample.design.terms)
    few_unscored = is_small(performance.patients - performance.at_horizon, sample.floor)
    return (
        performance
        if horizon_is_safe and not (by_levels or few_unscored)
        else performance.rounded(sample.floor)
    )


def performance_at_hand(
    predictions: dict[str, tuple[Response, Curves]], outcome: Outcome, floor: int, *, has_slope: bool
) -> tuple[Performance | None, dict[str, dict[str, Measured]]]:
    """As the sites would measure it, each with its own model. Also gives the figures by site."""
    edges = fine_grid_of(outcome).edges
    own_counts = {site: RiskCounts.of(*scored, outcome, edges) for site, scored in predictions.items()}
    counts = _total(list(own_counts.values()))
    if not counts.can_score(floor):
        return None, {}
    sums = {}
    for site, (response, curves) in predictions.items():
        horizon = Horizon.at_site(
            response, outcome.horizon, counts.censoring(ProductLimit.of(counts.fine, edges), floor)
        )
        sums[site] = ValidationSums(
            RatioSums.of(response, curves, horizon),
            CalibrationSums.of(response, curves, horizon, counts.cuts(floor)),
            SlopeSums.of(response, curves, outcome.horizon) if has_slope else SlopeSums.zeros(wanted=False),
        )
    by_site = {
        site: own.ratios.measures() | own.slope.measures()
        for site, own in sums.items()
        if own_counts[site].can_score(floor)
    }
    return _total(list(sums.values())).performance(
        counts.patients, floor, counts.cuts(floor), held_out=True
    ), by_site


def _total(replies: list[Reply]) -> Reply:
    return unflatten(replies[0], np.sum([flatten(reply) for reply in replies], axis=0))
