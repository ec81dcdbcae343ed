"""A whole study, and its hash."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictInt, TypeAdapter, ValidationError, model_validator

from fedsurv.errors import InputError
from fedsurv.schema import Schema, explain, unless_set
from fedsurv.study.about import About
from fedsurv.study.columns import Categorical, Covariate, Covariates, Expression, Outcome, as_read
from fedsurv.study.conditions import Condition
from fedsurv.study.formula import Formula
from fedsurv.study.methods import METHODS, ExactCox, Method
from fedsurv.study.syntax import MAX_LENGTH

MAX_STRATA = 200
MAX_ANALYSES = 30
# It is a folder's name on every system.
ANALYSIS_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,59}", re.I | re.A)
DEFAULT_CURVES, DEFAULT_CURVE_LEVELS = 4, 6


class Study(Schema):
    format: Literal[1] = 1
    name: Annotated[str, Field(min_length=1, max_length=200)]
    about: About = Field(default=About(), exclude_if=lambda about: about == About())
    missing: Literal["drop", "impute", "multiple"] = "drop"
    imputations: Annotated[StrictInt, Field(ge=2, le=200)] = unless_set(20)
    curves_by: tuple[str, ...] | None = None
    outcome: Outcome
    covariates: Covariates = {}  # noqa: RUF012  (pydantic copies it)
    method: Method
    expression: Expression | None = None
    # The keys in which each differs from ``method``.
    analyses: Annotated[dict[str, dict[str, Any]], Field(max_length=MAX_ANALYSES)] = unless_set({})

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
        """Of the covariates as they are, without the genes."""
        return sum(len(c.levels) - 1 if isinstance(c, Categorical) else 1 for c in self.covariates.values())

    @property
    def most_tables(self) -> int:
        """How many times a model can be fitted: once for each imputation."""
        return self.imputations if self.missing == "multiple" else 1

    @property
    def formula(self) -> Formula:
        return _formula(self.method.formula, tuple(self.covariates.items()), tuple(self.strata))

    @property
    def condition(self) -> Condition | None:
        return Condition.parse(self.method.where, self.covariates) if self.method.where else None

    @property
    def followed(self) -> Outcome:
        """The outcome as this analysis has it."""
        return self.outcome.until(self.method.censor_at)

    @property
    def as_followed(self) -> "Study":
        return self.model_copy(update={"outcome": self.followed})

    @property
    def split_times(self) -> list[float]:
        return sorted({time for times in self.method.periods.values() for time in times})

    @property
    def treatment(self) -> int | None:
        column = self.method.exposure[0]
        return list(self.covariates).index(column) if column in self.covariates else None

    @property
    def of_propensity(self) -> "Study | None":
        """With the propensity's formula in place of the outcome's."""
        treatment, propensity = self.method.exposure
        if not propensity:
            return None
        own = {"where": self.method.where, "censor_at": self.method.censor_at}
        method = ExactCox(name="cox").model_copy(update=own | {"formula": f"{propensity} - `{treatment}`"})
        return self.model_copy(update={"method": method})

    @property
    def formulas(self) -> list[Formula]:
        return [each.formula for each in (self, self.of_propensity) if each]

    @property
    def inputs(self) -> list[int]:
        """The covariates that its model predicts from."""
        return sorted(self.formula.covariates.union(self.strata))

    @property
    def cohort(self) -> "Study":
        """Of those whom ``method`` or any analysis takes, for as long as any follows them."""
        if not self.analyses:
            return self.as_followed
        methods = [self.method, *(each.method for each in self.each_analysis().values())]
        conditions = dict.fromkeys(method.where for method in methods)
        everyone = ExactCox(
            name="cox",
            where=None if None in conditions else " or ".join(map(str, conditions)),
            censor_at=max(method.censor_at or self.outcome.max_time for method in methods),
        )
        curves_by = tuple(list(self.covariates)[at] for at in self.groupings)
        return self.model_copy(
            update={"method": everyone, "analyses": {}, "curves_by": curves_by}
        ).as_followed

    @property
    def of_everyone(self) -> "Study":
        return self.model_copy(update={"method": self.method.model_copy(update={"where": None})})

    def each_analysis(self) -> dict[str, "Study"]:
        """Each as a study of its own. Without ``[analyses]`` there is one, with an empty name."""
        if not self.analyses:
            return {"": self}
        return {
            name: self.model_copy(update={"method": self._method_of(name), "analyses": {}})
            for name in self.analyses
        }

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
        treatments = [self.method.exposure[0], *(keys.get("treatment") for keys in self.analyses.values())]
        return self._level_counts(
            sorted(suitable, key=lambda column: column not in treatments)[:DEFAULT_CURVES]
        )

    @property
    def required(self) -> list[int]:
        """The covariates without which a row cannot be used."""
        if self.missing == "drop":
            return list(range(len(self.covariates)))
        analyses = self.each_analysis().values()
        return sorted({at for each in analyses for at in (*each.strata, each.treatment) if at is not None})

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
        return sorted({0.0, self.followed.horizon, self.followed.max_time})

    def settings_in_force(self) -> dict[str, Any]:
        """Every key, with each default worked out. The hash alone covers ``about`` and the genes."""
        settings = self.model_dump(mode="json", exclude={"about": True, "expression": {"genes"}})
        settings["curves_by"] = [list(self.covariates)[position] for position in self.groupings]
        for name, each in self.each_analysis().items() if self.analyses else ():
            settings["analyses"][name] = each.method.settings_in_force()
        return settings | {"method": self.method.settings_in_force()}

    def with_model(self, model: str) -> "Study":
        return self.model_copy(update={"method": self.method.model_copy(update={"model": model})})

    def reads_tables_like(self, other: "Study") -> bool:
        same_covariates = as_read(self.covariates) == as_read(other.covariates)
        outcome = self.outcome.until(other.method.censor_at)
        return same_covariates and (outcome, self.expression) == (other.followed, other.expression)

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
            "covariates": as_read(self.covariates),
            "missing": self.missing,
        }
        return fixed | {f"method.{key}": value for key, value in method.items()}

    def _method_of(self, name: str) -> Method:
        own = self.analyses[name]
        known = METHODS.get(str(own.get("name")), type(self.method)).model_fields
        defaults = self.method.model_dump(exclude_defaults=True, include=set(known) - {"label"})
        return _METHOD.validate_python(defaults | own)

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
        if not (self.covariates or self.expression):
            raise ValueError("give [covariates], [expression] or both")
        if self.expression and (both := seen.intersection(self.expression.genes)):
            raise ValueError(f"{both.pop()!r} is both a gene and another column")
        if self.missing == "multiple" and self.outcome.rows == "intervals":
            raise ValueError('missing = "multiple" needs one row per patient')
        self._level_counts(self.curves_by or ())
        self._check_method("method")
        self._check_analyses()
        return self

    def _check_analyses(self) -> None:
        if len({name.lower() for name in self.analyses}) < len(self.analyses):
            raise ValueError("the names of two analyses differ only in case")
        for name in self.analyses:
            if not ANALYSIS_NAME.fullmatch(name):
                raise ValueError(
                    f"the analysis {name[:60]!r} needs a folder's name, of letters, digits, _ and -"
                )
            try:
                method = self._method_of(name)
            except ValidationError as error:
                raise ValueError(f"analyses.{name}.{explain(error)[0]}") from error
            if not (method.in_plans and self.method.in_plans):
                choices = ", ".join(key for key, kind in METHODS.items() if kind.in_plans)
                raise ValueError(f"[analyses] takes only the methods {choices}")
            if (method.held_out_share, method.min_sites) != (
                self.method.held_out_share,
                self.method.min_sites,
            ):
                raise ValueError(
                    f"analyses.{name}: holdout and min_sites must be those of [method], since all analyses "
                    "share their patients. The cox method holds none out, so beside it set holdout = 0"
                )
            self.model_copy(update={"method": method, "analyses": {}})._check_method(f"analyses.{name}")
        if len(self.cohort.method.where or "") > MAX_LENGTH:
            raise ValueError(f"the conditions of all analyses may have at most {MAX_LENGTH:,} characters")

    def _check_method(self, table: str) -> None:
        method = self.method
        outcome = self.outcome
        if self.expression and not (method.takes_genes and method.model in ("cox", "logistic")):
            raise ValueError(
                "an expression study needs the cox or logistic model, under adfed or in rounds like fedavg"
            )
        if outcome.entry and not method.takes_entry:
            raise ValueError("outcome.entry is set, but only the cox method handles delayed entry")
        if outcome.competing_values and not method.takes_competing:
            raise ValueError(
                "outcome.competing_values is set, but only the cox method, and the deephit model in rounds "
                "like fedavg, allow for competing risks"
            )
        if method.subdistribution and (outcome.entry or not outcome.competing_values):
            raise ValueError(f"{table}.hazard: it needs outcome.competing_values, and takes no outcome.entry")
        if self.missing == "multiple" and not method.exact:
            raise ValueError('missing = "multiple" is for the cox method; the others take "impute"')
        if (method.censor_at or 0) > outcome.max_time:
            raise ValueError(f"{table}.censor_at must not be later than outcome.max_time")
        if self.stratum_count > MAX_STRATA or 0 < len(self.strata) == len(self.covariates):
            raise ValueError(f"{table}.strata must leave a covariate, and make at most {MAX_STRATA} strata")
        for key, attribute in (("formula", "formula"), ("where", "condition")):
            try:
                getattr(self, attribute)
            except ValueError as error:
                raise ValueError(f"{table}.{key}, {error}") from error
        if not (self.formula.effects or self.expression):
            raise ValueError(f"{table}.formula leaves no term")
        self._check_periods(table)
        self._check_treatment(table)
        method.check_size(len(self.columns), self.formula.width)

    def _check_treatment(self, table: str) -> None:
        if not (column := self.method.exposure[0]):
            return
        covariate = self.covariates.get(column)
        if not (isinstance(covariate, Categorical) and len(covariate.levels) == 2):
            raise ValueError(
                f"{table}.treatment must be a covariate with two levels, of which the first is the control"
            )
        if not any(
            len(effect) == 1 and effect[0].covariate == self.treatment for effect in self.formula.effects
        ):
            raise ValueError(
                f"{table}.treatment must have an effect of its own in the formula, and be no stratum"
            )
        if self.outcome.rows == "intervals":
            raise ValueError(
                f"{table}.treatment needs one row per patient; a formula can have one that changes"
            )
        try:
            propensity = self.formulas[1:]
        except ValueError as error:
            raise ValueError(f"{table}.propensity, {error}") from error
        if any(self.treatment in each.covariates or not each.effects for each in propensity):
            raise ValueError(f"{table}.propensity must have covariates, and not the treatment itself")

    def _check_periods(self, table: str) -> None:
        names = list(self.covariates)
        main_effects = {names[effect[0].covariate] for effect in self.formula.effects if len(effect) == 1}
        for column, times in self.method.periods.items():
            if column not in main_effects:
                raise ValueError(f"{table}.split_times: {column!r} has no effect of its own in the formula")
            if list(times) != sorted(set(times)) or times[-1] >= self.followed.max_time:
                raise ValueError(
                    f"{table}.split_times.{column} must rise, and be before the end of follow-up"
                )


_METHOD: TypeAdapter[Method] = TypeAdapter(Method)


@lru_cache(maxsize=2 * MAX_ANALYSES)
def _formula(
    text: str | None, covariates: tuple[tuple[str, Covariate], ...], strata: tuple[int, ...]
) -> Formula:
    return Formula.parse(text, dict(covariates), strata)
