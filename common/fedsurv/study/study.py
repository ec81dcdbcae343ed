"""A whole study, and its hash."""

import hashlib
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedsurv.schema import Schema
from fedsurv.study.columns import Covariates, Outcome
from fedsurv.study.methods import Method


class Study(Schema):
    format: Literal[1] = 1
    name: Annotated[str, Field(min_length=1, max_length=200)]
    missing: Literal["drop", "impute"] = "drop"
    outcome: Outcome
    covariates: Annotated[Covariates, Field(min_length=1)]
    method: Method

    @property
    def hash(self) -> str:
        """Covers every setting, defaults included, but not the file's comments or layout."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    @property
    def columns(self) -> list[str]:
        identifier = [self.outcome.id] if self.outcome.id else []
        return [*identifier, *self.covariates, self.outcome.time, self.outcome.event]

    @model_validator(mode="after")
    def _check(self) -> Self:
        seen: set[str] = set()
        for column in self.columns:
            if column in seen:
                raise ValueError(f"the column {column!r} is given two roles")
            seen.add(column)
        return self
