"""The one rule for small numbers, which every party applies to the same verified totals.

A count is small if it is above zero and below the floor. No sum is taken over a small group, no two sums
differ by one, and no result gives one, alone or by subtraction.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

import numpy as np
from pydantic import Field, StrictFloat, StrictInt

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.schema import Schema
from fedsurv.stats.timegrid import running_totals

Count = Annotated[StrictInt, Field(ge=1, le=10**9)]
PatientsPerTerm = Annotated[StrictFloat, Field(ge=0)]


class Limits(Schema):
    """What one site's policy asks of a whole run."""

    min_total: Count = 5
    min_cohort: Count = 10
    min_patients_per_term: PatientsPerTerm = 3.0

    @staticmethod
    def strictest(limits: Iterable["Limits"]) -> "Limits":
        given = [each.model_dump() for each in limits]
        return Limits(**{key: max(each[key] for each in given) for key in Limits.model_fields})

    def most_terms(self, patients: int) -> float:
        """The non-zero input terms that a model of this many patients may have."""
        return patients // self.min_patients_per_term if self.min_patients_per_term else np.inf


def is_small(counts: Any, floor: float) -> Any:
    """For a count or an array of them. A difference is small whatever its sign, and NaN never is."""
    size = abs(counts)
    return (size > 0) & (size < floor)


def merged_cells(counts: Floats, floor: int) -> Bools:
    """The cells to show as one: the small ones, with the next larger if they are small together."""
    merged: Bools = is_small(counts, floor)
    large = np.flatnonzero(counts >= floor)
    if is_small(counts[merged].sum(), floor) and len(large):
        merged[large[counts[large].argmin()]] = True
    return merged


def joined_intervals(counts: Floats, floor: int, preferred: Sequence[int] = ()) -> Ints:
    """The edges to keep, so that no row of ``counts`` (rows, intervals) has a small count between two."""
    for edge in (edge for edge in preferred if 0 < edge < counts.shape[1]):
        first, second = np.split(counts, [edge], axis=1)
        if not is_small(np.array([first.sum(axis=1), second.sum(axis=1)]), floor).any():
            later = joined_intervals(second, floor, [each - edge for each in preferred])
            return np.union1d(joined_intervals(first, floor, preferred), edge + later)
    before = running_totals(counts)
    kept = [0]
    for edge in range(1, counts.shape[1]):
        sides = np.append(before[:, edge] - before[:, kept[-1]], before[:, -1] - before[:, edge])
        if not is_small(sides, floor).any():
            kept.append(edge)
    return np.array([*kept, counts.shape[1]])


def rounded(counts: Any, floor: Any) -> Any:
    """To the nearest multiple of the floor."""
    return floor * np.round(counts / floor)


def rounded_to(value: float, least_step: float, to_whole: Callable[[float], int] = round) -> float:
    """To a multiple of the first round step from ``least_step`` up: 1, 2 or 5 times a power of ten."""
    least = Decimal(f"{least_step:.6e}")
    steps = (Decimal(factor).scaleb(least.adjusted()) for factor in (1, 2, 5, 10))
    step = next(step for step in steps if step >= least)
    return float(to_whole(value / float(step)) * step)


def blurred(running: Floats, known: Floats, floor: int) -> Floats:
    """A running count that is exact only at the ``known`` values, which span it.

    Between two of them it is the middle of a band, which is about as wide as the floor.
    """
    known = np.unique(known)
    below = known[np.searchsorted(known, running, "right") - 1]
    gap = known[np.searchsorted(known, running)] - below
    bands = np.maximum(np.round(gap / floor), 1)
    band = (running - below) * bands // np.maximum(gap, 1)
    # Just off the middle, so that nobody who works it out takes it for a true count.
    return np.asarray(below + (band + 0.499) * gap / bands)


