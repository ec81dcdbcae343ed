"""SYNDSURV from masked totals. The sites share the noise, so the total has about that of one upload."""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.protocol.analysis import Analysis, Procedure, Quotas, Run, total_of
from fedsurv.protocol.query import Handshake, Sum, require
from fedsurv.protocol.site import Site
from fedsurv.study import Study
from fedsurv.synthesis.probes import LARGEST
from fedsurv.synthesis.release import MOST_PASSES, Question, passes
from fedsurv.synthesis.statistics import Patients, Released


@dataclass(frozen=True)
class NoisyQuery(Sum[Floats]):
    """One pass. Its answers lie end to end."""

    kind = "query.noisy"
    sentence = (
        "counts of patients by outcome and by value, and sums of covariates times each other and times a "
        "score for the outcome, each with this site's part of the noise"
    )

    study: Study
    questions: list[Question]

    def blank(self) -> Floats:
        return np.zeros(sum(question.statistic.size for question in self.questions))

    def compute(self, site: Site) -> Floats:
        rows = site.frozen
        patients = rows.cached("bounded", self.study, lambda: Patients.of(self.study, rows.training))
        return np.concatenate([question.answer(patients) for question in self.questions])

    def check(self, total: Floats) -> None:
        """Noise allows almost any total. None can weaken the guarantee, since every question is bounded."""
        require(abs(total) < LARGEST / 2, "no sum of bounded values is that large")

    def split(self, total: Floats) -> list[Floats]:
        return np.split(total, np.cumsum([question.statistic.size for question in self.questions])[:-1])


class JointAnalysis(Analysis[Released]):
    """It ends with the totals. Only the coordinator goes on to draw patients and fit a model."""

    paragraph = "syndsurv"

    def quotas(self) -> Quotas:
        return {Handshake: 1, NoisyQuery: MOST_PASSES}

    def procedure(self, run: Run) -> Procedure[Released]:
        asking = passes(self.study, len(run.sites))
        query = NoisyQuery(self.study, next(asking))
        while True:
            total = yield from total_of(query)
            try:
                query = NoisyQuery(self.study, asking.send(query.split(total)))
            except StopIteration as finished:
                released: Released = finished.value
                return released
