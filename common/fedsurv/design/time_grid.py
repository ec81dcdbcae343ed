"""A cohort's time grid, with the curve that it follows. Runs and fits in one place share it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats, Ints
from fedsurv.design.adaptive_grid import adaptive_cuts, beside_known
from fedsurv.privacy.small_numbers import joined_intervals
from fedsurv.stats.baseline import Baseline, BaselineSums, StratumGrid
from fedsurv.stats.fine_grid import FineGrid, fine_grid
from fedsurv.stats.life_table import FineCounts, ProductLimit
from fedsurv.stats.response import Response
from fedsurv.stats.timegrid import sums_between
from fedsurv.study import Outcome, Study


def fine_grid_of(outcome: Outcome) -> FineGrid:
    return fine_grid(outcome.max_time, tuple(outcome.named_times))


def with_ties_fixed(response: Response, outcome: Outcome) -> Response:
    """All sites tie near-equal times to the same point of the fine grid, where they are near one."""
    return response.with_ties_fixed(np.delete(fine_grid_of(outcome).edges, 1))


def fine_counts(response: Response, outcome: Outcome) -> FineCounts:
    return FineCounts.of(response, fine_grid_of(outcome).edges, delayed=bool(outcome.entry))


@dataclass(frozen=True)
class TimeGrid:
    """Cuts are places among the fine edges."""

    study: Study
    overall: ProductLimit
    cuts: Ints  # where anything is counted or summed
    shown: Ints  # those of them that results have: all, unless the study gives a grid
    floor: int

    @staticmethod
    def of(study: Study, counts: FineCounts, floor: int, known: Floats | None = None) -> "TimeGrid":
        """``known`` are counts of events so far that other results give."""
        fine = fine_grid_of(study.outcome)
        named = fine.place_of(study.outcome.named_times)
        # Under delayed entry, those who are followed from time zero are counted apart.
        cuts = adaptive_cuts(counts.table, fine, np.append(named, 1) if study.outcome.entry else named, floor)
        if known is not None:
            cuts = beside_known(cuts, counts.table, fine, named, known, floor)
        shown = cuts[np.isin(cuts, [*named, cuts[0], cuts[-1]])] if study.outcome.grid else cuts
        return TimeGrid(study, ProductLimit.of(counts, fine.edges), cuts, shown, floor)

    @property
    def edges(self) -> Floats:
        return np.asarray(self.overall.edges[self.cuts])

    @property
    def model_edges(self) -> Floats:
        """The intervals of a model in discrete time."""
        if self.study.classifies:
            return np.array(self.study.horizon_edges)
        return self._within_follow_up(self.overall.edges[self.shown])

    @property
    def model_survival(self) -> Floats:
        """At the ends of those intervals."""
        return np.asarray(self.overall.survival[np.searchsorted(self.overall.edges, self.model_edges[1:])])

    @property
    def horizon(self) -> int:
        """Its place among the fine edges."""
        return int(np.searchsorted(self.overall.edges, self.study.outcome.horizon))

    @property
    def horizons(self) -> list[int]:
        return [int(place) for place in np.searchsorted(self.overall.edges, self.study.outcome.all_horizons)]

    def baseline(self, events: dict[int, Floats]) -> Baseline:
        """``events`` has those of each stratum that gets its own baseline, by interval."""
        grids = {stratum: stratum_grid(self.cuts, own, own, self.floor) for stratum, own in events.items()}
        return Baseline(self.overall, self.cuts, grids, self.floor)

    def cumulative_hazards(self, baseline: Baseline, sums: BaselineSums) -> tuple[Floats, Floats]:
        """A model's edges, and each stratum's cumulative hazard at them."""
        times, hazards = baseline.cumulative_hazards(
            sums, self.study.stratum_count, self.study.method.tie_rule
        )
        edges = self.model_edges if self.study.outcome.grid else self._within_follow_up(times)
        return edges, np.array([np.interp(edges, times, own) for own in hazards])

    def _within_follow_up(self, edges: Floats) -> Floats:
        """The grid can be that of a cohort which is followed for longer."""
        end = self.study.outcome.max_time
        return np.append(edges[edges < end], end)


def stratum_grid(
    cuts: Ints, events: Floats, patients: Floats, floor: int, preferred: Sequence[int] = ()
) -> StratumGrid:
    """Both are by interval. It is the patients behind the events who must reach the floor."""
    kept = joined_cuts(cuts, behind_events(events, patients), floor, preferred)
    return StratumGrid(kept, sums_between(events, cuts, kept))


def joined_cuts(cuts: Ints, counts: Floats, floor: int, preferred: Sequence[int]) -> Ints:
    places = [int(np.searchsorted(cuts, cut)) for cut in preferred if cut in cuts]
    return np.asarray(cuts[joined_intervals(np.atleast_2d(counts), floor, places)])


def behind_events(events: Floats, first_events: Floats) -> Floats:
    """At least how many patients they are of. Repeated events alone count as too few, however many."""
    return np.where(first_events > 0, np.minimum(first_events, events), np.sign(events) / 1024)
