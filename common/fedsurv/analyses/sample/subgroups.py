"""Which analyses of a plan may go on: no sum of theirs may differ by a few patients from any other."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fedsurv.analyses.census import Census
from fedsurv.analyses.census.counts import causes_of
from fedsurv.analyses.census.groups import Group, GroupDifferenceQuery, among_frozen, close_to_earlier
from fedsurv.arrays import Bools, Floats
from fedsurv.design.cells import columns_of
from fedsurv.design.terms import Indicator
from fedsurv.privacy.overlaps import SPARE_ROWS, Span, residuals_and_sketch
from fedsurv.privacy.small_numbers import is_small
from fedsurv.protocol.analysis import Procedure, Quotas, Run, together, total_of
from fedsurv.protocol.query import Sum, require_counts
from fedsurv.protocol.site import Site
from fedsurv.stats.response import CENSORED
from fedsurv.study import Categorical, Study
from fedsurv.study.variables import Cut

Members = Callable[[Site], Bools]  # among the selected training patients


@dataclass(frozen=True)
class Overlaps:
    residuals: Floats
    small_at_a_site: Floats
    sketches: Floats


@dataclass(frozen=True)
class OverlapQuery(Sum[Overlaps]):
    kind = "query.overlaps"
    sentence = (
        "whether the patients and events of each subgroup, band and period differ enough from all the "
        "others', from counts that stop at the floor"
    )

    sets: list[Members]
    floor: int

    def blank(self) -> Overlaps:
        sets = len(self.sets)
        return Overlaps(np.zeros(sets), np.zeros(sets), np.zeros((sets, sets + SPARE_ROWS)))

    def compute(self, site: Site) -> Overlaps:
        residuals, sketches = residuals_and_sketch(np.array([own(site) for own in self.sets]), self.floor)
        return Overlaps(residuals, 1.0 * is_small(residuals, self.floor), sketches)

    def check(self, total: Overlaps) -> None:
        require_counts(total)


@dataclass(frozen=True)
class Vetting:
    refusals: dict[str, str]  # by analysis
    exact_events: set[str]  # the analyses whose events results may count exactly


def vetting_quotas(study: Study) -> Quotas:
    if not any(groups_of(study.cohort, each.as_followed) for each in study.each_analysis().values()):
        return {}
    return {
        OverlapQuery: (2 + len(causes_of(study.outcome))) * len(study.each_analysis()),
        GroupDifferenceQuery: 2,
    }


def is_narrowed(cohort: Study, study: Study) -> bool:
    return study.method.where != cohort.method.where or study.outcome.max_time < cohort.outcome.max_time


def groups_of(cohort: Study, study: Study) -> list[Group]:
    """Those that an analysis sums over, beyond the cohort and its levels. Its own patients come first."""
    end = study.outcome.max_time
    cuts = (each for formula in study.formulas for each in formula.variables if isinstance(each, Cut))
    within = [Group(study, end, band) for cut in dict.fromkeys(cuts) for band in columns_of(cut)]
    if study.treatment is not None and is_narrowed(cohort, study):
        within += [Group(study, end, Indicator(covariate=study.treatment, level=arm)) for arm in (0, 1)]
    within += [Group(study, time) for time in study.split_times]
    return [Group(study, end), *within] if within or is_narrowed(cohort, study) else []


def vet(run: Run, census: Census, studies: dict[str, Study]) -> Procedure[Vetting]:
    """An earlier analysis goes before a later one. Events are checked only for those whose patients pass."""
    groups = {name: own for name, study in studies.items() if (own := groups_of(census.study, study))}
    if not groups:
        return Vetting({}, set(studies))
    listed = [(name, group) for name, own in groups.items() for group in own]
    earlier = yield from close_to_earlier(run, census.selection, [group for _, group in listed])
    refusals: dict[str, str] = {}
    for at, how in earlier.items():
        name, group = listed[at]
        refusals.setdefault(name, f"{_named(census, group)} differ {how}")
    inexact: set[str] = set()
    if groups := {name: own for name, own in groups.items() if name not in refusals}:
        within, inexact = yield from _within_plan(run, census, groups)
        refusals |= within
    kept = [group for name, group in listed if name not in refusals]

    def note(site: Site) -> None:
        members = (among_frozen(census.selection, site, kept, events=events) for events in (False, True))
        site.history.note_groups(run.earlier, *members)

    run.at_site(note)
    return Vetting(refusals, set(studies) - inexact)


def _within_plan(
    run: Run, census: Census, groups: dict[str, list[Group]]
) -> Procedure[tuple[dict[str, str], set[str]]]:
    selection = census.selection
    floor = census.floor
    counted = _counted(census, groups)
    sets = {name: [partial(group.members, selection) for group in own] for name, own in groups.items()}
    close = yield from _close_sets(run, counted, sets)
    refusals = {
        name: f"{_named(census, groups[name][at])} are fewer than {floor}, or differ by so few from other "
        "groups of the study, alone or together. That would give those patients away. Move a bound, or if a "
        "few lack a value, take them in with `or COLUMN is missing`"
        for name, at in close.items()
    }
    groups = {name: own for name, own in groups.items() if name not in refusals}
    if not groups:
        return refusals, set()

    everyone = Group(census.study, census.study.outcome.max_time)

    def by_outcome(cause: int) -> Procedure[dict[str, int]]:
        def having(group: Group, site: Site) -> Bools:
            if cause != CENSORED:
                return group.with_event(selection, site, cause)
            ended = [group.with_event(selection, site, each) for each in causes]
            return np.asarray(group.members(selection, site) & ~np.any(ended, axis=0))

        def counted_having(members: Members, site: Site) -> Bools:
            return members(site) & having(everyone, site)

        sets = {
            name: [partial(having, group) for group in own if not group.band] for name, own in groups.items()
        }
        among = {name: [partial(counted_having, each) for each in own] for name, own in counted.items()}
        return _close_sets(run, among, sets)

    causes = causes_of(census.study.outcome)
    without, *with_event = yield from together(*map(by_outcome, [CENSORED, *causes]))
    for what, close in zip(("events", "competing events"), with_event, strict=False):
        for name, at in close.items():
            end = [group for group in groups[name] if not group.band][at].end
            if end < everyone.end or groups[name][0].study.split_times:
                refusals[name] = (
                    f"its {what} up to {end:g} are fewer than {floor}, or differ by so few from those of "
                    "another period or analysis. That would give those patients away. Move censor_at or "
                    "split_times"
                )
    ends_early = {name for name, own in groups.items() if own[0].end < everyone.end}
    return refusals, ends_early.union(without, *with_event)


def _close_sets(
    run: Run, counted: Mapping[str, Sequence[Members]], sets: Mapping[str, Sequence[Members]]
) -> Procedure[dict[str, int]]:
    """By analysis, the first of its sets that is neither safely new nor made of accepted ones.

    Later sets were measured against a refused one too, so after a second refusal they are asked again.
    """
    close: dict[str, int] = {}
    while True:
        going = {name: () if name in close else sets.get(name, ()) for name in counted}
        listed = [each for name, own in going.items() for each in (*counted[name], *own)]
        total = yield from total_of(OverlapQuery(listed, run.floor))
        is_new = (total.residuals >= run.floor) & ((total.small_at_a_site == 0) | run.masked)
        measured = zip(is_new, total.sketches, strict=True)
        span = Span()
        found: dict[str, int] = {}
        for name, own in going.items():
            for new, sketch in itertools.islice(measured, len(counted[name])):
                span = span.with_set(sketch) if new else span
            wider = span
            for at, (new, sketch) in enumerate(itertools.islice(measured, len(own))):
                if not (new or wider.holds(sketch)):
                    found.setdefault(name, at)
                wider = wider.with_set(sketch)
            span = span if name in found else wider
        close |= itertools.islice(found.items(), 1)
        if len(found) < 2:
            return close


def _counted(census: Census, groups: dict[str, list[Group]]) -> dict[str, list[Members]]:
    """The sets that the cohort table counts, each with the first analysis that divides by its covariate."""

    def level(at: int, code: int, site: Site) -> Bools:
        return np.asarray(census.by_interval.group_of(at, census.rows(site).training.values[:, at]) == code)

    def known(at: int, site: Site) -> Bools:
        return np.asarray(~np.isnan(census.rows(site).training.values[:, at]))

    def of_covariate(at: int) -> list[Members]:
        cells = census.counts.cells(at)
        if isinstance(list(census.study.covariates.values())[at], Categorical):
            codes = np.unique(census.counts.group_of_cell(at, census.floor)[cells > 0])
            return [partial(level, at, code) for code in codes.tolist()]
        return [partial(known, at)] if cells.min() >= census.floor else []

    sets: dict[str, list[Members]] = {}
    seen: set[int] = set()
    for name, own in groups.items():
        study = own[0].study
        named = set(study.condition.covariates if study.condition else ())
        named |= set() if study.treatment is None else {study.treatment}
        sets[name] = [each for at in sorted(named - seen) for each in of_covariate(at)]
        seen |= named
    next(iter(sets.values())).insert(0, lambda site: np.ones(len(census.rows(site).training), dtype=bool))
    return sets


def _named(census: Census, group: Group) -> str:
    return f"its patients with {group.band.name(census.study.covariates)}" if group.band else "its patients"
