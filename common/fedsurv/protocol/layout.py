"""A typed reply as one vector, and back. A reply is arrays and floats, in dataclasses and dicts."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from fedsurv.arrays import Bools, Floats

Reply = TypeVar("Reply")


def flatten(reply: object) -> Floats:
    return np.concatenate([np.zeros(0), *(part for _, part in named_parts(reply))])


def narrow_places(blank: object) -> Bools:
    """Those of ``flatten`` that hold narrow numbers, which a blank marks by the type int32."""
    parts = [part for _, part in named_parts(blank)]
    return np.repeat(np.array([part.dtype == np.int32 for part in parts], dtype=bool), list(map(len, parts)))


def unflatten(blank: Reply, values: Floats) -> Reply:
    """``values`` in the type and shapes of ``blank``."""
    start = 0

    def fill(leaf: Any) -> Any:
        nonlocal start
        part = values[start : start + np.size(leaf)]
        start += len(part)
        return part.reshape(leaf.shape) if isinstance(leaf, np.ndarray) else float(part[0])

    filled: Reply = _rebuild(blank, fill)
    return filled


def named_parts(reply: Any, name: str = "") -> Iterator[tuple[str, Floats]]:
    """The arrays of ``flatten`` in turn, each with its dotted name."""
    if isinstance(reply, dict) or dataclasses.is_dataclass(reply):
        parts = dict(sorted(reply.items())) if isinstance(reply, dict) else _fields(reply)
        for key, part in parts.items():
            yield from named_parts(part, f"{name}.{key}".removeprefix("."))
    else:
        yield name, np.ravel(reply)


def _fields(reply: Any) -> dict[str, Any]:
    return {field.name: getattr(reply, field.name) for field in dataclasses.fields(reply)}


def _rebuild(reply: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(reply, dict):
        return {key: _rebuild(reply[key], change) for key in sorted(reply)}
    if dataclasses.is_dataclass(reply) and not isinstance(reply, type):
        return type(reply)(*(_rebuild(part, change) for part in _fields(reply).values()))
    return change(reply)
