"""The patients, terms and intervals of one analysis, within the cohort that the census counted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedsurv.analyses.census import Census, require_enough, require_few_terms
from fedsurv.analyses.census.counts import causes_of
from fedsurv.analyses.census.groups import Group
from fedsurv.analyses.census.moments import MomentQuery
from fedsurv.analyses.imputation import Imputations
from fedsurv.analyses.sample.counts import EventQuery, SampleQuery, Sizes, ValueQuery
from fedsurv.analyses.sample.subgroups import is_narrowed
from fedsurv.analyses.sample.terms import designs_of, moments_of, usable_terms
from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.design.design import Design
from fedsurv.design.knots import unplaced, with_knots
from fedsurv.design.time_grid import TimeGrid, joined_cuts, stratum_grid
from fedsurv.errors import InputError
from fedsurv.privacy.small_numbers import Limits, is_small
from fedsurv.protocol.analysis import Procedure, Quotas, together, total_of
from fedsurv.protocol.query import require, require_counts
from fedsurv.protocol.site import Rows, Site
from fedsurv.stats.baseline import Baseline
from fedsurv.stats.exposure import Subdistribution
from fedsurv.stats.life_table import ProductLimit
from fedsurv.stats.response import EVENT, Response
from fedsurv.stats.timegrid import sums_between
from fedsurv.study import Study

# A subgroup's events are counted in intervals that hold about this many floors of them.
SUBGROUP_INTERVAL = 2


@dataclass(frozen=True)
class Subset:
    """The rows of one analysis."""

    census: Census
    study: Study

    @cached_property
    def is_narrowed(self) -> bool:
        return is_narrowed(self.census.study, self.study)

    @property
    def is_subgroup(self) -> bool:
        return self.study.method.where != self.census.study.method.where

    def rows(self, site: Site) -> Rows:
        everyone = self.census.selection.rows(site)
        if not self.is_narrowed:
            return everyone
        return everyone.cached(
            "subset", self, lambda: everyone.each(lambda cohort: cohort.within(self.study))
        )

    def among_cohort(self, site: Site) -> Bools:
        """By training patient."""
        return Group(self.study, self.study.outcome.max_time).members(self.census.selection, site)


@dataclass(frozen=True)
class Events:
    """Of one cause. Both counts are by stratum, and between the cuts ``counted``."""

    grid: TimeGrid
    counted: Ints
    events: dict[int, Floats]
    first_events: dict[int, Floats]

    def between(self, cuts: Ints) -> "Events":
        events, first = (
            {stratum: sums_between(own, self.counted, cuts) for stratum, own in each.items()}
            for each in (self.events, self.first_events)
        )
        return Events(self.grid, cuts, events, first)


@dataclass(frozen=True)
class Weighting:
    of: Callable[[Site, int], Floats]  # the training rows, for each imputation
    largest: float
    least_events: Ints  # in an interval of each arm


@dataclass(frozen=True)
class Sample:
    subset: Subset
    sizes: Sizes
    design: Design  # as it is fitted
    stored_design: Design
    by_cause: dict[int, Events]  # those that any patient has
    notices: list[str]
    has_repeats: bool = False  # whether a patient has more than one event
    is_incomplete: bool = False  # whether one lacks a value that the model uses
    exact_events: bool = True  # whether results may count them exactly
    is_new: bool = False  # whether the model was fitted to others
    imputations: Imputations | None = None
    weighting: Weighting | None = None

    @property
    def census(self) -> Census:
        return self.subset.census

    @property
    def study(self) -> Study:
        return self.subset.study

    @property
    def limits(self) -> Limits:
        return self.census.limits

    @property
    def floor(self) -> int:
        return self.census.floor

    @property
    def grid(self) -> TimeGrid:
        return self.by_cause[EVENT].grid

    @property
    def patients(self) -> int:
        return round(self.sizes.patients)

    def events(self, cause: int = EVENT) -> int:
        return int(self.sizes.events[cause - EVENT])

    def rows(self, site: Site) -> Rows:
        return self.subset.rows(site)

    @property
    def is_filled_in(self) -> bool:
        """With means, after which the usual errors do not hold."""
        return self.is_incomplete and self.study.missing == "impute"

    @property
    def tables(self) -> int:
        """How many times the model is fitted."""
        return self.imputations.count if self.imputations and self.is_incomplete else 1

    def values(self, site: Site, table: int) -> Floats:
        """Of the training rows, completed by that imputation if there are any."""
        if not (self.imputations and self.is_incomplete):
            return self.rows(site).training.values
        completed = self.imputations.completed(site, table)
        return completed[self.subset.among_cohort(site)] if self.subset.is_narrowed else completed

    def response(self, site: Site, cause: int, table: int) -> Response:
        """Of the training rows, with that cause as the event, and with any weights."""
        response = self.rows(site).training.response.of_cause(cause)
        return replace(response, weight=self.weighting.of(site, table)) if self.weighting else response

    @property
    def least_events(self) -> int:
        """In an interval. Under weights, enough that no patient outweighs the others."""
        return int(self.weighting.least_events.max()) if self.weighting else self.floor

    def baseline(self, cause: int, least_events: int = 0) -> Baseline:
        own = self.by_cause[cause]
        preferred = own.grid.horizons if needs_own_counts(self.census.study, self.study) else []
        least_events = max(self.least_events, least_events)
        grids = {
            stratum: stratum_grid(own.counted, events, own.first_events[stratum], least_events, preferred)
            for stratum, events in own.events.items()
        }
        return Baseline(own.grid.overall, own.grid.cuts, grids, self.floor, not self.subset.is_narrowed)

    @cached_property
    def largest_features(self) -> Floats:
        """Among n patients no feature is beyond sqrt(n), if it was standardised over just those values."""
        design = self.design
        if not needs_own_counts(self.census.study, self.study) and not self.imputations:
            return np.full(design.width, np.sqrt(self.patients))
        ranges = np.array([term.bounds(self.study.covariates).range for term in design.terms])
        return np.asarray(10 * abs(ranges.T - design.centre).max(axis=0) / design.scale)

    def require_patients(self, patients: float) -> None:
        require_counts(patients)
        require(
            patients == self.patients if self.census.same_sites else patients > 0, "its patients were counted"
        )


def needs_own_counts(cohort: Study, study: Study) -> bool:
    """Otherwise the census has all that it needs."""
    method = study.method
    is_plain = study.outcome.is_plain and not (method.formula or method.periods or method.exposure[0])
    return not (is_plain and method == cohort.method)


def sample_quotas(cohort: Study, study: Study) -> Quotas:
    if not needs_own_counts(cohort, study):
        return {}
    quotas: Quotas = {ValueQuery: 1} if unplaced(study.formula) else {}
    return quotas | {SampleQuery: 1, MomentQuery: 1, EventQuery: len(causes_of(study.outcome))}


def whole_cohort(census: Census, design: Design | None = None) -> Sample:
    """With every covariate as it is, or else a stored model's ``design``."""
    counts = census.counts
    grid = census.grid
    if not (census.terms or census.study.genes or design):
        raise InputError(" ".join(["no covariate is left.", *census.without_terms]))
    at_horizon = np.array([counts.fine.table.events[: grid.horizon].sum(), counts.lost_before_horizon])
    sizes = Sizes(counts.patients, counts.held_out, np.array([counts.events]), counts.by_stratum, at_horizon)
    designs = (
        (design, design)
        if design
        else designs_of(census, census.study, census.terms, census.moments, census.selection.left_out)
    )
    events = census.intervals.stratum_events
    return Sample(
        Subset(census, census.study),
        sizes,
        *designs,
        by_cause={EVENT: Events(grid, grid.cuts, events, events)},
        notices=census.without_terms + _notices(census.study, sizes, census.floor),
        is_new=bool(design),
        is_incomplete=any(counts.cells(at)[-1] for at in counts.known),
    )


