"""The models that a study can name, with their default settings."""

from typing import NamedTuple


class Rates(NamedTuple):
    """The defaults of ``learning_rate`` and ``server_learning_rate``."""

    local: float
    server: float


class ModelEntry(NamedTuple):
    learner: str  # MODULE:CLASS in fedsurv.models, which is imported on first use
    description: str
    rates: Rates | None = None  # only for a model that sites can train by gradient, in rounds
    proportional: bool = False  # its weights give only a risk, and its baseline is estimated afterwards
    linear: bool = False  # its weights are one coefficient per term, and perhaps an intercept
    weights_per_term: int = 1  # at most, in a model that is trained in rounds
    competing: str | None = None  # its learner for competing risks


MODELS = {
    "cox": ModelEntry(
        "cox:Cox", "a Cox proportional hazards model", Rates(0.5, 0.05), proportional=True, linear=True
    ),
    "coxnet": ModelEntry("coxnet:Coxnet", "a cross-validated elastic net Cox model", proportional=True),
    "mtlr": ModelEntry(
        "mtlr:Mtlr", "a multi-task logistic regression", Rates(0.01, 0.01), weights_per_term=80
    ),
    "tree": ModelEntry("relative_risk_tree:RelativeRiskTree", "a relative risk tree", proportional=True),
    "bagged-trees": ModelEntry("relative_risk_tree:BaggedTrees", "bagged survival trees"),
    "cforest": ModelEntry("cforest:ConditionalForest", "a conditional inference forest"),
    "rsf": ModelEntry("rsf:RandomSurvivalForest", "a random survival forest"),
    "deepsurv": ModelEntry(
        "deepsurv:DeepSurv", "a DeepSurv network", Rates(0.003, 0.01), proportional=True, weights_per_term=64
    ),
    "savae": ModelEntry(
        "savae:Savae", "a survival variational auto-encoder", Rates(0.005, 0.01), weights_per_term=129
    ),
    "deephit": ModelEntry(
        "deephit:DeepHit",
        "a DeepHit network",
        Rates(0.003, 0.01),
        weights_per_term=128,
        competing="deephit:CompetingDeepHit",
    ),
    "xgboost-aft": ModelEntry("xgboost_aft:XgboostAft", "a boosted accelerated failure time model"),
    "logistic": ModelEntry(
        "logistic:Logistic",
        "a logistic regression for an event by the horizon",
        Rates(1.0, 0.05),
        linear=True,
    ),
}
