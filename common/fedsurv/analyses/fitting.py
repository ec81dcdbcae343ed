"""What every analysis gives back, and the outline of those that work from sums."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, Generic, TypeVar, cast

from fedsurv.analyses.assessment import Assessment, Scored, assess, assessment_quotas
from fedsurv.analyses.assessment.by_site import CoxTotals, by_site_quotas
from fedsurv.analyses.assessment.performance import scoring_quotas
from fedsurv.analyses.census import Census, census_quotas, take_census
from fedsurv.analyses.imputation import Imputations, imputation_quotas, impute
from fedsurv.analyses.sample import Sample, sample_quotas, take_sample
from fedsurv.analyses.sample.subgroups import Vetting, vet, vetting_quotas
from fedsurv.analyses.treatment import Treatment, treatment_quotas
from fedsurv.errors import InputError
from fedsurv.models.model import Model
from fedsurv.protocol.analysis import Analysis, Procedure, Quotas, Run, summed, together
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.query import Handshake
from fedsurv.stats.cox_tests import CoxInference
from fedsurv.study import Study
from fedsurv.synthesis.effects import Estimates
from fedsurv.synthesis.statistics import Released
from fedsurv.synthesis.upload import Upload
from fedsurv.tables.cohort import Cohort

Method = TypeVar("Method")


@dataclass(frozen=True)
class Synthetic:
    uploads: dict[str, Upload]  # by site
    totals: Released | None  # in their place, under the joint method
    drawn: list[
        Cohort
    ]  # from the statistics, for each upload or for the totals; the paper generator has none

    @property
    def uploaded(self) -> dict[str, Cohort]:
        return {site: upload.cohort for site, upload in self.uploads.items()}

    @property
    def rows(self) -> Cohort:
        """Those that the model is fitted to."""
        return Cohort.join(self.drawn or list(self.uploaded.values()))


@dataclass(frozen=True)
class Fit:
    model: Model
    losses: list[float] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    tuned: dict[str, float] = field(default_factory=dict)
    inference: CoxInference | None = None
    synthetic: Synthetic | None = None
    unshrunk: Estimates | None = None  # of the real patients' effects, from the statistics behind those
    competing: CoxInference | None = None  # of the competing event's model
    treatment: Treatment | None = None
    totals: CoxTotals | None = None


@dataclass(frozen=True)
class Findings:
    """Those of a plan have the fit of its first analysis that was not skipped."""

    fit: Fit
    assessment: Assessment | None  # an upload allows none, and a plan's analyses share one
    sample: Sample | None = None
    scored: Scored = field(default_factory=Scored)
    analyses: dict[str, "Findings"] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # with the reason


@dataclass(frozen=True)
class Groundwork:
    """What all analyses of a run share."""

    census: Census
    vetting: Vetting
    imputations: Imputations | None


class FromSums(Analysis[Findings], Generic[Method]):
    """A census, a fit, and an assessment of the fitted model."""

    sparse: ClassVar[bool] = False  # whether the fit keeps no more terms than the patients allow

    @abstractmethod
    def fitting_quotas(self) -> Quotas:
        """What ``fit`` can ask."""

    @abstractmethod
    def fit(self, run: Run, sample: Sample) -> Procedure[Fit]:
        """The part that differs between methods."""

    @property
    def method(self) -> Method:
        return cast(Method, self.study.method)

    def quotas(self) -> Quotas:
        return summed(
            groundwork_quotas(self.study), self.own_quotas(self.study.cohort), assessment_quotas(self.study)
        )

    def own_quotas(self, cohort: Study) -> Quotas:
        study = self.study.as_followed
        return summed(
            sample_quotas(cohort, study),
            treatment_quotas(cohort, study),
            self.fitting_quotas(),
            scoring_quotas(study),
            by_site_quotas(study),
        )

    def procedure(self, run: Run) -> Procedure[Findings]:
        groundwork = yield from lay_groundwork(
            self.plan, run, keeps_its_sites=self.keeps_its_sites, sparse=self.sparse
        )
        sample, fit = yield from self.fit_on(run, groundwork, "")
        assessment, [scored] = yield from assess(run, groundwork.census, [(sample, fit.model, fit.totals)])
        return Findings(fit, assessment, sample, scored)

    def fit_on(self, run: Run, groundwork: Groundwork, name: str) -> Procedure[tuple[Sample, Fit]]:
        vetting = groundwork.vetting
        if refusal := vetting.refusals.get(name):
            raise InputError(refusal)
        sample = yield from take_sample(groundwork.census, self.study.as_followed, sparse=self.sparse)
        sample = replace(
            sample, exact_events=name in vetting.exact_events, imputations=groundwork.imputations
        )
        fit = yield from self.fit(run, sample)
        return sample, replace(fit, notices=sample.notices + fit.notices)


def groundwork_quotas(study: Study) -> Quotas:
    return summed({Handshake: 1}, census_quotas(study), vetting_quotas(study), imputation_quotas(study))


def lay_groundwork(plan: Plan, run: Run, *, keeps_its_sites: bool, sparse: bool) -> Procedure[Groundwork]:
    census = yield from take_census(plan, run, keeps_its_sites=keeps_its_sites, sparse=sparse)
    studies = {name: each.as_followed for name, each in plan.study.each_analysis().items()}
    vetting, imputations = yield from together(vet(run, census, studies), impute(run, census, plan.study))
    return Groundwork(census, vetting, imputations)
