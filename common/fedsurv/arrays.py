"""The array types used throughout, and named arrays as bytes."""

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Weights = dict[str, Floats]
Shapes = dict[str, tuple[int, ...]]
# As the metadata of a reply's field: a matrix of which only the upper half is sent.
SYMMETRIC = {"symmetric": True}

# Many passes over this many rows stay in the processor's cache, and so take time in proportion to the rows.
BLOCK_ROWS = 2**14


def blocks(rows: int) -> list[slice]:
    return [slice(start, start + BLOCK_ROWS) for start in range(0, rows, BLOCK_ROWS)]


def shapes_of(arrays: Weights) -> Shapes:
    return {name: array.shape for name, array in arrays.items()}


def pack(arrays: Weights) -> bytes:
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def unpack(content: bytes) -> Weights:
    return dict(sorted(safetensors.numpy.load(content).items()))
