"""The ``[method]`` table of a study."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    Tag,
    field_validator,
    model_validator,
)

from fedsurv.schema import Line, Schema, unless_set
from fedsurv.study.columns import Label, Time
from fedsurv.study.models import MODELS, Rates

SMALLEST_EPSILON = 0.001
MAX_INTERACTING_TERMS = 60
MAX_UPLOAD_CELLS = 5_000_000
MAX_SPLITS = 10

Ties = Literal["efron", "breslow"]
Positive = Annotated[StrictFloat, Field(gt=0)]
Penalty = Annotated[StrictFloat, Field(ge=0)]
Contrast = Annotated[dict[str, StrictFloat], Field(min_length=1)]  # the weight of each term


class _Method(Schema):
    """What all else needs to know of a method. Each overrides what it differs in."""

    among_peers: ClassVar[bool] = False
    exact: ClassVar[bool] = False  # it maximises the likelihood by Newton's method
    takes_entry: ClassVar[bool] = False
    takes_genes: ClassVar[bool] = False
    in_plans: ClassVar[bool] = False  # whether it can be one of several analyses

    formula: Line | None = unless_set()
    where: Line | None = unless_set()
    censor_at: Time | None = unless_set()
    label: Label | None = unless_set()

    @property
    def takes_competing(self) -> bool:
        return False

    @property
    def periods(self) -> dict[str, tuple[float, ...]]:
        """By covariate, the times at which its effect changes."""
        return {}

    @property
    def subdistribution(self) -> bool:
        return False

    @property
    def exposure(self) -> tuple[str | None, str | None]:
        """The treatment, and the formula of its propensity."""
        return None, None

    @property
    def synthesis(self) -> "Synthesis | None":
        """Itself, if the model is fitted to synthetic patients."""
        return None

    @property
    def upload(self) -> "Synthesis | None":
        """Itself, if each site makes one upload of them."""
        return None

    @property
    def joint(self) -> "Synthesis | None":
        """Itself, if they are drawn from totals whose noise the sites share."""
        return None

    @property
    def held_out_share(self) -> float:
        return 0.0

    @property
    def at_own_pace(self) -> bool:
        return False

    @property
    def stratified_by(self) -> tuple[str, ...]:
        return ()

    @property
    def tie_rule(self) -> Ties:
        return "efron"

    @property
    def tuning_trials(self) -> int:
        return 0

    @property
    def penalties(self) -> dict[str, float]:
        """For fitting the model to rows in one place."""
        given = self.model_dump()
        return {key: float(given.get(key, 0)) for key in ("ridge", "lasso", "interactions")}

    def settings_in_force(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def check_size(self, columns: int, terms: int) -> None:
        """Raise ValueError if the study is too large for these settings."""

    def largest_reply(self, columns: int, terms: int) -> int:
        """About how many numbers of 16 bytes it holds."""
        return 6 * terms  # a fit for each fold, and one for all


class _Settings(_Method):
    model: str = "cox"
    ridge: Penalty = 0.01
    min_sites: Annotated[StrictInt, Field(ge=1)] | None = None

    @field_validator("model")
    @classmethod
    def _check_model(cls, model: str) -> str:
        if model not in MODELS:
            raise ValueError(f"{model!r} is not available; choose from {', '.join(MODELS)}")
        return model


class Synthesis(_Settings):
    release_keys: ClassVar[set[str]]  # they shape what leaves a site; the others say what is fitted to it

    name: str
    epsilon: Annotated[StrictFloat, Field(ge=0, le=100)] = 1.0
    delta: Annotated[StrictFloat, Field(ge=1e-15, le=0.001)] = 1e-6
    generator: Literal["private", "paper"] = "private"
    rows: Annotated[StrictInt, Field(ge=10, le=100_000)] = 1000
    parents: Annotated[StrictInt, Field(ge=1, le=3)] = 1  # per covariate, in the paper's network
    lasso: Penalty = 0.0
    interactions: StrictBool = False
    trials: Annotated[StrictInt, Field(ge=0, le=1000)] = 0

    @property
    def synthesis(self) -> Self:
        return self

    @property
    def tuning_trials(self) -> int:
        return self.trials

    def check_size(self, columns: int, terms: int) -> None:
        if self.rows * columns > MAX_UPLOAD_CELLS:
            raise ValueError(f"method.rows times the number of columns must be at most {MAX_UPLOAD_CELLS:,}")
        if self.interactions and terms > MAX_INTERACTING_TERMS:
            raise ValueError(f"method.interactions takes at most {MAX_INTERACTING_TERMS} terms, not {terms}")

    def largest_reply(self, columns: int, terms: int) -> int:
        """An upload is text. Beside its rows it has second moments, and a matrix for each of three probes."""
        return self.rows * columns + 5 * terms**2

    @property
    def release_settings(self) -> dict[str, Any]:
        return self.model_dump(include=self.release_keys)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.generator == "private" and self.epsilon < SMALLEST_EPSILON:
            raise ValueError(f"epsilon must be at least {SMALLEST_EPSILON}; only the paper generator takes 0")
        if self.where or self.censor_at:
            raise ValueError(
                "where and censor_at do not apply to synthetic patients. Have the sites leave the others "
                "out of their tables, or lower outcome.max_time"
            )
        if self.lasso and self.model != "cox":
            raise ValueError("lasso applies to the cox model only")
        if self.interactions and self.model != "coxnet":
            raise ValueError("interactions apply to the coxnet model only")
        return self


class Syndsurv(Synthesis):
    release_keys: ClassVar[set[str]] = {"epsilon", "delta", "generator", "rows", "parents"}

    name: Literal["syndsurv"]

    @property
    def upload(self) -> Self:
        return self


class SyndsurvJoint(Synthesis):
    release_keys: ClassVar[set[str]] = {"epsilon", "delta"}

    name: Literal["syndsurv-joint"]

    @property
    def joint(self) -> Self:
        return self

    @field_validator("generator")
    @classmethod
    def _check_generator(cls, generator: str) -> str:
        if generator != "private":
            raise ValueError("the paper generator works on one site's rows; use it with syndsurv")
        return generator


class Rounds(_Settings):
    """Methods in which sites train locally and the coordinator combines their weights."""

    takes_genes = True
    in_plans = True

    rounds: Annotated[StrictInt, Field(ge=1, le=100_000)] = 50
    local_steps: Annotated[StrictInt, Field(ge=1, le=10_000)] = 5
    learning_rate: Positive | None = None
    holdout: Annotated[StrictFloat, Field(ge=0, le=0.5)] = 0.2

    @property
    def held_out_share(self) -> float:
        return self.holdout

    @property
    def takes_competing(self) -> bool:
        return bool(MODELS[self.model].competing)

    def settings_in_force(self) -> dict[str, Any]:
        return super().settings_in_force() | {"learning_rate": self.local_rate}

    def largest_reply(self, columns: int, terms: int) -> int:
        return MODELS[self.model].weights_per_term * terms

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

    def settings_in_force(self) -> dict[str, Any]:
        return super().settings_in_force() | {"server_learning_rate": self.server_rate}


def _only_cox(model: object) -> object:
    if model != "cox":
        raise ValueError(
            f"the cox method fits only cox; leave this key out, or choose a method for {model!r}"
        )
    return model


class ExactCox(_Settings):
    exact = True
    takes_entry = True
    in_plans = True

    name: Literal["cox"]
    model: Annotated[Literal["cox"], BeforeValidator(_only_cox)] = "cox"
    ridge: Penalty = 0.0
    ties: Ties = "efron"
    strata: tuple[str, ...] = ()
    robust: StrictBool = False
    hazard: Literal["cause-specific", "subdistribution"] = "cause-specific"
    stratify_by_site: StrictBool = True
    treatment: str | None = unless_set()
    propensity: Line | None = unless_set()
    propensity_by_site: StrictBool = unless_set(False)
    estimand: Literal["ate", "att", "overlap"] = unless_set("ate")
    split_times: dict[str, Annotated[tuple[Time, ...], Field(min_length=1, max_length=MAX_SPLITS)]] = (
        unless_set({})
    )
    contrasts: Annotated[dict[Label, Contrast], Field(max_length=100)] = unless_set({})

    @property
    def takes_competing(self) -> bool:
        return True

    @property
    def periods(self) -> dict[str, tuple[float, ...]]:
        return self.split_times

    @property
    def subdistribution(self) -> bool:
        return self.hazard == "subdistribution"

    @property
    def exposure(self) -> tuple[str | None, str | None]:
        return self.treatment, self.propensity

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.propensity and not self.treatment:
            raise ValueError("propensity needs a treatment")
        if self.estimand != "ate" and not self.propensity:
            raise ValueError("estimand needs a propensity formula; without one, curves are for all patients")
        if self.propensity_by_site and not self.propensity:
            raise ValueError("propensity_by_site needs a propensity formula")
        if self.treatment and self.ridge:
            raise ValueError("a ridge would shrink the effect of the treatment, and leave it no interval")
        return self

    @property
    def stratified_by(self) -> tuple[str, ...]:
        return self.strata

    @property
    def tie_rule(self) -> Ties:
        return self.ties

    def largest_reply(self, columns: int, terms: int) -> int:
        return 2 * terms**2  # half of the information, and of three matrices for the diagnostics


class AdFed(_Method):
    among_peers = True
    takes_genes = True

    name: Literal["adfed"]
    model: Literal["logistic", "cox"] = "logistic"
    min_sites: Annotated[StrictInt, Field(ge=1)] | None = None
    rounds: Annotated[StrictInt, Field(ge=1, le=4000)] = 100
    local_steps: Annotated[StrictInt, Field(ge=1, le=1000)] = 1
    holdout: Annotated[StrictFloat, Field(ge=0, le=0.5)] = 0.2
    asynchronous: StrictBool = False

    @property
    def held_out_share(self) -> float:
        return self.holdout

    @property
    def at_own_pace(self) -> bool:
        return self.asynchronous


METHODS: dict[str, type[_Method]] = {
    "syndsurv": Syndsurv,
    "syndsurv-joint": SyndsurvJoint,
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
    | Annotated[SyndsurvJoint, Tag("<syndsurv-joint>")]
    | Annotated[FedAvg, Tag("<fedavg>")]
    | Annotated[FedProx, Tag("<fedprox>")]
    | Annotated[FedAdam, Tag("<fedadam>")]
    | Annotated[ExactCox, Tag("<cox>")]
    | Annotated[AdFed, Tag("<adfed>")],
    Discriminator(
        _name, custom_error_type="method", custom_error_message=f"name must be one of {', '.join(METHODS)}"
    ),
]
