"""The models. A model's module, and with it any heavy library, is imported on first use."""

import pkgutil
from typing import cast

from fedsurv.models.base import GradientLearner, Learner
from fedsurv.study.models import MODELS


def learner_for(name: str) -> Learner:
    learner: Learner = pkgutil.resolve_name(f"{__name__}.{MODELS[name].learner}")()
    return learner


def gradient_learner_for(name: str) -> GradientLearner:
    assert MODELS[name].rates
    return cast(GradientLearner, learner_for(name))