@dataclass(frozen=True)
class Shown:
    """A count as results give it: exact, or only its least and greatest value. Sums of them stay safe."""

    least: int
    greatest: int

    @staticmethod
    def of(count: float, floor: int, *, exact: bool = True) -> "Shown":
        if exact and not is_small(count, floor):
            return Shown(round(count), round(count))
        least = floor * int(count // floor)
        return Shown(max(least, 1), least + floor - 1) if count else Shown(0, 0)

    @staticmethod
    def near(count: float, known: Floats, floor: int) -> "Shown":
        """Of a count that differs from one of ``known`` by a small number. It is at most the largest."""
        other = known[is_small(known - count, floor)].max(initial=0) or count
        return Shown(int(max(other - floor + 1, 0)), int(min(other + floor - 1, known.max())))

    def __add__(self, other: "Shown") -> "Shown":
        return Shown(self.least + other.least, self.greatest + other.greatest)

    def __bool__(self) -> bool:
        return bool(self.greatest)

    def __str__(self) -> str:
        return self.text()

    @property
    def is_exact(self) -> bool:
        return self.least == self.greatest

    def text(self, pattern: str = "d") -> str:
        if self.is_exact:
            return format(self.least, pattern)
        if self.least == 1:
            return f"<{self.greatest + 1:{pattern}}"
        return f"{self.least:{pattern}} to {self.greatest:{pattern}}"


@dataclass(frozen=True)
class Points:
    """What results may tell of a running count, such as the events so far, in groups that make up everyone.

    Where some groups' counts are not given, the total tells their sum. So they include a cover: a group whose
    count equals no other of its own, and so hides how that sum divides. A single cover may itself follow
    from the rest, and must be safe to tell. Two hide each other.
    """

    total: Floats  # (points,)
    given: Floats  # (points, groups), NaN where it is not
    cover: Floats  # the same

    def __add__(self, other: "Points") -> "Points":
        return Points(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def __getitem__(self, rows: slice) -> "Points":
        return Points(self.total[rows], self.given[rows], self.cover[rows])

    def taken_from(self, sizes: Floats) -> "Points":
        return Points(sizes.sum() - self.total, sizes - self.given, sizes - self.cover)

    @staticmethod
    def whole(counts: Floats) -> "Points":
        return Points(counts.sum(axis=1), counts, np.full(counts.shape, np.nan))

    def allow(self, counts: Floats, floor: int) -> Bools:
        """For each of ``counts`` (any, groups), whether it is safe to tell beside these."""
        counts = counts[:, None]
        least = np.where(np.sum(self.cover >= 0, axis=1, keepdims=True) > 1, 1, floor)
        unsafe = is_small(counts - self.given, floor) | (abs(counts - self.cover) < least)
        return np.asarray(~unsafe.any(axis=1))

    def next_point(self, counts: Floats, wanted: Bools, preference: Floats, floor: int) -> "Points":
        """A point that gives as many of the ``wanted`` counts (groups,) as are safe; perhaps none.

        Where a wanted group must give way, it is the one whose ``preference`` is least.
        """
        safe = self.allow(counts[None], floor)[0]
        if safe.all():
            return Points.whole(counts[None])
        new = ~np.any((counts == self.given) | (counts == self.cover), axis=0)
        given = safe & wanted
        cover = new & ~given
        cover &= cover.cumsum() <= 2
        if cover.sum() < 2:
            cover = np.arange(len(counts)) == np.lexsort((preference, wanted, ~(safe & new)))[0]
            given &= ~cover & (safe & new).any()
        while True:
            point = Points(counts.sum()[None], *np.where([[given], [cover]], counts, np.nan))
            left_over = point.total - self.total - np.nansum(point.given - self.given, axis=1)
            if not (given.any() and is_small(left_over, floor).any()):
                return point
            given[np.lexsort((preference, ~given))[0]] = False


@dataclass
class Series:
    """One running count. ``bounds`` are not its own points, but as telling when subtracted from one."""

    points: Points
    bounds: Callable[[], Points]

    def at(self, counts: Floats, wanted: Bools, preference: Floats, floor: int) -> tuple[Points, bool]:
        """The point for ``counts`` (groups,), and whether it is new."""
        for known in np.flatnonzero(self.points.total == counts.sum()):
            point = self.points[known : known + 1]
            if not np.any(abs(point.given - counts) > 0):
                return point, False
        return (self.points + self.bounds()).next_point(counts, wanted, preference, floor), True


def choose_points(
    wanted: list[tuple[Series, Floats]], candidates: Bools, first: Iterable[int], floor: int
) -> Bools:
    """Those of ``candidates`` (places, groups) at which the counts of all series can be given, and now are.

    The counts have that shape too. The places ``first`` go before the others.
    """
    places = np.flatnonzero(candidates.any(axis=1))
    whole = [(series, Points.whole(np.unique(counts[places], axis=0))) for series, counts in wanted]
    # In a large cohort all are safe, which is quick to see.
    few = len(places) * candidates.size < 10**6
    if few and all(
        (series.points + series.bounds() + new).allow(new.given, floor).all() for series, new in whole
    ):
        for series, new in whole:
            series.points += Points.whole(new.given[~np.isin(new.total, series.points.total)])
        return candidates.copy()
    chosen = np.zeros_like(candidates)
    for place in dict.fromkeys([*first, *places.tolist()]):
        # A group gives way if it has many points for its size.
        preference = np.sqrt(wanted[0][1].max(axis=0)) / (1 + chosen.sum(axis=0))
        found = [series.at(counts[place], candidates[place], preference, floor) for series, counts in wanted]
        chosen[place] = candidates[place] & ~np.any([np.isnan(point.given[0]) for point, _ in found], axis=0)
        for (series, _), (point, is_new) in zip(wanted, found, strict=True):
            if is_new and chosen[place].any():
                series.points += point
    return chosen
