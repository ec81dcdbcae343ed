"""Which statistics are released, in which passes, and with which shares of the budget.

An upload makes these passes over one site's rows. The joint method makes them over all sites at once. Each
choice rests on public values or on earlier noisy releases, never on the rows. So the releases compose to the
whole budget (Dong, Roth and Su 2022).
"""

import math
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.privacy import gaussian
from fedsurv.study import Study
from fedsurv.synthesis import questions
from fedsurv.synthesis.life_table import CELLS
from fedsurv.synthesis.margins import estimate_margins
from fedsurv.synthesis.shares import FIRST_SHARES, choose_shares
from fedsurv.synthesis.statistics import (
    COUNT_WEIGHT,
    Catalogue,
    Marginals,
    Noisy,
    Patients,
    Released,
    Score,
    ScoreName,
    Statistic,
)
from fedsurv.tables.cohort import Cohort

MOST_PASSES = 5
# Those of one pass are asked if its first has a share.
AT_THE_FIT: tuple[tuple[ScoreName, ...], ...] = (("refined",), ("final", "curved", "drifting", "interacting"))


@dataclass(frozen=True)
class Question:
    statistic: Statistic
    noise: gaussian.Noise

    def answer(self, patients: Patients) -> Floats:
        """One site's part of the total."""
        return gaussian.add_noise(self.statistic.exact(patients), self.noise.per_site)


def release_statistics(study: Study, cohorts: Sequence[Cohort], sites: int = 1) -> Released:
    """Make all passes in one place, with an answer from each of ``cohorts``."""
    answering = [Patients.of(study, cohort) for cohort in cohorts]
    procedure = passes(study, sites)
    try:
        asked = next(procedure)
        while True:
            asked = procedure.send(
                [np.sum([each.answer(own) for own in answering], axis=0) for each in asked]
            )
    except StopIteration as finished:
        released: Released = finished.value
        return released


def passes(study: Study, sites: int) -> Generator[list[Question], list[Floats], Released]:
    """Yield the questions of each pass, and take the total answers of ``sites`` that share the noise."""
    method = study.method.synthesis
    assert method
    budget = gaussian.Budget(method.epsilon, method.delta, sites)
    catalogue = Catalogue(study)
    scale = catalogue.scale

    def ask(
        statistics: Mapping[str, Statistic], shares: dict[str, float]
    ) -> Generator[list[Question], list[Floats], dict[str, Noisy]]:
        """Those of the statistics that have a share."""
        asked = {
            name: Question(each, budget.spend(shares[name], each.sensitivity, each.size))
            for name, each in statistics.items()
            if name in shares
        }
        totals = (yield list(asked.values())) if asked else []
        return {
            name: Noisy(values=total.tolist(), noise=question.noise.total)
            for (name, question), total in zip(asked.items(), totals, strict=True)
        }

    of_margins = {
        "life_table": catalogue.life_table(),
        "timing": catalogue.timing(),
        "means": catalogue.means(),
        "histograms": catalogue.histograms(),
    }
    found = yield from ask(of_margins, FIRST_SHARES)
    size = _noisy_size(found["life_table"], found["means"])
    shares = choose_shares(size, scale, budget.multiplier, joint=sites > 1)
    for name, noisy in (yield from ask(of_margins, shares)).items():
        found[name] = found[name].averaged_with(noisy) if name in found else noisy

    marginals = Marginals(**found)
    [margins] = estimate_margins([marginals], scale, catalogue.edges)
    steepness = questions.best_steepness(margins, scale, budget.multiplier, catalogue.edges)
    probe = questions.at_no_effect(margins, scale, steepness)
    of_rows = {
        "lengths": catalogue.lengths(probe.projection),
        "second_moments": catalogue.second_moments(probe.projection),
        "linear": catalogue.score(probe),
    }
    found |= yield from ask(of_rows, shares)
    released = Released(
        **dict(marginals),
        projection=probe.projection,
        lengths=found.get("lengths"),
        second_moments=found.get("second_moments"),
        scores={"linear": Score(probe=probe, sums=found["linear"])},
    )

    for names in AT_THE_FIT:
        if names[0] in shares:
            available = questions.at_the_fit(study, released, steepness)
            probes = {name: available[name] for name in names if name in shares}
            sums = yield from ask({name: catalogue.score(each) for name, each in probes.items()}, shares)
            scores = {name: Score(probe=each, sums=sums[name]) for name, each in probes.items()}
            released = released.model_copy(update={"scores": released.scores | scores})
    return released


def _noisy_size(life_table: Noisy, means: Noisy) -> float:
    """It decides what is asked, so it is worked out in a way that gives the same bits on every processor."""
    by_cells = Noisy(values=[math.fsum(life_table.values)], noise=life_table.noise * math.sqrt(CELLS))
    by_count = Noisy(values=[means.values[0] / COUNT_WEIGHT], noise=means.noise / COUNT_WEIGHT)
    return max(by_cells.averaged_with(by_count).values[0], 1)
