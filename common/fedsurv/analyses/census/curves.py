"""The points of each curve, and the life table that it is drawn from."""

from dataclasses import dataclass, replace

import numpy as np

from fedsurv.analyses.census.points import CENSORED, ENTERED, EVENTS, EVERYONE, NO_LEVEL, CurvePoints
from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.design.time_grid import TimeGrid
from fedsurv.privacy.small_numbers import Shown, blurred, is_small, rounded
from fedsurv.protocol.history import Point
from fedsurv.stats.group_curve import GroupEstimate, group_guess, settled_until
from fedsurv.stats.life_table import LifeTable, ProductLimit
from fedsurv.stats.timegrid import running_totals

# A distance from Kaplan-Meier's curve, and the same in its standard errors.
NEGLIGIBLE = 0.004
NEGLIGIBLE_ERRORS = 0.2


@dataclass(frozen=True)
class OverallCurve:
    """Cuts are places among the fine edges."""

    points: CurvePoints
    estimate: ProductLimit  # with its censorings blurred
    shown: Ints
    counted: dict[str, Ints]  # by series: the cuts between which a level's patients may be counted
    events: Shown

    @staticmethod
    def of(grid: TimeGrid, points: CurvePoints) -> "OverallCurve":
        table = grid.overall.table
        running = {series: running_totals(counts) for series, counts in vars(table).items()}
        end = grid.cuts[-1]

        def exact(series: str, cuts: Ints) -> Ints:
            """Of those after the first, in the order of preference."""
            cuts = np.array(list(dict.fromkeys(cuts[cuts > 0].tolist())), dtype=np.int64)
            counts = np.repeat(running[series][cuts, None], 2, axis=1)
            return np.union1d(cuts[points.choose({series: counts}, np.ones((len(cuts), 1), bool))[:, 0]], 0)

        shown = exact(EVENTS, grid.shown)
        events = running[EVENTS][end]
        all_events = Shown.of(events, grid.floor)
        if end not in shown:
            all_events = Shown.near(events, points.known(EVENTS), grid.floor)
        preferred = np.concatenate([[end], shown[shown == grid.horizon], shown, grid.cuts])
        counted = {EVENTS: grid.cuts, CENSORED: np.union1d(exact(CENSORED, preferred), end)}
        left = np.append(table.at_start, 0)
        if len(table.entered):
            counted[ENTERED] = np.union1d(exact(ENTERED, preferred), end)
            shown = shown[np.isin(shown, counted[ENTERED]) & ~is_small(left[shown], grid.floor)]

        censored = running[CENSORED]
        unknown = blurred(censored, points.known(CENSORED), grid.floor)
        if len(table.entered):  # blurring must neither empty the risk set nor keep it from emptying
            unknown = np.where(left > 0, np.minimum(unknown, censored + left - 1), censored)
        unknown[end] = censored[end]
        estimate = replace(grid.overall, table=replace(table, censored=np.diff(unknown)))
        shown = shown[_hardly_differ(estimate, grid.overall)[shown]]
        return OverallCurve(points, estimate, shown, counted, all_events)


@dataclass(frozen=True)
class LevelCurves:
    """Of one covariate."""

    points: CurvePoints
    estimates: dict[int, GroupEstimate]  # by level, for those with a curve

    @staticmethod
    def of(
        grid: TimeGrid, overall: OverallCurve, tables: dict[int, LifeTable], points: CurvePoints
    ) -> "LevelCurves":
        def running(series: str, cuts: Ints) -> Floats:
            places = np.searchsorted(overall.counted[series], cuts)
            own = [running_totals(getattr(table, series))[places] for table in tables.values()]
            return np.column_stack([running_totals(getattr(grid.overall.table, series))[cuts], *own])

        shown = overall.shown
        ends = []
        candidates = np.zeros((len(shown), len(tables)), dtype=bool)
        for column, table in enumerate(tables.values()):
            guess = group_guess(overall.estimate, table, overall.counted)
            ends.append(_end_among(shown, guess, settled_until(guess, grid.cuts)))
            candidates[1 : ends[-1] + 1, column] = True
            if len(table.entered):
                candidates[:, column] &= ~is_small(
                    np.append(guess.table.at_start, 0)[shown].round(), grid.floor
                )
        first = [*np.flatnonzero(shown == grid.horizon).tolist(), *sorted(ends, reverse=True)]
        wanted = {series: running(series, shown) for series in overall.counted if series != CENSORED}
        chosen = points.choose(wanted, candidates, first)
        chosen[0] = chosen.any(axis=0)

        cuts = overall.counted[CENSORED]
        censored = running(CENSORED, cuts)
        first = np.flatnonzero(np.isin(cuts, shown[chosen.any(axis=1)])).tolist()
        exact = points.choose({CENSORED: censored}, (cuts > 0)[:, None] & chosen[0], [len(cuts) - 1, *first])
        estimates = {}
        for column, (level, table) in enumerate(tables.items()):
            if chosen[0, column]:
                places = np.union1d(np.flatnonzero(exact[:, column]), [0, len(cuts) - 1])
                counts = np.diff(censored[places, 1 + column])
                if counts[-1] and not exact[-1, column]:
                    counts[-1] = max(rounded(counts[-1], grid.floor), grid.floor / 2)
                # Whatever that adds or takes is made up at the very end, after the level's last point.
                guess = group_guess(
                    overall.estimate,
                    replace(table, censored=counts),
                    overall.counted | {CENSORED: cuts[places]},
                    table.patients,
                )
                near = _hardly_differ(guess, group_guess(grid.overall, table, overall.counted))
                if len(own := shown[chosen[:, column] & near[shown]]) > 1:
                    estimates[level] = GroupEstimate(guess, own)
        return LevelCurves(points, estimates)


def everyone(patients: int, floor: int, earlier: list[Point]) -> CurvePoints:
    return CurvePoints(EVERYONE, {NO_LEVEL: patients}, patients, floor, earlier)


def _hardly_differ(estimate: ProductLimit, exact: ProductLimit) -> Bools:
    """At each edge, whether the curves and their bands agree. Where few are left, blurring matters."""
    errors = [each.survival * np.sqrt(each.greenwood()) for each in (estimate, exact)]
    distance = abs(estimate.survival - exact.survival) + 2 * abs(errors[0] - errors[1])
    return np.asarray(distance <= np.maximum(NEGLIGIBLE, NEGLIGIBLE_ERRORS * errors[1]))


def _end_among(shown: Ints, guess: ProductLimit, settled: int) -> int:
    """A curve that is settled up to its last patient can run on to the next point."""
    if guess.table.events[settled:].any():
        return int(np.searchsorted(shown, settled, "right")) - 1
    return min(int(np.searchsorted(shown, settled)), len(shown) - 1)
