"""How a study describes its columns."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Discriminator, Field, StrictBool, StrictFloat, Tag, model_validator

from fedsurv.errors import some_of
from fedsurv.schema import Line, Schema, unless_set

Unit = Literal["hours", "days", "weeks", "months", "years"]
DAYS_PER_UNIT = {"hours": 1 / 24, "days": 1, "weeks": 7, "months": 365.25 / 12, "years": 365.25}


def _check_level(level: Any) -> Any:
    level = level.item() if isinstance(level, np.generic) else level  # as from a frame's unique values
    if not isinstance(level, bool | int | float | str):
        raise ValueError("a code must be text, a number, true or false")
    if isinstance(level, str) and (not level or level != level.strip()):
        raise ValueError(f"the code {level!r} is empty or has spaces around it")
    return level


Level = Annotated[bool | int | float | str, BeforeValidator(_check_level)]
Bounds = tuple[StrictFloat, StrictFloat]
Time = Annotated[StrictFloat, Field(gt=0)]
Label = Annotated[Line, Field(min_length=1, max_length=200)]


def _check_distinct(levels: Sequence[Level]) -> None:
    seen: set[Level] = set()
    for level in levels:
        if not seen.isdisjoint(spellings := {level, str(level)}):
            raise ValueError(f"the code {level!r} is listed twice")
        seen |= spellings


class Numeric(Schema):
    range: Bounds
    typical: Bounds | None = None
    integer: StrictBool = False
    label: Label | None = unless_set()
    unit: Label | None = unless_set()
    per: Annotated[StrictFloat, Field(ge=1e-12, le=1e12)] = unless_set(1.0)

    @property
    def typical_range(self) -> Bounds:
        return self.typical or self.range

    @model_validator(mode="after")
    def _check(self) -> Self:
        (low, high), (typical_low, typical_high) = self.range, self.typical_range
        if not low < high:
            raise ValueError("range must be [low, high], with low below high")
        if not low <= typical_low < typical_high <= high:
            raise ValueError("typical must be [low, high], with low below high, inside range")
        if self.integer and any(bound % 1 for bound in (low, high, typical_low, typical_high)):
            raise ValueError("the bounds of an integer must be whole numbers")
        return self


class Categorical(Schema):
    levels: Annotated[tuple[Level, ...], Field(min_length=2, max_length=500)]
    label: Label | None = unless_set()

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_distinct(self.levels)
        return self


def _kind(value: Any) -> str | None:
    keys = vars(value) if isinstance(value, Schema) else value
    if isinstance(keys, dict) and ("levels" in keys) != ("range" in keys):
        return "<levels>" if "levels" in keys else "<range>"
    return None


Covariate = Annotated[
    Annotated[Numeric, Tag("<range>")] | Annotated[Categorical, Tag("<levels>")],
    Discriminator(
        _kind,
        custom_error_type="covariate",
        custom_error_message="give either { range = [low, high] } or { levels = [...] }",
    ),
]
Covariates = dict[str, Covariate]


def labels_of(covariates: Covariates) -> list[str]:
    return [own.label or column for column, own in covariates.items()]


def label_of(covariates: Covariates, covariate: int, *, with_unit: bool = False) -> str:
    own = list(covariates.values())[covariate]
    unit = own.unit if with_unit and isinstance(own, Numeric) else None
    return labels_of(covariates)[covariate] + (f" ({unit})" if unit else "")


def as_read(covariates: Covariates) -> list[tuple[str, dict[str, Any]]]:
    """Without what only says how they are shown."""
    return [(column, own.model_dump(exclude={"label", "unit", "per"})) for column, own in covariates.items()]


class Expression(Schema):
    genes: Annotated[tuple[str, ...], Field(min_length=1, max_length=100_000)]
    log2: StrictBool

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.genes)) < len(self.genes):
            repeated = [gene for gene, count in Counter(self.genes).items() if count > 1]
            raise ValueError(f"these genes are listed more than once: {some_of(repeated)}")
        return self


class Outcome(Schema):
    time: str | None = None
    start: str | None = None
    end: str | None = None
    unit: Unit
    event: str
    event_values: Annotated[tuple[Level, ...], Field(min_length=1)]
    censored_values: Annotated[tuple[Level, ...], Field(min_length=1)]
    max_time: Time
    horizon: Time
    grid: Annotated[tuple[Time, ...], Field(min_length=1, max_length=1000)] | None = None
    entry: str | None = None
    id: str | None = None
    competing_values: tuple[Level, ...] = unless_set(())
    horizons: Annotated[tuple[Time, ...], Field(max_length=5)] = unless_set(())
    rows: Literal["patients", "intervals"] = unless_set("patients")

    @property
    def status_values(self) -> tuple[Level, ...]:
        return self.event_values + self.censored_values + self.competing_values

    @property
    def is_plain(self) -> bool:
        """Whether there is one kind of event, and one row per patient."""
        return not self.competing_values and self.rows == "patients"

    def until(self, end: float | None) -> "Outcome":
        """With follow-up that ends earlier."""
        if end is None or end >= self.max_time:
            return self
        grid = tuple(time for time in self.grid if time <= end) or (end,) if self.grid else None
        horizons = tuple(time for time in self.horizons if time <= end)
        return self.model_copy(
            update={"max_time": end, "horizon": min(self.horizon, end), "grid": grid, "horizons": horizons}
        )

    @property
    def time_name(self) -> str:
        return self.time or f"{self.unit}_followed"

    @property
    def named_times(self) -> list[float]:
        """Those that the time grid should have, the horizon first."""
        # Rounding can leave a point a hair from the horizon, and so an interval of no width.
        apart = [
            time
            for time in self.grid or ()
            if min(abs(time - each) for each in self.all_horizons) > 1e-9 * self.max_time
        ]
        return [*self.all_horizons, *sorted(set(apart))]

    @property
    def all_horizons(self) -> list[float]:
        """The main one first."""
        return list(dict.fromkeys([self.horizon, *sorted(self.horizons)]))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not bool(self.start) == bool(self.end) != bool(self.time):
            raise ValueError("give either time, or both start and end")
        _check_distinct(self.status_values)
        if self.rows == "intervals" and not (self.id and self.entry):
            raise ValueError('rows = "intervals" needs id, and entry for the start of each interval')
        if max(self.all_horizons) > self.max_time:
            raise ValueError("horizon must not be later than max_time")
        if self.grid and max(self.grid) > self.max_time:
            raise ValueError("grid must not go past max_time")
        return self
