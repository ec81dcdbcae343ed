"""Strict pydantic models, and their errors in plain words."""

import functools
import hashlib
import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from fedsurv.errors import InputError


class Schema(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        serialize_by_alias=True,
    )

    def digest(self) -> str:
        """Defaults are left out, so that a release can add a key and keep stored hashes valid."""
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()


Stored = TypeVar("Stored", bound=Schema)


def unless_set(default: Any = None) -> Any:
    """A key that is written only where it is used, so that adding it ends no approval of other studies."""
    return Field(default=default, exclude_if=lambda value: value == default)


def _as_one_line(text: str) -> str:
    """An offered study comes from outside, and a control character could rewrite what a terminal shows."""
    text = " ".join(text.split())
    if not text.isprintable():
        raise ValueError("it holds a character that cannot be printed")
    return text


Line = Annotated[str, AfterValidator(_as_one_line)]


def explain(error: ValidationError) -> list[str]:
    """One line per problem, each starting with the dotted key."""
    lines = []
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"] if not str(part).startswith("<"))
        if problem["type"] == "extra_forbidden":
            reason = "unknown key"
        elif problem["type"] == "missing":
            reason = "this key is required"
        elif problem["loc"] == ("format",):
            reason = f"this release cannot read format {problem['input']!r}; upgrade fedsurv"
        else:
            reason = problem["msg"].removeprefix("Value error, ")
        lines.append(f"{key}: {reason}" if key else reason)
    return lines


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not text in UTF-8: {error}") from error


def toml_keys(path: Path) -> dict[str, Any]:
    return _from_toml(path, read_text(path))


def checked(keys: dict[str, Any], schema: type[Stored], source: object) -> Stored:
    try:
        return schema.model_validate(keys)
    except ValidationError as error:
        heading = f"{source} is not a valid {schema.__name__.lower()}:"
        raise InputError("\n  ".join([heading, *explain(error)])) from error


def read_toml(path: Path, schema: type[Stored]) -> Stored:
    return checked(toml_keys(path), schema, path)


def read_json(path: Path, schema: type[Stored]) -> Stored:
    return _from_json(path, schema, read_text(path))


def reread(path: Path, schema: type[Stored]) -> Stored:
    """For a JSON or TOML file that is consulted at every message. It is parsed only if it has changed."""
    return cast(Stored, _parsed(path, schema, read_text(path)))


@functools.lru_cache(maxsize=8)
def _parsed(path: Path, schema: type[Schema], text: str) -> Schema:
    return (
        _from_json(path, schema, text)
        if path.suffix == ".json"
        else checked(_from_toml(path, text), schema, path)
    )


def _from_toml(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not a TOML file: {error}") from error


def _from_json(path: Path, schema: type[Stored], text: str) -> Stored:
    try:
        return schema.model_validate_json(text)
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error)[0]}") from error
