"""The keywords of the Python API: what each takes, and errors that name them in place of options."""

import functools
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from os import PathLike
from typing import Any, ParamSpec, TypeVar

from fedsurv.errors import FedsurvError

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

_OPTION = re.compile(r"(?<!\S)--([a-z]+(?:-[a-z]+)*)")


def checks_keywords(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    signature = inspect.signature(function)

    def as_keyword(option: re.Match[str]) -> str:
        name = "overrides" if option[1] == "set" else option[1].replace("-", "_")
        if name not in signature.parameters:
            return option[0]
        return f"{name}=True" if signature.parameters[name].default is False else name

    @functools.wraps(function)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        call = signature.bind(*args, **kwargs)
        for name, given in call.arguments.items():
            if given is not None or signature.parameters[name].default is not None:
                call.arguments[name] = _checked(name, given)
        try:
            return function(*call.args, **call.kwargs)
        except FedsurvError as error:
            error.args = (_OPTION.sub(as_keyword, str(error)),)
            raise

    return checked


def _checked(name: str, given: Any) -> Any:
    """NumPy's numbers count as Python's."""
    import numpy as np
    import pandas as pd

    value = given.item() if isinstance(given, np.generic) else given
    is_path = isinstance(value, str | PathLike)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    match name:
        case "study":
            wanted, fits = "a path or dict", is_path or isinstance(value, dict)
        case "table":
            wanted, fits = "a path or DataFrame", is_path or isinstance(value, pd.DataFrame)
        case "federation" | "out" | "matrix" | "mapping" | "policy":
            wanted, fits = "a path", is_path
        case "sites" | "repeats" | "seed" | "jobs":
            wanted, fits = "a whole number", is_number and isinstance(value, int)
        case "test_fraction" | "deadline":
            wanted, fits = "a number", is_number
        case "leave_site_out" | "network" | "resume":
            wanted, fits = "True or False", isinstance(value, bool)
        case "site_column" | "split_column" | "listen":
            wanted, fits = "a string", isinstance(value, str)
        case "overrides" | "models":
            is_listed = isinstance(value, Collection) and not isinstance(value, Mapping)
            wanted, fits = "a list of strings", is_listed and all(isinstance(each, str) for each in value)
        case "progress":
            wanted, fits = "a function", callable(value)
        case _:
            raise AssertionError(name)
    if not fits:
        raise TypeError(f"{name} must be {wanted}, not {type(given).__name__}")
    return value