def take_sample(census: Census, study: Study, *, sparse: bool) -> Procedure[Sample]:
    """``study`` is one analysis, as it is followed. A ``sparse`` fit limits its own terms."""
    if not needs_own_counts(census.study, study):
        return whole_cohort(census)
    floor = census.floor
    subset = Subset(census, study)
    formula = study.formula
    if covariates := unplaced(formula):
        by_value = yield from total_of(ValueQuery(study, subset.rows, covariates))
        formula = with_knots(formula, study.covariates, by_value, floor)
    query = SampleQuery(study, formula, subset.rows, floor)
    counts = yield from total_of(query)
    sizes = counts.sizes
    _require_events(study, sizes, counts.with_event, floor)
    terms, left_out, notices = usable_terms(query, counts)
    genes = int(np.sum(census.counts.sites_lacking_gene == 0))
    if not (terms or genes):
        raise InputError(" ".join(["no covariate is left.", *notices]))
    if not sparse:
        require_few_terms(len(terms) + genes, round(sizes.patients), census.limits)
    notices += _notices(study, sizes, floor)

    causes = [cause for cause, events in zip(causes_of(study.outcome), sizes.events, strict=True) if events]
    moments, *events = yield from together(
        moments_of(census, subset.rows, terms), *(_count_events(subset, sizes, cause) for cause in causes)
    )
    return Sample(
        subset,
        sizes,
        *designs_of(census, study, terms, moments, left_out),
        by_cause=dict(zip(causes, events, strict=True)),
        notices=notices,
        has_repeats=bool(counts.repeats),
        is_incomplete=bool(counts.incomplete),
    )


