"""Where curves give exact counts. A curve with its band can be turned back into its life table.

So a curve is shown only where its events keep the floor. Its censorings are exact only where they keep the
floor too, and are blurred in between. The points of earlier runs on the same patients count as well.
"""

import functools
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

import numpy as np

from fedsurv.arrays import Bools, Floats
from fedsurv.privacy.small_numbers import Points, Series, choose_points
from fedsurv.protocol.analysis import Procedure, total_of
from fedsurv.protocol.history import Point
from fedsurv.protocol.messages import EarlierRun
from fedsurv.protocol.query import Sum, require_counts
from fedsurv.protocol.site import Site
from fedsurv.stats.life_table import LifeTable
from fedsurv.stats.response import COMPETING, EVENT
from fedsurv.study import Categorical, Study

EVENTS, CENSORED, ENTERED = LifeTable.__dataclass_fields__
OF_CAUSE = {EVENT: "incident", COMPETING: "competing"}  # these divide the events
SERIES = (EVENTS, CENSORED, ENTERED, *OF_CAUSE.values())
EVERYONE = ""  # as a covariate that nobody has a level of
NO_LEVEL = ""


def levels_of(study: Study) -> dict[str, list[str]]:
    """The levels of each covariate that has curves."""
    labels = {EVERYONE: [NO_LEVEL]}
    for at, (column, covariate) in enumerate(study.covariates.items()):
        if at in study.groupings and isinstance(covariate, Categorical):
            labels[column] = [*map(str, covariate.levels), NO_LEVEL]
    return labels


@dataclass(frozen=True)
class Recalled:
    holders: float
    points: Floats  # (points, 3 + 2 levels): covariate, series, total, counts, each plus one or else zero


@dataclass(frozen=True)
class PointQuery(Sum[Recalled]):
    kind = "query.points"
    sentence = "the counts behind the curves of earlier runs on the very same patients, at all sites together"

    study: Study
    runs: list[EarlierRun]
    points: int

    def blank(self) -> Recalled:
        return Recalled(0.0, np.zeros((self.points, 3 + 2 * max(map(len, levels_of(self.study).values())))))

    def compute(self, site: Site) -> Recalled:
        labels = levels_of(self.study)
        points = [
            point for run in self.runs if (notes := site.history.notes_of(run)) for point in notes.points
        ]
        rows = self.blank().points
        if len(points) != len(rows):  # its notes are not whole, and another site's will do
            return self.blank()
        for row, point in zip(rows, points, strict=True):
            if point.covariate in labels:
                counts = [
                    own.get(level, -1)
                    for level in labels[point.covariate]
                    for own in (point.given, point.cover)
                ]
                cells = [list(labels).index(point.covariate), SERIES.index(point.of), point.total, *counts]
                row[: len(cells)] = np.add(cells, 1)
        return Recalled(1.0, rows)

    def check(self, total: Recalled) -> None:
        require_counts(total)

    def decoded(self, total: Recalled) -> list[Point]:
        labels = list(levels_of(self.study).items())
        points = []
        for covariate, series, count, *counts in (total.points // max(total.holders, 1) - 1).tolist():
            if 0 <= covariate < len(labels) and 0 <= series < len(SERIES):
                column, levels = labels[int(covariate)]
                given, cover = _by_level(levels, counts[::2]), _by_level(levels, counts[1::2])
                points.append(
                    Point(covariate=column, of=SERIES[int(series)], total=count, given=given, cover=cover)
                )
        return points


def earlier_points(study: Study, runs: dict[EarlierRun, int]) -> Procedure[list[Point]]:
    """``runs`` has how many points each gave."""
    query = PointQuery(study, list(runs), sum(runs.values()))
    return query.decoded((yield from total_of(query))) if query.points else []


_Choice = tuple[Bools, list[Points]]


@dataclass(frozen=True)
class _Work:
    inputs: Hashable
    do: Callable[[], _Choice] = field(compare=False)


@functools.lru_cache(maxsize=64)
def _once(work: _Work) -> _Choice:
    """In a simulation every site makes the same choices, which would take most of its time."""
    return work.do()


class CurvePoints:
    """The points of one covariate's curves. ``sizes`` has the patients at each level."""

    def __init__(
        self, covariate: str, sizes: dict[str, float], patients: int, floor: int, earlier: list[Point]
    ) -> None:
        self._covariate = covariate
        self._floor = floor
        self._levels = len(sizes)
        if rest := patients - sum(sizes.values()):
            sizes = sizes | {NO_LEVEL: rest}
        self._groups = list(sizes)
        self._sizes = np.array(list(sizes.values()), dtype=np.float64)
        self._series = {}
        for name in SERIES:
            own = [point for point in earlier if (point.covariate, point.of) == (covariate, name)]
            given = self._matrix([point.given for point in own])
            cover = self._matrix([point.cover for point in own])
            points = Points.whole(0 * self._sizes[None]) + Points(
                np.array([p.total for p in own]), given, cover
            )
            self._series[name] = Series(points, functools.partial(self._bounds, name))
        self._inherited = {name: len(series.points.total) for name, series in self._series.items()}

    def choose(self, counts: dict[str, Floats], candidates: Bools, first: Iterable[int] = ()) -> Bools:
        """``counts`` has each series among all patients, and then at each level: (places, 1 + levels).

        ``candidates`` and the result have a column for each level.
        """
        first = tuple(first)
        given = [array for series in self._series.values() for array in vars(series.points).values()]
        arrays = (self._sizes, candidates, *counts.values(), *given)
        key = (self._floor, first, *counts, *(array.tobytes() for array in arrays))
        chosen, points = _once(_Work(key, lambda: self._choose(counts, candidates, first)))
        for series, own in zip(self._series.values(), points, strict=True):
            series.points = own
        return chosen.copy()

    def _choose(self, counts: dict[str, Floats], candidates: Bools, first: Iterable[int]) -> _Choice:
        wanted = []
        for name, own in counts.items():
            by_group = np.column_stack([own[:, 1:], own[:, 0] - own[:, 1:].sum(axis=1)])
            wanted.append((self._series[name], by_group[:, : len(self._groups)]))
        candidates = np.pad(candidates, [(0, 0), (0, len(self._groups) - self._levels)])
        chosen = choose_points(wanted, candidates, first, self._floor)[:, : self._levels]
        return chosen, [series.points for series in self._series.values()]

    def known(self, name: str) -> Floats:
        """The values among all patients that another must keep the floor from."""
        return (self._series[name].points + self._bounds(name)).total

    @property
    def added(self) -> list[Point]:
        """By this run."""
        return [
            Point(
                covariate=self._covariate,
                of=name,
                total=total,
                given=_by_level(self._groups, given),
                cover=_by_level(self._groups, cover),
            )
            for name, series in self._series.items()
            for total, given, cover in zip(
                *vars(series.points[self._inherited[name] :]).values(), strict=True
            )
        ]

    def _bounds(self, name: str) -> Points:
        """Those who have had no event are censored or still followed, and the other way round."""
        if name not in (EVENTS, CENSORED):
            return Points.whole(self._sizes[None])
        return self._series[CENSORED if name == EVENTS else EVENTS].points.taken_from(self._sizes)

    def _matrix(self, rows: list[dict[str, int]]) -> Floats:
        cells = [[row.get(group, np.nan) for group in self._groups] for row in rows]
        return np.array(cells, dtype=np.float64).reshape(-1, len(self._groups))


def _by_level(levels: list[str], counts: Iterable[float]) -> dict[str, int]:
    return {level: int(count) for level, count in zip(levels, counts, strict=False) if count >= 0}
