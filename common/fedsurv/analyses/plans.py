"""Several analyses under one approval. They share a census, and advance in the same round trips."""

from dataclasses import replace

from fedsurv.analyses.assessment import assess, assessment_quotas
from fedsurv.analyses.fitting import Findings, Fit, FromSums, groundwork_quotas, lay_groundwork
from fedsurv.analyses.sample import Sample
from fedsurv.errors import InputError
from fedsurv.progress import silent
from fedsurv.protocol.analysis import Analysis, Procedure, Quotas, Run, summed, together
from fedsurv.protocol.plan import Plan


class PlanAnalysis(Analysis[Findings]):
    paragraph = "plan"
    keeps_its_sites = True  # the groups that were compared must be those that are summed over

    def __init__(self, plan: Plan, analyses: dict[str, FromSums[object]]) -> None:
        super().__init__(plan)
        self._analyses = analyses

    def quotas(self) -> Quotas:
        own = (analysis.own_quotas(self.study.cohort) for analysis in self._analyses.values())
        return summed(groundwork_quotas(self.study), *own, assessment_quotas(self.study))

    def procedure(self, run: Run) -> Procedure[Findings]:
        groundwork = yield from lay_groundwork(self.plan, run, keeps_its_sites=True, sparse=False)
        outcomes: dict[str, tuple[Sample, Fit] | str] = {}

        def analyse(name: str) -> Procedure[None]:
            try:
                outcomes[name] = yield from self._analyses[name].fit_on(
                    replace(run, progress=silent), groundwork, name
                )
            except InputError as error:
                outcomes[name] = str(error)
            run.progress("Analyses", len(outcomes), len(self._analyses))

        run.progress("Analyses", 0, len(self._analyses))
        yield from together(*map(analyse, self._analyses))
        fitted = {name: own for name in self._analyses if isinstance(own := outcomes[name], tuple)}
        skipped = {name: own for name in self._analyses if isinstance(own := outcomes[name], str)}
        if not fitted:
            reasons = (f"{name}: {why}" for name, why in skipped.items())
            raise InputError("\n  ".join(["every analysis was skipped:", *reasons]))
        models = [(sample, fit.model, fit.totals) for sample, fit in fitted.values()]
        assessment, scored = yield from assess(run, groundwork.census, models, is_plan=True)
        finished = {
            name: Findings(fit, None, sample, own)
            for (name, (sample, fit)), own in zip(fitted.items(), scored, strict=True)
        }
        return Findings(next(iter(finished.values())).fit, assessment, analyses=finished, skipped=skipped)
