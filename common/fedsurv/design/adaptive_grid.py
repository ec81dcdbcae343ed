"""A time grid that follows the events: the fine grid's cells, merged until each interval reaches a floor.

A grid is given by its cuts, which are places among the fine edges, from the first to the last. Every
interval has no event or at least the floor. All arithmetic is on whole counts, so every party agrees.
"""

import bisect
import itertools

import numpy as np

from fedsurv.arrays import Floats, Ints
from fedsurv.privacy.small_numbers import is_small
from fedsurv.stats.fine_grid import FineGrid
from fedsurv.stats.life_table import LifeTable
from fedsurv.stats.timegrid import running_totals

INTERVALS = 48  # with equal shares of the events; named times and ties can add a few
EXTRA_INTERVALS = 12  # where many patients enter or are censored among the events


def adaptive_cuts(table: LifeTable, fine: FineGrid, named: Ints, floor: int) -> Ints:
    """The places ``named`` become cuts wherever the floor allows, the first of them before the others.

    A cell that alone fills an interval gets its own, and so does a long stretch without events, so that
    straight lines between the cuts follow the curve. Other cuts lie at round times, and not at one
    patient's.
    """
    before = running_totals(table.events).astype(np.int64)
    size = floor if has_few_times(table) else max(floor, int(before[-1]) / INTERVALS)
    cuts = [0, len(table.events)]
    full = np.flatnonzero(table.events >= size)
    full = full[np.argsort(-table.events[full], kind="stable")]
    for cut in [*named.tolist(), *np.column_stack([full, full + 1]).ravel().tolist()]:
        _insert(cuts, cut, before, floor)
    for start, stop in list(itertools.pairwise(cuts)):
        events = before[stop] - before[start]
        parts = max(min(round(events / size), events // floor), 1)
        for part in range(1, parts):
            miss = abs(before[start : stop + 1] - before[start] - events * part // parts)
            near = start + np.flatnonzero(miss <= max(miss.min(), (size - floor) // 4))
            _insert(cuts, _roundest(fine, near), before, floor)
    for _ in range(EXTRA_INTERVALS):
        _split_least_even(cuts, table, fine, before, floor)
    return _with_gaps(cuts, table, fine, set(named.tolist()))


def has_few_times(table: LifeTable) -> bool:
    return bool(np.count_nonzero(table.events) <= INTERVALS + EXTRA_INTERVALS)


def beside_known(
    cuts: Ints, table: LifeTable, fine: FineGrid, named: Ints, known: Floats, floor: int
) -> Ints:
    """``cuts``, moved or dropped until the events before each keep the floor from every ``known`` count."""
    before = running_totals(table.events).astype(np.int64)
    allowed = np.flatnonzero(~is_small(before[:, None] - known, floor).any(axis=1))
    inner = cuts[1:-1]
    if np.isin(inner, allowed).all():
        return cuts
    kept = [0, len(table.events)]
    for cut in [*named[np.isin(named, allowed)], *np.intersect1d(inner, allowed)]:
        _insert(kept, cut, before, floor)
    for cut in np.setdiff1d(inner, allowed) if len(allowed) else ():
        miss = abs(before[allowed] - before[cut])
        _insert(kept, _roundest(fine, allowed[miss == miss.min()]), before, floor)
    return np.array(kept)


def _insert(cuts: list[int], cut: int, before: Ints, floor: int) -> None:
    place = bisect.bisect_left(cuts, cut)
    if cuts[place] != cut:
        sides = before[cut] - before[cuts[place - 1]], before[cuts[place]] - before[cut]
        if not any(is_small(events, floor) for events in sides):
            cuts.insert(place, cut)


def _split_least_even(cuts: list[int], table: LifeTable, fine: FineGrid, before: Ints, floor: int) -> None:
    """A group's counts tell least about its curve where entries and censorings change the risk set most."""
    starts, stops = np.array(cuts[:-1]), np.array(cuts[1:])
    divisible = before[stops] - before[starts] >= 2 * floor
    first = np.searchsorted(before, before[starts[divisible]], "right") - 1
    last = np.searchsorted(before, before[stops[divisible]]) - 1
    turnover = running_totals(table.censored + table.entering)
    at_risk = table.at_start
    change = (turnover[last] - turnover[first]) / (np.minimum(at_risk[first], at_risk[last]) + 1)
    for at in np.argsort(-change, kind="stable")[: np.sum(change > 0.25)]:
        places = np.arange(first[at] + 1, last[at] + 1)
        places = places[
            np.minimum(before[places] - before[first[at]], before[last[at] + 1] - before[places]) >= floor
        ]
        if len(places):
            # Where the risk set is at the geometric mean of its ends.
            product = (at_risk[first[at]] + 1) * (at_risk[last[at]] + 1)
            miss = abs((at_risk[places] + 1) ** 2 - product)
            _insert(cuts, _roundest(fine, places[miss <= miss.min() + product / 8]), before, floor)
            return


def _roundest(fine: FineGrid, places: Ints) -> int:
    """The one nearest the middle, of those that are roundest."""
    best = places[fine.roundness[places] == fine.roundness[places].max()]
    return int(best[abs(2 * best - places[0] - places[-1]).argmin()])


def _with_gaps(cuts: list[int], table: LifeTable, fine: FineGrid, named: set[int]) -> Ints:
    """Draw each interval in towards its events, where much of it has none or nobody has entered yet."""
    edges = fine.edges
    deserted = np.append(0, np.cumsum(table.at_start + table.events == 0))
    kept = set(cuts[:: len(cuts) - 1]) | named.intersection(cuts)
    for start, stop in itertools.pairwise(cuts):
        cells = start + np.flatnonzero(table.events[start:stop])
        if not len(cells):
            continue
        first = cells[0]
        last = cells[-1] + 1
        span = edges[last] - edges[first]
        for outer, inner in ((start, first), (stop, last)):
            places = np.arange(min(outer, inner), max(outer, inner) + 1)
            distance = abs(edges[places] - edges[inner])
            # The end stays round, since the first time with nobody at risk is one patient's exit.
            followed = (deserted[places] == deserted[inner]) | (outer == stop)
            if distance.max() > span / 2 or not followed.all():
                outer = _roundest(fine, places[followed & (distance <= span / 4)])
            kept.add(outer)
    return np.array(sorted(kept))
