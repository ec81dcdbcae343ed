"""The site's own limits. Nothing that the coordinator sends can lift them."""

from typing import Annotated, Literal

import tomlkit
from pydantic import Field, StrictBool, StrictFloat, StrictInt, field_validator

from fedsurv.protocol.plan import FEWEST_MASKED_SITES, Plan
from fedsurv.schema import Schema
from fedsurv.study.methods import METHODS


class Policy(Schema):
    format: Literal[1] = 1
    methods: list[str] = Field(default=list(METHODS), description="The methods that a study may use.")
    min_cohort: Annotated[StrictInt, Field(ge=1)] = Field(
        default=10, description="The fewest patients about whom this site alone releases anything."
    )
    min_cell: Annotated[StrictInt, Field(ge=1)] = Field(
        default=10, description="The smallest count, other than zero, in a figure about this site alone."
    )
    lifetime_epsilon: Annotated[StrictFloat, Field(ge=0)] = Field(
        default=3.0, description="The most that the epsilons of all uploads may add up to."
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

    @field_validator("methods")
    @classmethod
    def _check_methods(cls, methods: list[str]) -> list[str]:
        if unknown := set(methods) - set(METHODS):
            raise ValueError(f"{unknown.pop()!r} is not one of {', '.join(METHODS)}")
        return methods

    def to_toml(self) -> str:
        document = tomlkit.document()
        document.add(tomlkit.comment("This site's limits. A change takes effect at the next message."))
        for key, value in self.model_dump().items():
            if description := Policy.model_fields[key].description:
                document.add(tomlkit.nl()).add(tomlkit.comment(description))
            document.add(key, value)
        return document.as_string()

    def objections(self, plan: Plan, sites: int, patients: int | None) -> list[str]:
        """``patients`` is None where the answer must not depend on them."""
        found, method = [], plan.study.method.name
        masked = plan.is_masked(sites)
        if method not in self.methods:
            found.append(f"the method {method} is not among its methods")
        if plan.upload and plan.upload.generator == "paper" and not self.allow_paper_generator:
            found.append("the paper generator gives no privacy guarantee, and allow_paper_generator is false")
        if not (plan.upload or masked or self.allow_unmasked):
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

    def is_small(self, count: float) -> bool:
        return 0 < count < self.min_cell
