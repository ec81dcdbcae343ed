"""The study file: everything that the parties agree on in public."""

from fedsurv.study.columns import Categorical, Covariate, Covariates, Level, Numeric, Outcome
from fedsurv.study.file import load_study
from fedsurv.study.methods import AdFed, ExactCox, FedAdam, FedAvg, FedProx, Method, Rounds, Syndsurv, Ties
from fedsurv.study.study import Study

__all__ = [
    "AdFed",
    "Categorical",
    "Covariate",
    "Covariates",
    "ExactCox",
    "FedAdam",
    "FedAvg",
    "FedProx",
    "Level",
    "Method",
    "Numeric",
    "Outcome",
    "Rounds",
    "Study",
    "Syndsurv",
    "Ties",
    "load_study",
]
