"""The analyses. Each module has one's queries, its procedure and its result."""

from typing import cast

from fedsurv.analyses.adfed import AdFedAnalysis
from fedsurv.analyses.exact_cox import ExactCoxAnalysis
from fedsurv.analyses.fitting import Findings, FromSums
from fedsurv.analyses.plans import PlanAnalysis
from fedsurv.analyses.rounds import FedAdamAnalysis, FedAvgAnalysis, FedProxAnalysis
from fedsurv.analyses.syndsurv import SyndsurvAnalysis
from fedsurv.analyses.syndsurv_joint import JointAnalysis
from fedsurv.analyses.validation import ValidationAnalysis
from fedsurv.protocol.analysis import Analysis
from fedsurv.protocol.plan import Plan
from fedsurv.synthesis.statistics import Released

ANALYSES: dict[str, type[Analysis[Findings | Released]]] = {
    "syndsurv": SyndsurvAnalysis,
    "syndsurv-joint": JointAnalysis,
    "fedavg": FedAvgAnalysis,
    "fedprox": FedProxAnalysis,
    "fedadam": FedAdamAnalysis,
    "cox": ExactCoxAnalysis,
    "adfed": AdFedAnalysis,
}


def analysis_of(plan: Plan) -> Analysis[Findings | Released]:
    if plan.model:
        return ValidationAnalysis(plan)
    if not plan.study.analyses:
        return ANALYSES[plan.study.method.name](plan)
    analyses = {name: analysis_of(Plan(study=study)) for name, study in plan.study.each_analysis().items()}
    return PlanAnalysis(plan, cast(dict[str, FromSums[object]], analyses))
