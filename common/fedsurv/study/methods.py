"""The ``[method]`` table of a study."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Discriminator,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    Tag,
    field_validator,
    model_validator,
)

from fedsurv.schema import Schema
from fedsurv.study.models import MODELS, Rates

SMALLEST_EPSILON = 0.001

Ties = Literal["efron", "breslow"]
Positive = Annotated[StrictFloat, Field(gt=0)]
Penalty = Annotated[StrictFloat, Field(ge=0)]


class _Settings(Schema):
    model: str = "cox"
    ridge: Penalty = 0.01
    min_sites: Annotated[StrictInt, Field(ge=1)] | None = None

    @field_validator("model")
    @classmethod
    def _check_model(cls, model: str) -> str:
        if model not in MODELS:
            raise ValueError(f"{model!r} is not available; choose from {', '.join(MODELS)}")
        return model


class Syndsurv(_Settings):
    name: Literal["syndsurv"]
    epsilon: Annotated[StrictFloat, Field(ge=0, le=100)] = 1.0
    delta: Annotated[StrictFloat, Field(ge=1e-15, le=0.001)] = 1e-6
    generator: Literal["private", "paper"] = "private"
    rows: Annotated[StrictInt, Field(ge=10, le=100_000)] = 1000
    parents: Annotated[StrictInt, Field(ge=1, le=3)] = 1  # per covariate, in the paper's network
    lasso: Penalty = 0.0
    interactions: StrictBool = False
    trials: Annotated[StrictInt, Field(ge=0, le=1000)] = 0

    @property
    def upload_settings(self) -> dict[str, Any]:
        """Those that shape an upload. The others only say what is fitted to it."""
        return self.model_dump(include={"epsilon", "delta", "generator", "rows", "parents"})

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.generator == "private" and self.epsilon < SMALLEST_EPSILON:
            raise ValueError(f"epsilon must be at least {SMALLEST_EPSILON}; only the paper generator takes 0")
        if self.lasso and self.model != "cox":
            raise ValueError("lasso applies to the cox model only")
        if self.interactions and self.model != "coxnet":
            raise ValueError("interactions apply to the coxnet model only")
        return self


class Rounds(_Settings):
    """Methods in which sites train locally and the coordinator combines their weights."""

    rounds: Annotated[StrictInt, Field(ge=1, le=100_000)] = 50
    local_steps: Annotated[StrictInt, Field(ge=1, le=10_000)] = 5
    learning_rate: Positive | None = None
    holdout: Annotated[StrictFloat, Field(ge=0, le=0.5)] = 0.2

    @property
    def default_rates(self) -> Rates:
        rates = MODELS[self.model].rates
        assert rates
        return rates

    @property
    def local_rate(self) -> float:
        return self.learning_rate or self.default_rates.local

    @field_validator("model")
    @classmethod
    def _check_gradient(cls, model: str) -> str:
        if not MODELS[model].rates:
            choices = ", ".join(name for name, entry in MODELS.items() if entry.rates)
            raise ValueError(f"{model} is not trained by gradient; use syndsurv, or choose from {choices}")
        return model


class FedAvg(Rounds):
    name: Literal["fedavg"]


class FedProx(Rounds):
    name: Literal["fedprox"]
    proximal_mu: Positive = 0.1


class FedAdam(Rounds):
    name: Literal["fedadam"]
    server_learning_rate: Positive | None = None

    @property
    def server_rate(self) -> float:
        return self.server_learning_rate or self.default_rates.server


class ExactCox(_Settings):
    name: Literal["cox"]
    model: Literal["cox"] = "cox"
    ridge: Penalty = 0.0
    ties: Ties = "efron"
    strata: tuple[str, ...] = ()
    robust: StrictBool = False


class AdFed(Schema):
    name: Literal["adfed"]
    model: Literal["logistic", "cox"] = "logistic"
    min_sites: Annotated[StrictInt, Field(ge=1)] | None = None
    rounds: Annotated[StrictInt, Field(ge=1, le=4000)] = 100
    local_steps: Annotated[StrictInt, Field(ge=1, le=1000)] = 1
    holdout: Annotated[StrictFloat, Field(ge=0, le=0.5)] = 0.2
    asynchronous: StrictBool = False


METHODS: dict[str, type[Schema]] = {
    "syndsurv": Syndsurv,
    "fedavg": FedAvg,
    "fedprox": FedProx,
    "fedadam": FedAdam,
    "cox": ExactCox,
    "adfed": AdFed,
}


def _name(value: Any) -> str:
    keys = vars(value) if isinstance(value, Schema) else value
    return f"<{keys.get('name') if isinstance(keys, dict) else None}>"


Method = Annotated[
    Annotated[Syndsurv, Tag("<syndsurv>")]
    | Annotated[FedAvg, Tag("<fedavg>")]
    | Annotated[FedProx, Tag("<fedprox>")]
    | Annotated[FedAdam, Tag("<fedadam>")]
    | Annotated[ExactCox, Tag("<cox>")]
    | Annotated[AdFed, Tag("<adfed>")],
    Discriminator(
        _name, custom_error_type="method", custom_error_message=f"name must be one of {', '.join(METHODS)}"
    ),
]
