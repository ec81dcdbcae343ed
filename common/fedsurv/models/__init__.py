"""The registry of models. A model's module, and with it any heavy library, is imported on first use."""

import pkgutil
from typing import TYPE_CHECKING, NamedTuple, cast

if TYPE_CHECKING:
    from fedsurv.models.base import GradientLearner, Learner


class Entry(NamedTuple):
    learner: str
    description: str
    by_gradient: bool = False  # so that sites can train it in rounds


MODELS = {
    "cox": Entry("cox:Cox", "a Cox proportional hazards model", by_gradient=True),
    "coxnet": Entry("coxnet:Coxnet", "a cross-validated elastic net Cox model"),
    "mtlr": Entry("mtlr:Mtlr", "a multi-task logistic regression", by_gradient=True),
    "tree": Entry("relative_risk_tree:RelativeRiskTree", "a relative risk tree"),
    "bagged-trees": Entry("relative_risk_tree:BaggedTrees", "bagged survival trees"),
    "cforest": Entry("cforest:ConditionalForest", "a conditional inference forest"),
    "rsf": Entry("rsf:RandomSurvivalForest", "a random survival forest"),
    "deepsurv": Entry("deepsurv:DeepSurv", "a DeepSurv network", by_gradient=True),
    "savae": Entry("savae:Savae", "a survival variational auto-encoder", by_gradient=True),
    "deephit": Entry("deephit:DeepHit", "a DeepHit network", by_gradient=True),
    "xgboost-aft": Entry("xgboost_aft:XgboostAft", "a boosted accelerated failure time model"),
    "logistic": Entry(
        "logistic:Logistic", "a logistic regression for an event by the horizon", by_gradient=True
    ),
}


def learner_for(name: str) -> "Learner":
    learner: Learner = pkgutil.resolve_name(f"{__name__}.{MODELS[name].learner}")()
    return learner


def gradient_learner_for(name: str) -> "GradientLearner":
    assert MODELS[name].by_gradient
    return cast("GradientLearner", learner_for(name))
