"""An analysis's terms and their scales. Nothing is crossed with a cell under the floor."""

from collections.abc import Sequence

import numpy as np

from fedsurv.analyses.census import ONE_LEVEL, Census
from fedsurv.analyses.census.counts import why_unusable
from fedsurv.analyses.census.moments import MomentQuery
from fedsurv.analyses.sample.counts import RowsAt, SampleCounts, SampleQuery
from fedsurv.design.cells import cell_names, terms_of
from fedsurv.design.design import Design
from fedsurv.design.moments import Moments
from fedsurv.design.terms import LeftOut, Term, timeless
from fedsurv.errors import InputError
from fedsurv.privacy.small_numbers import is_small
from fedsurv.protocol.analysis import Procedure, total_of
from fedsurv.study import Study
from fedsurv.study.formula import Effect, Formula
from fedsurv.study.models import MODELS
from fedsurv.study.variables import Cut, Factor, NaturalSpline, Quantity


def usable_terms(query: SampleQuery, counts: SampleCounts) -> tuple[list[Term], LeftOut, list[str]]:
    """Also gives the levels that nobody has, and the notices. Raises InputError for a small cell."""
    study = query.study
    floor = query.floor
    columns = list(study.covariates)
    cells = dict(zip(query.effects, counts.cells.values(), strict=True))
    unusable = {
        at: why for at, own in counts.numbers.items() if (why := why_unusable(own[0], own[1], own[2], floor))
    }
    for at, own in counts.numbers.items():
        if at not in unusable and is_small(own[3], floor):
            raise InputError(
                f"{columns[at]!r} has so few distinct values that its terms would single out fewer than "
                f"{floor} patients. Give it a single term"
            )

    def is_usable(effect: Effect) -> bool:
        return not any(each.covariate in unusable and not isinstance(each, Cut) for each in effect)

    for effect, own in cells.items():
        is_number = len(effect) == 1 and isinstance(effect[0], Quantity)
        if is_usable(effect) and not is_number and (small := np.argwhere(is_small(own, floor))).size:
            names = (
                cell_names(each, study.covariates)[at] for each, at in zip(effect, small[0], strict=True)
            )
            remedy = (
                "Move its knots"
                if any(isinstance(each, NaturalSpline) for each in effect)
                else "Merge levels with merge(), or move a cut"
            )
            raise InputError(
                f"fewer than {floor} patients have {' and '.join(names)}, so a term would give them away. "
                f"{remedy}, or leave that term out of the formula"
            )

    formula = Formula(tuple(filter(is_usable, query.formula.effects)), query.formula.strata)
    left_out: LeftOut = {}
    for variable in (*formula.variables, *formula.strata):
        if isinstance(variable, Factor):
            absent = [
                level
                for own, count in zip(variable.groups, cells[variable,], strict=True)
                if not count
                for level in own
            ]
            if absent:
                left_out[variable.covariate] = tuple(sorted({*absent, *left_out.get(variable.covariate, ())}))
        if (
            isinstance(variable, Factor | Cut)
            and np.count_nonzero(cells[variable,]) < 2
            and variable not in formula.strata
        ):
            unusable[variable.covariate] = ONE_LEVEL
    notices = [f"{columns[at]!r} is left out of the model: {why}." for at, why in sorted(unusable.items())]
    return terms_of(study, formula, cells.__getitem__), left_out, notices


def moments_of(census: Census, rows: RowsAt, terms: Sequence[Term]) -> Procedure[Moments]:
    """The cohort's serve wherever it has them, so that a subgroup adds no sum that it does not need."""
    wanted = list(map(timeless, terms))
    known: dict[Term, int] = {term: place for place, term in enumerate(census.terms)}
    further = [term for term in dict.fromkeys(wanted) if term not in known]
    known |= {term: place for place, term in enumerate(further, len(known))}
    moments = (yield from total_of(MomentQuery(census.study, rows, further))) if further else Moments.zeros(0)
    return census.moments.beside(moments, [known[term] for term in wanted])


def designs_of(
    census: Census, study: Study, terms: Sequence[Term], moments: Moments, left_out: LeftOut
) -> tuple[Design, Design]:
    """As it is fitted, and as it is stored, with rounded centres and scales."""
    design = Design.of(
        terms, moments, study.covariates, census.counts.sites_lacking_gene == 0, left_out=left_out
    )
    one_patient = np.maximum(design.scale, [term.is_count(study.covariates) for term in terms])
    stored = design.rounded(census.floor / np.maximum(moments.observed, 1) * one_patient)
    # A network's weights cannot be put on other scales afterwards without showing the first ones, nor can one
    # baseline make up for other centres in each period.
    return design if MODELS[study.method.model].linear and not design.splits else stored, stored
