"""Scoring a stored model, which each site approved by its hash and holds a copy of."""

from fedsurv.analyses.assessment import assess, assessment_quotas
from fedsurv.analyses.assessment.performance import scoring_quotas
from fedsurv.analyses.census import census_quotas, take_census
from fedsurv.analyses.fitting import Findings, Fit
from fedsurv.analyses.sample import whole_cohort
from fedsurv.protocol.analysis import Analysis, Procedure, Quotas, Run, summed
from fedsurv.protocol.query import Handshake


class ValidationAnalysis(Analysis[Findings]):
    paragraph = "validation"

    def quotas(self) -> Quotas:
        return summed(
            {Handshake: 1},
            census_quotas(self.study),
            scoring_quotas(self.study),
            assessment_quotas(self.study),
        )

    def procedure(self, run: Run) -> Procedure[Findings]:
        assert run.model
        census = yield from take_census(self.plan, run, keeps_its_sites=False, sparse=True)
        sample = whole_cohort(census, run.model.design)
        assessment, [scored] = yield from assess(run, census, [(sample, run.model, None)])
        return Findings(Fit(run.model), assessment, sample, scored)