def _count_events(subset: Subset, sizes: Sizes, cause: int) -> Procedure[Events]:
    """A subgroup is never counted on the fine grid, where an event in two of them is one patient's."""
    census = subset.census
    study = subset.study
    grid = replace(census.grid, study=study)
    cells = np.arange(len(grid.overall.edges))
    first_events = sums_between(grid.overall.table.events, cells, grid.cuts)
    if own := census.counts.by_cause.get(cause):
        clock = ProductLimit.of(own, grid.overall.edges)
        if study.method.subdistribution:
            clock = Subdistribution(clock.edges, clock.table, clock.order, grid.overall)
        cuts = stratum_grid(
            grid.cuts,
            sums_between(own.table.events, cells, grid.cuts),
            first_events,
            census.floor,
            grid.horizons,
        ).cuts
        if study.method.exact:  # a network's intervals are those of both causes together
            grid = replace(grid, cuts=cuts, shown=np.intersect1d(grid.shown, cuts))
        grid = replace(grid, overall=clock)
    counted = grid.cuts
    if subset.is_subgroup:
        events = sums_between(grid.overall.table.events, cells, counted)
        followed = events[grid.edges[:-1] < study.outcome.max_time].sum()
        size = SUBGROUP_INTERVAL * census.floor * followed // sizes.events[cause - EVENT]
        counted = joined_cuts(counted, events, int(size), grid.horizons)
    events, first = yield from total_of(EventQuery(study, subset.rows, cause, grid.overall.edges[counted]))
    strata = np.flatnonzero(sizes.by_stratum >= census.floor).tolist()
    return Events(grid, counted, {at: events[at] for at in strata}, {at: first[at] for at in strata})


def _require_events(study: Study, sizes: Sizes, with_event: Floats, floor: int) -> None:
    """``with_event`` has patients, by cause and period."""
    if not sizes.patients:
        raise InputError("no patient meets its condition")
    if not with_event[0].any():
        raise InputError("none of its patients has an event")
    require_enough(sizes.by_stratum, with_event[0].max(), floor)
    for cause, period in np.argwhere(is_small(with_event, floor))[:1]:
        when = f" in period {period + 1} of split_times" * bool(study.split_times)
        raise InputError(
            f"fewer than {floor} of its patients have {'a competing' if cause else 'an'} event{when}, "
            "and a fit would give them away"
        )


def _notices(study: Study, sizes: Sizes, floor: int) -> list[str]:
    """Raises InputError where a logistic model cannot be fitted."""
    notices = []
    if is_small(sizes.by_stratum, floor).any():
        notices.append(f"Strata with fewer than {floor} patients predict with the others' mean baseline.")
    if not study.classifies:
        return notices
    cases, lost = sizes.at_horizon
    controls = sizes.patients - lost - cases
    if not controls:
        raise InputError("no patient is followed to outcome.horizon, so a logistic model cannot be fitted")
    if is_small(np.array([cases, controls]), floor).any():
        few = "have an event by" if cases < controls else "are followed to"
        raise InputError(
            f"fewer than {floor} patients {few} outcome.horizon, "
            "and a logistic model would give them away. Choose another horizon"
        )
    if lost:
        notices.append(
            "Some training patients were censored before the horizon. "
            "They do not count as events; the others are weighted for them."
        )
    return notices
