"""The site's own limits. Nothing that the coordinator sends can lift them."""

from pathlib import Path
from typing import Annotated, Any, Literal

import tomlkit
from pydantic import Field, StrictBool, StrictFloat, StrictInt, field_validator, model_validator

from fedsurv.errors import InputError
from fedsurv.privacy.small_numbers import Count, Limits, PatientsPerTerm
from fedsurv.protocol.plan import FEWEST_MASKED_SITES, Plan
from fedsurv.schema import Schema, reread
from fedsurv.study.methods import METHODS

VALIDATE = "validate"
USES = (*METHODS, VALIDATE)


class Policy(Schema):
    format: Literal[3] = 3
    methods: list[str] = Field(
        default=list(USES),
        description=f"The methods that a study may use, and {VALIDATE} for scoring a model with exact sums.",
    )
    min_total: Count = Field(
        default=Limits().min_total,
        description="The fewest patients, at all sites together, in any sum or any count that results give.",
    )
    min_patients_per_term: PatientsPerTerm = Field(
        default=Limits().min_patients_per_term,
        description="The fewest patients, at all sites together, for each term of a model. 0 is no limit.",
    )
    min_cohort: Count = Field(
        default=Limits().min_cohort,
        description="The fewest patients about whom this site alone releases anything.",
    )
    min_cell: Annotated[StrictInt, Field(ge=1)] = Field(
        default=10, description="The smallest count, other than zero, in a figure about this site alone."
    )
    lifetime_epsilon: Annotated[StrictFloat, Field(ge=0)] = Field(
        default=3.0, description="The most that the epsilons of all uploads and joint runs may add up to."
    )
    lifetime_delta: Annotated[StrictFloat, Field(ge=0)] = Field(
        default=1e-5, description="The same for their deltas."
    )
    allow_paper_generator: StrictBool = Field(
        default=False,
        description="Whether to allow the SYNDSURV paper's generator, which can leak patients' values.",
    )
    allow_unmasked: StrictBool = Field(
        default=False,
        description="Whether the coordinator may see this site's own sums, small counts included.",
    )

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, keys: dict[str, Any]) -> dict[str, Any]:
        """In format 1, which a file without ``format`` has, any method of exact sums allows validation.

        Format 3 has every key, so that a file that is cut short cannot fall back on a default.
        """
        if keys.get("format") == 3 and (lacking := [key for key in cls.model_fields if key not in keys]):
            raise ValueError(f"it lacks {', '.join(lacking)}, so it may have been cut short")
        if keys.get("format") == 2:
            return keys | {"format": 3}
        if keys.get("format", 1) != 1:
            return keys
        methods = keys.get("methods")
        if (
            isinstance(methods, list)
            and VALIDATE not in methods
            and any(each not in ("syndsurv", "syndsurv-joint") for each in methods)
        ):
            keys = keys | {"methods": [*methods, VALIDATE]}
        return keys | {"format": 3}

    @field_validator("methods")
    @classmethod
    def _check_methods(cls, methods: list[str]) -> list[str]:
        if unknown := set(methods) - set(USES):
            raise ValueError(f"{unknown.pop()!r} is not one of {', '.join(USES)}")
        return methods

    @property
    def limits(self) -> Limits:
        return Limits(**self.model_dump(include=set(Limits.model_fields)))

    def to_toml(self) -> str:
        document = tomlkit.document()
        document.add(
            tomlkit.comment("This site's limits. A change takes effect at the next message. Keep every key.")
        )
        for key, value in self.model_dump().items():
            if description := Policy.model_fields[key].description:
                document.add(tomlkit.nl()).add(tomlkit.comment(description))
            document.add(key, value)
        return document.as_string()

    def objections(self, plan: Plan, sites: int, patients: int | None) -> list[str]:
        """``patients`` is None where the answer must not depend on them."""
        found = []
        method = VALIDATE if plan.model else plan.study.method.name
        masked = plan.is_masked(sites)
        if method not in self.methods:
            found.append(f"{method} is not among its methods")
        if plan.upload and plan.upload.generator == "paper" and not self.allow_paper_generator:
            found.append("the paper generator gives no privacy guarantee, and allow_paper_generator is false")
        if not (plan.synthesis or masked or self.allow_unmasked):
            cause = (
                f"fewer than {FEWEST_MASKED_SITES} sites"
                if sites < FEWEST_MASKED_SITES
                else "min_sites or the asynchronous mode"
            )
            found.append(f"sums cannot be masked with {cause}, and allow_unmasked is false")
        if not masked and patients is not None and patients < self.min_cohort:
            found.append(f"an upload or an unmasked sum needs min_cohort = {self.min_cohort} patients")
        return found

    def overspending(self, epsilon: float, delta: float) -> list[str]:
        totals = {"epsilon": (epsilon, self.lifetime_epsilon), "delta": (delta, self.lifetime_delta)}
        return [
            f"the privacy budget would come to {name} = {total:g}, and lifetime_{name} is {limit:g}"
            for name, (total, limit) in totals.items()
            if total > limit * (1 + 1e-9)
        ]


def load_policy(path: Path) -> Policy:
    remedy = "Mend it, or restore it from a backup. `fedsurv-site policy` prints one with the defaults."
    try:
        policy = reread(path, Policy)
    except InputError as error:
        raise InputError(f"{error}\n{remedy}") from error
    if policy.model_fields_set == {"format"}:
        raise InputError(f"{path} sets no limit, so it may have been emptied. {remedy}")
    return policy
