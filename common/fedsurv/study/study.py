"""A whole study, and its hash."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from fedsurv.errors import InputError
from fedsurv.schema import Schema
from fedsurv.study.about import About
from fedsurv.study.columns import Categorical, Covariates, Expression, Outcome
from fedsurv.study.methods import Method

MAX_STRATA = 200
DEFAULT_CURVES, DEFAULT_CURVE_LEVELS = 4, 6


class Study(Schema):
    format: Literal[1] = 1
    name: Annotated[str, Field(min_length=1, max_length=200)]
    about: About = Field(default=About(), exclude_if=lambda about: about == About())
    missing: Literal["drop", "impute"] = "drop"
    curves_by: tuple[str, ...] | None = None
    outcome: Outcome
    covariates: Covariates = {}  # noqa: RUF012  (pydantic copies it)
    method: Method
    expression: Expression | None = None

    @property
    def hash(self) -> str:
        return self.digest()

    @property
    def columns(self) -> list[str]:
        outcome = self.outcome
        optional = [
            column
            for column in (outcome.id, outcome.entry, outcome.start, outcome.end, outcome.time)
            if column
        ]
        return [*self.covariates, *optional, outcome.event]

    @property
    def term_count(self) -> int:
        """Of the covariates, without the genes."""
        return sum(len(c.levels) - 1 if isinstance(c, Categorical) else 1 for c in self.covariates.values())

    @property
    def strata(self) -> dict[int, int]:
        """For each covariate that stratifies the model: its position, and its number of levels."""
        return self._level_counts(self.method.stratified_by)

    @property
    def stratum_count(self) -> int:
        return math.prod(self.strata.values())

    @property
    def groupings(self) -> dict[int, int]:
        """The same for each covariate that gets survival curves by level."""
        if self.curves_by is not None:
            return self._level_counts(self.curves_by)
        suitable = [
            column
            for column, covariate in self.covariates.items()
            if isinstance(covariate, Categorical) and len(covariate.levels) <= DEFAULT_CURVE_LEVELS
        ]
        return self._level_counts(suitable[:DEFAULT_CURVES])

    @property
    def required(self) -> list[int]:
        """The covariates without which a row cannot be used."""
        return list(range(len(self.covariates)) if self.missing == "drop" else self.strata)

    @property
    def genes(self) -> tuple[str, ...]:
        return self.expression.genes if self.expression else ()

    @property
    def classifies(self) -> bool:
        """Whether the model predicts only at the horizon."""
        return self.method.model == "logistic"

    @property
    def horizon_edges(self) -> list[float]:
        """The grid of such a model."""
        return sorted({0.0, self.outcome.horizon, self.outcome.max_time})

    def settings_in_force(self) -> dict[str, Any]:
        """Every key, with each default worked out. The hash alone covers ``about`` and the genes."""
        settings = self.model_dump(mode="json", exclude={"about": True, "expression": {"genes"}})
        settings["curves_by"] = [list(self.covariates)[position] for position in self.groupings]
        return settings | {"method": self.method.settings_in_force()}

    def with_model(self, model: str) -> "Study":
        return self.model_copy(update={"method": self.method.model_copy(update={"model": model})})

    def reads_tables_like(self, other: "Study") -> bool:
        same_covariates = list(self.covariates.items()) == list(other.covariates.items())
        return same_covariates and (self.outcome, self.expression) == (other.outcome, other.expression)

    def check_releases_like(self, earlier: "Study", what: str) -> None:
        """Raises InputError unless this study can be fitted to ``what`` was released under that one."""
        then = earlier._fixed_by_release()
        if changed := [key for key, value in self._fixed_by_release().items() if then.get(key) != value]:
            raise InputError(
                f"{what} were made under a study that differs in {', '.join(changed)}; "
                "only the model and its settings can change"
            )

    def _fixed_by_release(self) -> dict[str, Any]:
        method = self.method.synthesis.release_settings if self.method.synthesis else {}
        fixed = {
            "outcome": self.outcome,
            "covariates": list(self.covariates.items()),
            "missing": self.missing,
        }
        return fixed | {f"method.{key}": value for key, value in method.items()}

    def _level_counts(self, columns: Iterable[str]) -> dict[int, int]:
        counts = {}
        for column in columns:
            covariate = self.covariates.get(column)
            if not isinstance(covariate, Categorical):
                raise ValueError(
                    f"strata and curves_by need covariates with levels, and {column!r} is not one"
                )
            counts[list(self.covariates).index(column)] = len(covariate.levels)
        return counts

    @model_validator(mode="after")
    def _check(self) -> Self:
        seen: set[str] = set()
        for column in self.columns:
            if column in seen:
                raise ValueError(f"the column {column!r} is given two roles")
            seen.add(column)
        method = self.method
        if not (self.covariates or self.expression):
            raise ValueError("give [covariates], [expression] or both")
        if self.expression and not (method.takes_genes and method.model in ("cox", "logistic")):
            raise ValueError(
                "an expression study needs the cox or logistic model, under adfed or in rounds like fedavg"
            )
        if self.expression and (both := seen.intersection(self.expression.genes)):
            raise ValueError(f"{both.pop()!r} is both a gene and another column")
        if self.outcome.entry and not method.takes_entry:
            raise ValueError("outcome.entry is set, but only the cox method handles delayed entry")
        if self.stratum_count > MAX_STRATA or 0 < len(self.strata) == len(self.covariates):
            raise ValueError(f"method.strata must leave a covariate, and make at most {MAX_STRATA} strata")
        method.check_size(len(self.columns), self.term_count)
        self._level_counts(self.curves_by or ())
        return self
