"""Strict pydantic models, and their errors in plain words."""

import hashlib
import tomllib
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from fedsurv.errors import InputError


class Schema(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, ser_json_bytes="base64", val_json_bytes="base64"
    )

    def digest(self) -> str:
        """Defaults are left out, so that a release can add a key and keep stored hashes valid."""
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()


Stored = TypeVar("Stored", bound=Schema)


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


def read_toml(path: Path, schema: type[Stored], kind: str) -> Stored:
    try:
        return schema.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (OSError, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read as TOML in UTF-8: {error}") from error
    except ValidationError as error:
        raise InputError("\n  ".join([f"{path} is not a valid {kind}:", *explain(error)])) from error


def read_json(path: Path, schema: type[Stored]) -> Stored:
    try:
        return schema.model_validate_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error)[0]}") from error
