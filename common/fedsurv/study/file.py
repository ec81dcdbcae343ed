"""Reading a study file and applying ``--set``."""

import copy
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedsurv.errors import InputError
from fedsurv.schema import checked, read_text, toml_keys
from fedsurv.study.limits import check_limits
from fedsurv.study.methods import METHODS
from fedsurv.study.study import Study


def load_study(given: Path | dict[str, Any], overrides: Sequence[str] | None = None) -> Study:
    """From a file, or from its keys. Each override is ``KEY=VALUE`` with a dotted TOML key."""
    path = given if isinstance(given, Path) else Path("this")
    keys = toml_keys(given) if isinstance(given, Path) else copy.deepcopy(given)
    changes: dict[str, Any] = {}
    for override in overrides or ():
        _merge(changes, _parse_override(override))
    _drop_keys_of_other_methods(keys.get("method"), changes.get("method"))
    _merge(keys, changes)
    expression = keys.get("expression")
    # The names take the file's place, so that the study's hash covers them.
    if isinstance(expression, dict) and isinstance(expression.get("genes"), str):
        lines = read_text(path.parent / expression["genes"]).splitlines()
        expression["genes"] = [line.strip() for line in lines if line.strip()]
    source = f"{path} with --set" if overrides else path
    study = checked(keys, Study, source)
    check_limits(study, source)
    return study


def study_text(study: Study) -> str:
    """A file that loads to the same hash."""
    import tomlkit

    return tomlkit.dumps(study.model_dump(exclude_defaults=True))


def _parse_override(override: str) -> dict[str, Any]:
    key, _, value = override.partition("=")
    # The shell strips quotes, so a value that is not TOML is taken as text.
    for line in (override, f"{key}='{value}'") if value else ():
        try:
            return tomllib.loads(line)
        except tomllib.TOMLDecodeError:
            continue
    raise InputError(f"--set {override}: expected KEY=VALUE, such as method.epsilon=3")


def _merge(keys: dict[str, Any], changes: dict[str, Any]) -> None:
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(keys.get(key), dict):
            _merge(keys[key], value)
        else:
            keys[key] = value


def _drop_keys_of_other_methods(method: Any, changes: Any) -> None:
    if not (isinstance(method, dict) and isinstance(changes, dict)):
        return
    if chosen := METHODS.get(str(changes.get("name"))):
        # A key that no method has stays, so that a typing error is still reported.
        for key in {key for other in METHODS.values() for key in other.model_fields}:
            if key not in chosen.model_fields:
                method.pop(key, None)
