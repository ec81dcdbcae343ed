"""A typed reply as one vector, and back. A reply is arrays and floats, in dataclasses and dicts."""

import dataclasses
from collections.abc import Iterator
from typing import Any, TypeVar, cast

import numpy as np

from fedsurv.arrays import SYMMETRIC, Bools, Floats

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

    def taken(count: int) -> Floats:
        nonlocal start
        start += count
        return values[start - count : start]

    def filled(part: Any, *, symmetric: bool = False) -> Any:
        if symmetric:
            half = _upper_half(len(part))
            matrix = np.empty(part.shape)
            matrix[half] = matrix.T[half] = taken(len(part) * (len(part) + 1) // 2)
            return matrix
        if (members := _members(part)) is None:
            return (
                taken(part.size).reshape(part.shape) if isinstance(part, np.ndarray) else float(taken(1)[0])
            )
        own = {key: filled(member, symmetric=marked) for key, member, marked in members}
        return own if isinstance(part, dict) else type(part)(**own)

    return cast(Reply, filled(blank))


def named_parts(reply: Any, name: str = "") -> Iterator[tuple[str, Floats]]:
    """The arrays of ``flatten`` in turn, each with its dotted name."""
    if (members := _members(reply)) is None:
        yield name, np.ravel(reply)
    for key, member, symmetric in members or ():
        sent = member[_upper_half(len(member))] if symmetric else member
        yield from named_parts(sent, f"{name}.{key}" if name else str(key))


def _members(reply: Any) -> list[tuple[Any, Any, bool]] | None:
    """Each with its key, and whether it is marked as symmetric. An array or a float has none."""
    if isinstance(reply, dict):
        return [(key, reply[key], False) for key in sorted(reply)]
    if not dataclasses.is_dataclass(reply):
        return None
    return [
        (each.name, getattr(reply, each.name), each.metadata == SYMMETRIC)
        for each in dataclasses.fields(reply)
    ]


def _upper_half(size: int) -> Bools:
    return ~np.tri(size, k=-1, dtype=bool)
