"""Kaplan-Meier's curve for some of the patients, who are counted only on the merged time grid.

Within an interval the group's censorings and entries are taken to lie as everyone's do, which gives its
number at risk n(t). Its events are first taken to lie as everyone's too. An event at t lowers the curve by
S(t-) / n(t), which is the same throughout an interval that nobody enters or is censored in. Elsewhere the
sum of these steps over the group's true events corrects the first guess.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedsurv.arrays import Floats, Ints
from fedsurv.stats.life_table import LifeTable, ProductLimit, SurvivalCurve
from fedsurv.stats.response import Response
from fedsurv.stats.timegrid import running_totals, sums_between

# Steps are whole numbers, around this mean. From exact ones, a sum would tell which events it is over.
MEAN_STEP = 5
LARGEST_STEP = 40 * MEAN_STEP
# With fewer left, it matters too much which of them were censored before an event.
FEWEST_LEFT = 5


@dataclass(frozen=True)
class GroupEstimate:
    guess: ProductLimit
    cuts: Ints  # among the fine edges: where the curve is shown

    def step_sums(self, response: Response) -> Floats:
        """(2, intervals): the sums of the steps of these patients' events, and of their squares."""
        return self._sums(LifeTable.of(response, self.guess.edges, delayed=False).events)

    @property
    def guessed_sums(self) -> Floats:
        return self._sums(self.guess.table.events)

    def curve(self, step_sums: Floats, cuts: Ints) -> SurvivalCurve:
        """At some of its cuts."""
        factors = np.ones((2, len(self.guess.hazard)))
        factors[:, : self.cuts[-1]] = np.repeat(
            _ratio(step_sums, self.guessed_sums), np.diff(self.cuts), axis=1
        )
        return self.guess.curve(cuts, *factors)

    @cached_property
    def _steps(self) -> Floats:
        guess = self.guess
        steps = _ratio(guess.survival[:-1], guess.at_risk)[: self.cuts[-1]]
        # Running sums, since their last bits are the same on every processor.
        events = np.diff(running_totals(guess.table.events)[self.cuts])
        mean = np.repeat(_ratio(-np.diff(guess.survival[self.cuts]), events), np.diff(self.cuts))
        return np.asarray(np.clip(np.round(MEAN_STEP * _ratio(steps, mean)), 1, LARGEST_STEP))

    def _sums(self, events: Floats) -> Floats:
        powers = self._steps ** np.array([[1], [2]])
        return sums_between(events[: self.cuts[-1]] * powers, np.arange(self.cuts[-1] + 1), self.cuts)


def group_guess(
    overall: ProductLimit, group: LifeTable, counted: dict[str, Ints], patients: int | None = None
) -> ProductLimit:
    """Each of the group's counts is between the cuts that ``counted`` has under its name.

    If they do not add up to ``patients``, the rest are censored at the end.
    """

    def spread(name: str, like: Floats) -> Floats:
        cuts = counted[name]
        shares = _ratio(getattr(group, name), sums_between(like, np.arange(len(like) + 1), cuts))
        return like * np.repeat(shares, np.diff(cuts))

    censored = spread("censored", overall.table.censored)
    if patients:
        censored[-1] += patients - group.events.sum() - group.censored.sum()
    entered = spread("entered", overall.table.entered) if len(group.entered) else group.entered

    def with_events(like: Floats) -> ProductLimit:
        return ProductLimit(
            overall.edges, LifeTable(spread("events", like), censored, entered), overall.order
        )

    at_risk = with_events(overall.table.events).at_risk
    if len(entered):  # the only patient at risk had no event, or the curve would be zero from then on
        at_risk = np.maximum(at_risk - 1, at_risk / 100)
    return with_events(overall.hazard * at_risk)


def settled_until(guess: ProductLimit, counted: Ints) -> int:
    """The cut after which too few are left."""
    table = guess.table
    left = table.at_start + table.entering - table.events
    lost = np.cumsum(table.censored) - guess.order.censored_share * table.censored
    for start, stop in itertools.pairwise(counted):
        if len(cells := start + np.flatnonzero(table.events[start:stop])):
            last = cells[-1]
            in_doubt = (
                lost[last] > lost[start] - table.censored[start] * (1 - guess.order.censored_share) + 1e-9
            )
            if in_doubt and left[last] < FEWEST_LEFT:
                return int(start)
    last_exit = np.flatnonzero(table.events + table.censored).max(initial=0)
    return int(counted[counted > last_exit][0])


def _ratio(above: Floats, below: Floats) -> Floats:
    return np.asarray(np.divide(above, below, out=np.zeros(np.shape(above)), where=below > 0))
