"""Where the curves of a covariate's levels may be shown, so that none gives a few patients' events away.

A curve tells its group's events between its cuts. With the overall curve it tells those of all others. And
at a cut that all other groups share, a group's events follow by subtraction. Each is none or the floor.
"""

import bisect

import numpy as np

from fedsurv.arrays import Floats, Ints

NO_GROUP = -1


def group_cuts(
    everyone: Floats, groups: dict[int, Floats], ends: dict[int, int], first: int, floor: int
) -> dict[int, Ints]:
    """Events are cumulative, at each possible cut, and the results are places among those.

    No group gets a place beyond its own in ``ends``. The place ``first`` goes before all others, and then
    the ends. Some patients may be in no group.
    """
    events = {**groups, NO_GROUP: everyone - sum(groups.values())}
    others = {level: everyone - own for level, own in groups.items()}
    shown = {level: [0] for level in groups}
    known = {level: [0] for level in events}  # shown, or given away by the others

    def fits(cut: int, cuts: list[int], before: Floats) -> bool:
        place = bisect.bisect(cuts, cut)
        sides = (abs(before[cut] - before[neighbour]) for neighbour in cuts[place - 1 : place + 1])
        return all(side == 0 or side >= floor for side in sides)

    for cut in dict.fromkeys([first, *sorted(ends.values(), reverse=True), *range(len(everyone))]):
        showing = {
            level
            for level, own in groups.items()
            if 0 < cut <= ends[level]
            and fits(cut, known[level], own)
            and fits(cut, shown[level], others[level])
        }
        silent = set(groups) - showing
        if len(silent) < 2:
            left_over = min(silent, default=NO_GROUP)
            if fits(cut, known[left_over], events[left_over]):
                bisect.insort(known[left_over], cut)
            else:
                # With a second group silent, only the sum of the two is given away.
                showing.remove(max(sorted(showing), key=lambda level: len(shown[level])))
        for level in showing:
            bisect.insort(shown[level], cut)
            bisect.insort(known[level], cut)
    return {level: np.array(cuts) for level, cuts in shown.items()}
