"""A site's own file, which says how its table differs from the study. It never changes the study."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, StrictBool, StrictFloat, model_validator

from fedsurv.errors import InputError, some_of
from fedsurv.schema import Schema, read_toml
from fedsurv.study import Categorical, Level, Study
from fedsurv.study.columns import DAYS_PER_UNIT, Unit

GENES = "expression"  # what `accept_loss` calls all genes together


class ColumnMapping(Schema):
    name: str | None = None
    occurrence: PositiveInt | None = None  # among columns of that name
    codes: dict[str, Level] = Field(default_factory=dict)
    missing: list[str] = Field(default_factory=list)
    factor: Annotated[StrictFloat, Field(gt=0)] = 1.0
    first_of: list[str] = Field(default_factory=list)
    labels: StrictBool | None = None

    @property
    def has_factor(self) -> bool:
        """A factor of one counts: it confirms a unit that would be doubted."""
        return "factor" in self.model_fields_set

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.first_of and (self.name or self.occurrence):
            raise ValueError("first_of names the table's columns, so it takes no name or occurrence")
        return self


class Mapping(Schema):
    format: Literal[1] = 1
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    time_unit: Unit | None = None
    repeated_ids: Literal["first", "last", "fold"] | None = None
    end_before_start: Literal["missing"] | None = None
    columns: dict[str, ColumnMapping] = Field(default_factory=dict)
    repeated_rows: Literal["keep"] | None = None
    accept_loss: list[str] = Field(default_factory=list)

    @staticmethod
    def load(path: Path | None, study: Study) -> "Mapping":
        mapping = read_toml(path, Mapping) if path else Mapping()
        if unknown := [column for column in mapping.columns if column not in study.columns]:
            raise InputError(
                f"{path}: [columns] takes the study's own names, and it has no {some_of(unknown)}"
            )
        if unknown := [column for column in mapping.accept_loss if column not in (*study.columns, GENES)]:
            raise InputError(
                f"{path}: accept_loss takes the study's own names, and it has no {some_of(unknown)}"
            )
        if mapping.repeated_ids == "fold" and not study.outcome.id:
            raise InputError(f"{path}: to fold a patient's rows, the study must name an outcome.id")
        if mapping.repeated_ids and study.outcome.rows == "intervals":
            raise InputError(f"{path}: the study takes several rows per patient, so remove repeated_ids")
        for column in (study.outcome.id, *declared_codes(study)):
            if column and mapping.of(column).first_of:
                raise InputError(f"{path}: first_of is for times, dates and numbers, and {column!r} is none")
        return mapping

    def of(self, column: str) -> ColumnMapping:
        return self.columns.get(column) or ColumnMapping()

    def names(self, column: str) -> list[str]:
        """The table's names for a column of the study."""
        own = self.of(column)
        return own.first_of or [own.name or column]

    def time_factor(self, unit: Unit) -> float:
        return DAYS_PER_UNIT[self.time_unit or unit] / DAYS_PER_UNIT[unit]


def declared_codes(study: Study) -> dict[str, tuple[Level, ...]]:
    """For the status, and each covariate that has levels."""
    outcome = study.outcome
    levels = {
        column: each.levels for column, each in study.covariates.items() if isinstance(each, Categorical)
    }
    return levels | {outcome.event: outcome.status_values}


def setting(column: str, key: str) -> str:
    quoted = column if column.isascii() and column.isidentifier() else f'"{column}"'
    return f"`columns.{quoted}.{key}` in a mapping file"
