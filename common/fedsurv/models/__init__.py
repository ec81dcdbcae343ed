"""The models. A model's module, and with it any heavy library, is imported on first use."""

import pkgutil
from typing import cast

from fedsurv.models.base import GradientLearner, Learner
from fedsurv.study import Study
from fedsurv.study.models import MODELS


def learner_for(name: str, *, competing: bool = False) -> Learner:
    entry = MODELS[name]
    learner: Learner = pkgutil.resolve_name(
        f"{__name__}.{(competing and entry.competing) or entry.learner}"
    )()
    return learner


def learner_of(study: Study) -> Learner:
    return learner_for(study.method.model, competing=bool(study.outcome.competing_values))


def gradient_learner_for(name: str, *, competing: bool = False) -> GradientLearner:
    assert MODELS[name].rates
    return cast(GradientLearner, learner_for(name, competing=competing))
