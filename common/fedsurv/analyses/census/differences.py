"""The comparison with earlier runs. Two sums that differ by a few patients would give those patients away."""

from dataclasses import dataclass, field, replace

import numpy as np

from fedsurv.analyses.census.selection import Selection
from fedsurv.arrays import Bools, Floats
from fedsurv.errors import InputError
from fedsurv.privacy.small_numbers import is_small
from fedsurv.protocol.analysis import Procedure, Run, total_of
from fedsurv.protocol.history import (
    AS_READ,
    BEFORE_SELECTION,
    EVERYONE,
    PAIRS,
    TRAINED_ON,
    VIEWS,
    Key,
    Part,
    RunNotes,
    Trait,
)
from fedsurv.protocol.messages import EarlierRun
from fedsurv.protocol.query import Sum, require_counts
from fedsurv.protocol.site import Site

NOW, THEN = np.array(PAIRS).T


def _by_part() -> Floats:
    return np.zeros(len(Part))


@dataclass(frozen=True)
class Noted:
    """From an earlier run's notes. Every site that holds them adds the same."""

    sites: float = 0
    sizes: Floats = field(default_factory=_by_part)
    departed_min_cohort: float = 0
    points: float = 0
    same_outcome: float = 0
    gave_figures: float = 0


@dataclass(frozen=True)
class Sites:
    """Some of the sites, taken together."""

    count: float = 0
    sizes: Floats = field(default_factory=_by_part)
    unallowed: float = 0  # those that allow no small change
    min_cohort: float = 0


@dataclass(frozen=True)
class Differing:
    """The patients who differ, at sites that hold the earlier run's record."""

    by_view: Floats  # VIEWS
    by_covariate: Floats


@dataclass(frozen=True)
class Difference:
    """From one earlier run."""

    differing: Differing
    unallowed: Differing  # at the sites that allow no small change
    holders: Sites = field(default_factory=Sites)  # with their sizes then
    unrecorded: Sites = field(default_factory=Sites)  # they took part, but have no record of it
    joined: Sites = field(default_factory=Sites)
    noted: Noted = field(default_factory=Noted)


@dataclass(frozen=True)
class Differences:
    sizes: Floats  # (parts,): now
    by_run: dict[int, Difference]


@dataclass(frozen=True)
class DifferenceQuery(Sum[Differences]):
    kind = "query.differences"
    sentence = "the number of patients, and of those who differ from each earlier run's, up to the floor"

    selection: Selection
    run: Run
    pairs: Bools  # those of PAIRS that are judged

    def blank(self) -> Differences:
        return Differences(_by_part(), dict.fromkeys(range(len(self.run.earlier)), self._none()))

    def compute(self, site: Site) -> Differences:
        parts = self.selection.parts(site)
        site.history.require_apart(parts, self.pairs, self.run.floor)
        sizes = parts.sum(axis=1, dtype=np.float64)
        by_run = [self._difference(site, earlier, parts, sizes) for earlier in self.run.earlier]
        return Differences(sizes, dict(enumerate(by_run)))

    def check(self, total: Differences) -> None:
        require_counts(total)

    def _difference(self, site: Site, earlier: EarlierRun, parts: Bools, sizes: Floats) -> Difference:
        unallowed = not site.history.allows_small_change
        recalled = site.history.recall(earlier, parts, self.run.floor)
        if not recalled:
            own = Sites(1, sizes, unallowed, site.limits.min_cohort)
            took_part = site.name in earlier.sites
            return replace(self._none(), unrecorded=own) if took_part else replace(self._none(), joined=own)
        noted = Noted()
        if notes := recalled.notes:
            departed = [least for name, least in notes.min_cohort.items() if name not in self.run.sites]
            noted = Noted(
                sites=len(notes.min_cohort),
                sizes=np.array(notes.sizes, dtype=np.float64),
                departed_min_cohort=max(departed, default=0),
                points=len(notes.points),
                same_outcome=recalled.same_outcome,
                gave_figures=recalled.gave_figures,
            )
        differing = Differing(recalled.apart, recalled.changed)
        return Difference(
            differing,
            differing if unallowed else self._none().unallowed,
            Sites(1, recalled.sizes),
            noted=noted,
        )

    def _none(self) -> Difference:
        nobody = Differing(np.zeros(VIEWS), np.zeros(len(self.selection.study.covariates)))
        return Difference(nobody, nobody)


@dataclass(frozen=True)
class Comparison:
    sizes: Floats  # (parts,)
    # The earlier runs with the same patients and times, each with how many points its curves gave.
    same_follow_up: dict[EarlierRun, int]
    other_horizon: bool  # whether the same patients were scored at another before
    hides_sites: bool  # whether a site cannot compare its own figures with an earlier run's


