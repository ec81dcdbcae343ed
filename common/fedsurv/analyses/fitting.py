"""What every analysis gives back, and the outline of those that work from sums."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar, cast

from fedsurv.analyses.assessment import Assessment, assess, assessment_quotas
from fedsurv.analyses.census import Census, census_quotas, take_census
from fedsurv.models.model import Model
from fedsurv.protocol.analysis import Analysis, Procedure, Quotas, Run
from fedsurv.protocol.query import Handshake
from fedsurv.stats.cox_tests import CoxInference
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


@dataclass(frozen=True)
class Findings:
    fit: Fit
    assessment: Assessment | None  # an upload allows none


class FromSums(Analysis[Findings], Generic[Method]):
    """A census, a fit, and an assessment of the fitted model."""

    sparse: ClassVar[bool] = False  # whether the fit keeps no more terms than the patients allow

    @abstractmethod
    def fitting_quotas(self) -> Quotas:
        """What ``fit`` can ask."""

    @abstractmethod
    def fit(self, run: Run, census: Census) -> Procedure[Fit]:
        """The part that differs between methods."""

    @property
    def method(self) -> Method:
        return cast(Method, self.study.method)

    def quotas(self) -> Quotas:
        first: Quotas = {Handshake: 1}
        return first | census_quotas(self.study) | self.fitting_quotas() | assessment_quotas(self.study)

    def procedure(self, run: Run) -> Procedure[Findings]:
        census = yield from take_census(
            self.plan, run, keeps_its_sites=self.keeps_its_sites, sparse=self.sparse
        )
        fit = yield from self.fit(run, census)
        return Findings(fit, (yield from assess(run, census, fit.model)))
