"""A site's own file, which says how its table differs from the study. It never changes the study."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveInt, StrictFloat

from fedsurv.errors import InputError, some_of
from fedsurv.schema import Schema, read_toml
from fedsurv.study import Level, Study
from fedsurv.study.columns import DAYS_PER_UNIT, Unit


class ColumnMapping(Schema):
    name: str | None = None
    occurrence: PositiveInt | None = None  # among columns of that name
    codes: dict[str, Level] = Field(default_factory=dict)
    missing: list[str] = Field(default_factory=list)
    factor: Annotated[StrictFloat, Field(gt=0)] = 1.0


class Mapping(Schema):
    format: Literal[1] = 1
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    time_unit: Unit | None = None
    repeated_ids: Literal["first", "last"] | None = None
    end_before_start: Literal["missing"] | None = None
    columns: dict[str, ColumnMapping] = Field(default_factory=dict)

    @staticmethod
    def load(path: Path | None, study: Study) -> "Mapping":
        mapping = read_toml(path, Mapping) if path else Mapping()
        if unknown := [column for column in mapping.columns if column not in study.columns]:
            raise InputError(
                f"{path}: [columns] takes the study's own names, and it has no {some_of(unknown)}"
            )
        return mapping

    def of(self, column: str) -> ColumnMapping:
        return self.columns.get(column) or ColumnMapping()

    def time_factor(self, unit: Unit) -> float:
        return DAYS_PER_UNIT[self.time_unit or unit] / DAYS_PER_UNIT[unit]