def compare_with_earlier(run: Run, selection: Selection, *, before_selection: bool) -> Procedure[Comparison]:
    """Raises InputError if any difference is small."""
    pairs = BEFORE_SELECTION if before_selection else ~BEFORE_SELECTION
    total = yield from total_of(DifferenceQuery(selection, run, pairs))
    same_follow_up = {}
    other_horizon = hides_sites = False
    for number, difference in total.by_run.items():
        if not difference.holders.count:
            continue
        counts = _judge(run, run.earlier[number], difference, total.sizes, pairs)
        same = counts[TRAINED_ON, :, Trait.PRESENCE] == 0
        if same[Key.FOLLOW_UP] or (same.any() and difference.noted.same_outcome):
            same_follow_up[run.earlier[number]] = int(difference.noted.points // difference.holders.count)
        hides_sites |= bool(difference.unrecorded.count and difference.noted.gave_figures)
        other_horizon |= bool(counts[TRAINED_ON, same, Trait.STATUS_AT_HORIZON].any())
    return Comparison(total.sizes, same_follow_up, other_horizon, hides_sites)


def enter_in_history(run: Run, selection: Selection, comparison: Comparison) -> None:
    min_cohort = {name: limits.min_cohort for name, limits in run.site_limits.items()}
    notes = RunNotes(min_cohort=min_cohort, sizes=comparison.sizes.tolist())
    run.at_site(lambda site: site.history.begin(run.earlier, selection.parts(site), notes, run.floor))


def _judge(run: Run, earlier: EarlierRun, difference: Difference, sizes: Floats, pairs: Bools) -> Floats:
    """Gives the patients who differ at all sites together, in the shape VIEWS."""
    floor = run.floor
    noted = difference.noted
    holders = difference.holders
    joined = difference.joined
    unrecorded = difference.unrecorded
    departed = max(noted.sites // holders.count - holders.count - unrecorded.count, 0)
    sizes_then = np.maximum(noted.sizes // holders.count, holders.sizes)
    # Of the sites without a record, only the change in their size is known.
    unaccounted = abs((sizes_then - holders.sizes)[THEN] - unrecorded.sizes[NOW])
    whole_sites = (joined.sizes[NOW] + unaccounted)[:, None, None]
    counts = difference.differing.by_view + whole_sites

    compared = (sizes[NOW] > 0) & (sizes_then[THEN] > 0) & pairs
    same_patients = (counts[..., Trait.PRESENCE] == 0).any(axis=1)
    judged = compared[:, None, None] & (same_patients[:, None, None] | (np.array(Trait) == Trait.PRESENCE))
    site_unallowed = bool(departed or joined.unallowed or unrecorded.unallowed) & (whole_sites > 0)
    if joined.count + departed == 1:
        least = max(floor, joined.min_cohort, noted.departed_min_cohort // holders.count)
        alone = judged & site_unallowed & (difference.differing.by_view < floor)
        if (alone & is_small(whole_sites, least)).any():
            move = "left" if departed else "joined"
            raise InputError(
                f"this run differs from {earlier} by one site that has {move}, and has fewer than "
                f"{least:g} patients in some sum. The two runs together would give its own sums. Have the "
                f"other sites add or leave out at least {floor} patients"
                + ("" if departed else ", or leave it out, or have it approve with --allow-small-change")
            )
    small = judged & is_small(counts, floor) & ((difference.unallowed.by_view > 0) | site_unallowed)
    corrected = is_small(difference.differing.by_covariate, floor) & (difference.unallowed.by_covariate > 0)
    if small.any() or (corrected.any() and compared[EVERYONE] and same_patients[EVERYONE]):
        what, remedy = _cause(small, same_patients, floor)
        raise InputError(
            f"{what.format(earlier)}, at all sites together, so the two runs would give those patients away. "
            f"{remedy}. Or let at least {floor} differ, or have the sites whose patients differ approve with "
            "--allow-small-change"
        )
    return np.asarray(counts)


def _cause(small: Bools, same_patients: Bools, floor: int) -> tuple[str, str]:
    """What differs, with a place for the earlier run, and how to undo that."""
    in_one_only = small[..., Trait.PRESENCE].any(axis=1) & ~same_patients
    differ = f"the patients differ from those of {{}} by fewer than {floor}"
    if in_one_only.any() and same_patients[AS_READ] and not same_patients[TRAINED_ON]:
        return differ, "One of them leaves out a rare level. Keep that covariate, with the same levels"
    if in_one_only.any() and same_patients[EVERYONE]:
        return differ, "A few are held out in only one of them. Keep that run's method.holdout and max_time"
    if in_one_only.any():
        return differ, 'Keep that run\'s table. If a few lack a new covariate, set missing = "multiple"'
    same = f"the patients are those of {{}}, and fewer than {floor} have another"
    if small[..., Trait.PRESENCE].any() or not small.any():
        return f"{same} value in the table", "Keep that run's table"
    return f"{same} outcome", "Keep that run's max_time, censor_at, horizon and table"
