"""Who is analysed. A level that too few patients have gets no estimate, and those patients are left out."""

from dataclasses import dataclass, field

import numpy as np

from fedsurv.arrays import Bools, Floats
from fedsurv.design.terms import LeftOut, has_level
from fedsurv.design.time_grid import with_ties_fixed
from fedsurv.errors import InputError, some_of
from fedsurv.privacy.small_numbers import is_small
from fedsurv.protocol.analysis import Procedure, total_of
from fedsurv.protocol.history import members
from fedsurv.protocol.query import Sum, require_counts
from fedsurv.protocol.site import Rows, Site
from fedsurv.study import Categorical, Covariate, Study
from fedsurv.study.variables import Factor
from fedsurv.tables.cohort import Cohort

# Leaving patients out can make another level rare.
MOST_PASSES = 10


@dataclass(frozen=True)
class Selection:
    study: Study
    left_out: LeftOut
    rare: dict[int, set[int]] = field(default_factory=dict)  # those levels that some patients have

    def parts(self, site: Site) -> Bools:
        """See ``members``."""

        def divided() -> Bools:
            eligible, analysed = map(np.concatenate, zip(*map(self._chosen, _both(site.frozen)), strict=True))
            return members(eligible, analysed, site.frozen.training.patients)

        return site.frozen.cached("parts", self, divided)

    def rows(self, site: Site) -> Rows:
        """Every query is computed from these."""

        def selected(cohort: Cohort) -> Cohort:
            if not (kept := self._chosen(cohort)[1]).all():
                cohort = cohort[kept[cohort.place_of_patient]]
            cohort = cohort.until(self.study.outcome.max_time)
            return Cohort(cohort.values, with_ties_fixed(cohort.response, self.study.outcome))

        return site.frozen.cached("selected", self, lambda: site.frozen.each(selected))

    def described(self, site: Site) -> Rows:
        """One row each, with the values at entry and the time to the first event of any cause."""
        rows = self.rows(site).by_patient()
        if not self.study.outcome.competing_values:
            return rows
        return rows.cached(
            "any cause", None, lambda: rows.each(lambda own: Cohort(own.values, own.response.of_any_cause()))
        )

    def _chosen(self, cohort: Cohort) -> tuple[Bools, Bools]:
        """By patient: who is eligible, and who of those has no rare level."""
        at_entry = cohort.by_patient()
        eligible = at_entry.response.entered < self.study.outcome.max_time
        if condition := self.study.condition:
            eligible &= condition.holds(at_entry.values)
        return eligible, eligible & ~cohort.any_row(has_level(cohort.values, self.left_out))


@dataclass(frozen=True)
class LevelQuery(Sum[dict[int, Floats]]):
    """A site counts no further than the floor, so that two passes do not differ by those left out."""

    kind = "query.levels"
    sentence = "whether each level has enough patients, from counts that stop at the floor"

    selection: Selection
    factors: list[int]
    floor: int

    def blank(self) -> dict[int, Floats]:
        return {at: np.zeros(len(_categorical(self.selection.study)[at].levels)) for at in self.factors}

    def compute(self, site: Site) -> dict[int, Floats]:
        cohort = self.selection.rows(site).training
        counts = {}
        for at, blank in self.blank().items():
            level = np.nan_to_num(cohort.values[:, at], nan=-1).astype(np.int64)
            counts[at] = np.minimum(cohort.patients_by(level, len(blank)), self.floor)
        return counts

    def check(self, total: dict[int, Floats]) -> None:
        require_counts(total)


def factors_of(study: Study) -> list[int]:
    """The covariates that some analysis takes level by level."""
    variables = (
        variable
        for each in study.each_analysis().values()
        for formula in each.formulas
        for variable in (*formula.variables, *formula.strata)
    )
    return sorted({each.covariate for each in variables if isinstance(each, Factor) and each.is_plain})


def select_patients(
    study: Study, factors: list[int], left_out: LeftOut, floor: int
) -> Procedure[tuple[Selection, list[str]]]:
    """``left_out`` is what a stored model has no estimate for. Also gives the notices."""
    rare: dict[int, set[int]] = {}
    stored = {at: levels for at, levels in left_out.items() if at not in factors}
    for _ in range(MOST_PASSES):
        counts = (
            (yield from total_of(LevelQuery(Selection(study, left_out), factors, floor))) if factors else {}
        )
        newly = {at: np.flatnonzero(is_small(own, floor)).tolist() for at, own in counts.items()}
        lacking = {at: np.flatnonzero(own < floor).tolist() for at, own in counts.items()}
        left_out = stored | {at: tuple(levels) for at, levels in lacking.items() if levels}
        if not any(newly.values()):
            return Selection(study, left_out, rare), _notices(study, rare, floor)
        rare |= {at: rare.get(at, set()).union(levels) for at, levels in newly.items() if levels}
    columns = [list(study.covariates)[at] for at in rare]
    raise InputError(f"leaving out rare levels keeps making others rare; merge levels of {some_of(columns)}")


def _both(rows: Rows) -> tuple[Cohort, Cohort]:
    return rows.training, rows.held_out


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
            "are left out and get no prediction. To keep them, merge that level with another, by "
            "merge() in a formula. "
            "A later run with them would differ by only a few, so their sites must then approve with "
            "--allow-small-change."
        )
    return notices
