"""The registry of models. A model's module, and with it torch, is imported on first use."""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedsurv.models.base import Learner

MODELS = {
    "cox": "fedsurv.models.cox:Cox",
    "deephit": "fedsurv.models.deephit:DeepHit",
}


def learner_for(name: str) -> "Learner":
    learner: Learner = pkgutil.resolve_name(MODELS[name])()
    return learner
