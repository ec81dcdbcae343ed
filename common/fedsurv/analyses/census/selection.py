"""Who is analysed. A level that too few patients have gets no estimate, and those patients are left out."""

from dataclasses import dataclass, field

import numpy as np

from fedsurv.arrays import Bools, Floats
from fedsurv.design.terms import LeftOut, has_level
from fedsurv.design.time_grid import with_ties_fixed
from fedsurv.errors import InputError, some_of
from fedsurv.privacy.small_numbers import is_small
from fedsurv.protocol.analysis import Procedure, total_of
from fedsurv.protocol.query import Sum, require_counts
from fedsurv.protocol.site import Rows, Site
from fedsurv.study import Categorical, Covariate, Study
from fedsurv.tables.cohort import Cohort

# Leaving patients out can make another level rare.
MOST_PASSES = 10


@dataclass(frozen=True)
class Selection:
    study: Study
    left_out: LeftOut
    rare: dict[int, set[int]] = field(default_factory=dict)  # those levels that some patients have

    def analysed(self, site: Site) -> Bools:
        """For each frozen row, the training rows first."""
        parts = site.frozen.training, site.frozen.held_out
        return np.concatenate([~has_level(cohort.values, self.left_out) for cohort in parts])

    def rows(self, site: Site) -> Rows:
        """Every query is computed from these."""

        def selected(cohort: Cohort) -> Cohort:
            if (dropped := has_level(cohort.values, self.left_out)).any():
                cohort = cohort[~dropped]
            return Cohort(cohort.values, with_ties_fixed(cohort.response, self.study.outcome))

        frozen = site.frozen
        return frozen.cached(
            "selected", self, lambda: Rows(selected(frozen.training), selected(frozen.held_out), frozen.tally)
        )


@dataclass(frozen=True)
class LevelQuery(Sum[dict[int, Floats]]):
    """A site counts no further than the floor, so that two passes do not differ by those left out."""

    kind = "query.levels"
    sentence = "whether each level has enough patients, from counts that stop at the floor"

    study: Study
    left_out: LeftOut
    floor: int

    def blank(self) -> dict[int, Floats]:
        return {at: np.zeros(len(covariate.levels)) for at, covariate in _categorical(self.study).items()}

    def compute(self, site: Site) -> dict[int, Floats]:
        values = site.frozen.training.values
        kept = ~has_level(values, self.left_out)
        return {
            at: np.minimum(known_counts(values[kept, at], covariate), self.floor)
            for at, covariate in _categorical(self.study).items()
        }

    def check(self, total: dict[int, Floats]) -> None:
        require_counts(total)


def has_levels(study: Study) -> bool:
    return bool(_categorical(study))


def select_patients(study: Study, left_out: LeftOut, floor: int) -> Procedure[tuple[Selection, list[str]]]:
    """``left_out`` is what a stored model has no estimate for. Also gives the notices."""
    rare: dict[int, set[int]] = {}
    for _ in range(MOST_PASSES):
        counts = (yield from total_of(LevelQuery(study, left_out, floor))) if has_levels(study) else {}
        newly = {at: np.flatnonzero(is_small(own, floor)).tolist() for at, own in counts.items()}
        lacking = {at: np.flatnonzero(own < floor).tolist() for at, own in counts.items()}
        left_out = {at: tuple(levels) for at, levels in lacking.items() if levels}
        if not any(newly.values()):
            return Selection(study, left_out, rare), _notices(study, rare, floor)
        rare |= {at: rare.get(at, set()).union(levels) for at, levels in newly.items() if levels}
    columns = [list(study.covariates)[at] for at in rare]
    raise InputError(f"leaving out rare levels keeps making others rare; merge levels of {some_of(columns)}")


def known_counts(cells: Floats, covariate: Covariate) -> Floats:
    """The patients at each level, or with a known value of a number."""
    known = cells[~np.isnan(cells)]
    if isinstance(covariate, Categorical):
        return np.bincount(known.astype(int), minlength=len(covariate.levels)).astype(np.float64)
    return np.array([len(known)], dtype=np.float64)


def _categorical(study: Study) -> dict[int, Categorical]:
    return {at: each for at, each in enumerate(study.covariates.values()) if isinstance(each, Categorical)}


def _notices(study: Study, rare: dict[int, set[int]], floor: int) -> list[str]:
    notices = []
    for at, codes in sorted(rare.items()):
        column = list(study.covariates)[at]
        levels = [str(_categorical(study)[at].levels[code]) for code in sorted(codes)]
        notices.append(
            f"In {column!r}, fewer than {floor} patients have {some_of(levels)}, so those patients "
            "are left out and get no prediction. To keep them, merge levels: remove the rare one from the "
            f"study, and give it another's code under `columns.{column}.codes` in each site's mapping. "
            "A later run with them would differ by only a few, so their sites must then approve with "
            "--allow-small-change."
        )
    return notices
