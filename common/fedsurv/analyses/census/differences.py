"""The comparison with earlier runs. Two sums that differ by a few patients would give those patients away."""

from dataclasses import dataclass, field

import numpy as np

from fedsurv.analyses.census.selection import Selection
from fedsurv.arrays import Bools, Floats
from fedsurv.errors import InputError
from fedsurv.privacy.small_numbers import is_small
from fedsurv.protocol.analysis import Procedure, Run, total_of
from fedsurv.protocol.history import BEFORE_SELECTION, PAIRS, VIEWS, Key, Part, RunNotes, Trait, members
from fedsurv.protocol.messages import EarlierRun
from fedsurv.protocol.query import Sum, require_counts
from fedsurv.protocol.site import Site

NOW, THEN = np.array(PAIRS).T
TRAINED_ON = PAIRS.index((Part.TRAINING, Part.TRAINING))
ALLOWING = "or have the sites whose patients differ approve with --allow-small-change"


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


@dataclass(frozen=True)
class Difference:
    """From one earlier run. Sizes are by part."""

    stayed: float = 0  # the sites that take part in both
    stayed_sizes: Floats = field(default_factory=_by_part)  # then
    apart: Floats = field(default_factory=lambda: np.zeros(VIEWS))  # their patients who differ
    unallowed: Floats = field(default_factory=lambda: np.zeros(VIEWS))  # where no small change is allowed
    joined: float = 0
    joined_sizes: Floats = field(default_factory=_by_part)
    joined_unallowed: float = 0
    joined_min_cohort: float = 0
    holders: float = 0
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
        return Differences(_by_part(), dict.fromkeys(range(len(self.run.earlier)), Difference()))

    def compute(self, site: Site) -> Differences:
        analysed = self.selection.analysed(site)
        site.history.require_apart(analysed, self.pairs, self.run.floor)
        sizes = members(analysed, len(site.frozen.training)).sum(axis=1, dtype=np.float64)
        by_run = [self._difference(site, earlier, analysed, sizes) for earlier in self.run.earlier]
        return Differences(sizes, dict(enumerate(by_run)))

    def check(self, total: Differences) -> None:
        require_counts(total)

    def _difference(self, site: Site, earlier: EarlierRun, analysed: Bools, sizes: Floats) -> Difference:
        unallowed = not site.history.allows_small_change
        recalled = site.history.recall(earlier, analysed, self.run.floor)
        if not recalled and site.name in earlier.sites:
            # It has lost its record, so none of its patients can be relied on to differ.
            return Difference(stayed=1, stayed_sizes=sizes)
        if not recalled:
            return Difference(
                joined=1,
                joined_sizes=sizes,
                joined_unallowed=unallowed,
                joined_min_cohort=site.limits.min_cohort,
            )
        noted = Noted()
        if notes := recalled.notes:
            departed = [least for name, least in notes.min_cohort.items() if name not in self.run.sites]
            noted = Noted(
                sites=len(notes.min_cohort),
                sizes=np.array(notes.sizes, dtype=np.float64),
                departed_min_cohort=max(departed, default=0),
                points=len(notes.points),
                same_outcome=recalled.same_outcome,
            )
        return Difference(
            1, recalled.sizes, recalled.apart, recalled.apart * unallowed, holders=1, noted=noted
        )


@dataclass(frozen=True)
class Comparison:
    sizes: Floats  # (parts,)
    # The earlier runs with the same patients and times, each with how many points its curves gave.
    same_follow_up: dict[EarlierRun, int]
    other_horizon: bool  # whether the same patients were scored at another before


def compare_with_earlier(run: Run, selection: Selection, *, before_selection: bool) -> Procedure[Comparison]:
    """Raises InputError if any difference is small."""
    pairs = BEFORE_SELECTION if before_selection else ~BEFORE_SELECTION
    total = yield from total_of(DifferenceQuery(selection, run, pairs))
    same_follow_up = {}
    other_horizon = False
    for number, difference in total.by_run.items():
        if not difference.holders:
            continue
        counts = _judge(run, run.earlier[number], difference, total.sizes, pairs)
        same = counts[TRAINED_ON, :, Trait.PRESENCE] == 0
        if same[Key.FOLLOW_UP] or (same.any() and difference.noted.same_outcome):
            same_follow_up[run.earlier[number]] = int(difference.noted.points // difference.holders)
        other_horizon |= bool(counts[TRAINED_ON, same, Trait.STATUS_AT_HORIZON].any())
    return Comparison(total.sizes, same_follow_up, other_horizon)


def enter_in_history(run: Run, selection: Selection, comparison: Comparison) -> None:
    min_cohort = {name: limits.min_cohort for name, limits in run.site_limits.items()}
    notes = RunNotes(min_cohort=min_cohort, sizes=comparison.sizes.tolist())
    run.at_site(lambda site: site.history.begin(run.earlier, selection.analysed(site), notes, run.floor))


def _judge(run: Run, earlier: EarlierRun, difference: Difference, sizes: Floats, pairs: Bools) -> Floats:
    """Gives the patients who differ at all sites together, in the shape VIEWS."""
    floor = run.floor
    noted = difference.noted
    departed = max(noted.sites // difference.holders - difference.stayed, 0)
    sizes_then = np.maximum(noted.sizes // difference.holders, difference.stayed_sizes)
    departed_sizes = (sizes_then - difference.stayed_sizes) * bool(departed)
    whole_sites = (difference.joined_sizes[NOW] + departed_sizes[THEN])[:, None, None]
    counts = difference.apart + whole_sites

    compared = (sizes[NOW] > 0) & (sizes_then[THEN] > 0) & pairs
    same_patients = (counts[..., Trait.PRESENCE] == 0).any(axis=1)
    judged = compared[:, None, None] & (same_patients[:, None, None] | (np.array(Trait) == Trait.PRESENCE))
    site_unallowed = bool(departed or difference.joined_unallowed)
    small = judged & is_small(counts, floor) & ((difference.unallowed > 0) | site_unallowed)
    if difference.joined + departed == 1 and site_unallowed:
        min_cohort = max(floor, difference.joined_min_cohort, noted.departed_min_cohort // difference.holders)
        if (judged & (difference.apart < floor) & is_small(whole_sites, min_cohort)).any():
            move, undo = ("left", "Enrol it again") if departed else ("joined", "Leave it out")
            raise InputError(
                f"this run differs from {earlier} by one site that has {move}, and has fewer than "
                f"{min_cohort:g} patients in some sum. The two runs together would give its own sums. "
                f"{undo}, or have the other sites add or leave out at least {floor} patients"
                + ("" if departed else ", or have it approve with --allow-small-change")
            )
    if small[..., Trait.PRESENCE].any():
        raise InputError(
            f"the patients differ from those of {earlier} by fewer than {floor}, at all sites together, so "
            "the two runs would give them away. A missing value or a rare level of one covariate can cause "
            f'that. Keep the same patients, as with missing = "impute", add or leave out at least {floor}, '
            + ALLOWING
        )
    if small.any():
        raise InputError(
            f"the patients are those of {earlier}, and fewer than {floor} have another outcome, so the two "
            "runs would give them away. Keep that run's max_time, horizon and table, or change them so that "
            f"at least {floor} differ, {ALLOWING}"
        )
    return np.asarray(counts)
