"""How requests and replies lie in Flower's records. Readers raise ValueError for anything else."""

import functools
import hashlib
import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from fedsurv.arrays import Shapes, Weights
from fedsurv.privacy import fixed_point
from fedsurv.protocol.requests import REQUESTS, Request
from fedsurv.schema import Schema

# The names that Flower's strategies use.
ARRAYS, CONFIG = "arrays", "config"
# The group of a request after which the site has nothing more to do.
FINAL = "final"
MASKED = "masked"
NPY_HEADER_BYTES = 256

RunId = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]


class Envelope(Schema):
    """Where a request belongs."""

    task: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    run: RunId
    step: Annotated[PositiveInt, Field(lt=2**32)]
    roster: Annotated[str, Field(max_length=64)]  # its fingerprint
    participants: list[str]

    def around(self, content: RecordDict) -> RecordDict:
        config = ConfigRecord({**content.config_records[CONFIG], "envelope": self.model_dump_json()})
        return RecordDict({**content, CONFIG: config})


def config_of(request: Request) -> ConfigRecord:
    return ConfigRecord({"request": request.model_dump_json()})


def request_content(request: Request, weights: Weights | None = None) -> RecordDict:
    return RecordDict({CONFIG: config_of(request), ARRAYS: array_record(weights or {})})


def arrays_content(arrays: Mapping[str, NDArray[Any]]) -> RecordDict:
    return RecordDict({ARRAYS: array_record(arrays)})


def read_envelope(message: Message) -> Envelope:
    return _envelope(_field(message, "envelope", str))


def read_request(message: Message) -> Request:
    return REQUESTS[message.metadata.message_type].model_validate_json(_field(message, "request", str))


def content_digest(content: RecordDict) -> str:
    configs = {name: sorted(record.items()) for name, record in content.config_records.items()}
    digest = hashlib.sha256(repr(sorted(configs.items())).encode())
    for _, record in sorted(content.array_records.items()):
        for name in sorted(record):
            digest.update(repr(name).encode() + record[name].data)
    return digest.hexdigest()


def array_record(arrays: Mapping[str, NDArray[Any]]) -> ArrayRecord:
    return ArrayRecord({name: Array(np.ascontiguousarray(arrays[name])) for name in sorted(arrays)})


def read_arrays(message: Message, shapes: Shapes) -> Weights:
    arrays = _read(message, shapes, np.dtype(np.float64))
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise ValueError(f"the array {name!r} has a value that is not finite")
    return arrays


def read_masked(message: Message, shapes: Shapes) -> fixed_point.Digits:
    shape = (fixed_point.length(shapes), fixed_point.DIGITS)
    return _read(message, {MASKED: shape}, np.dtype(np.uint32))[MASKED]


def upload_content(upload: bytes) -> RecordDict:
    return RecordDict({CONFIG: ConfigRecord({"upload": upload})})


def read_upload(message: Message) -> bytes:
    upload: bytes = _field(message, "upload", bytes)
    return upload


@functools.lru_cache(maxsize=1)
def _envelope(text: str) -> Envelope:
    """The log, the gate and the app each ask, and it lists every site."""
    return Envelope.model_validate_json(text)


def _field(message: Message, name: str, kind: type) -> Any:
    value = message.content.config_records.get(CONFIG, ConfigRecord()).get(name)
    if not isinstance(value, kind):
        raise ValueError(f"it holds no {name}")
    return value


def _read(message: Message, shapes: Shapes, dtype: np.dtype[Any]) -> dict[str, NDArray[Any]]:
    record = message.content.array_records.get(ARRAYS, ArrayRecord())
    if set(record) != set(shapes):
        raise ValueError("it does not hold the expected arrays")
    arrays = {}
    for name, shape in shapes.items():
        if len(record[name].data) > NPY_HEADER_BYTES + dtype.itemsize * math.prod(shape):
            raise ValueError(f"the array {name!r} is too large")
        try:
            array = np.asarray(record[name].numpy())
        except Exception as error:  # NumPy raises many kinds
            raise ValueError(f"the array {name!r} cannot be read") from error
        if array.shape != shape or array.dtype != dtype:
            raise ValueError(f"the array {name!r} has the wrong size or type")
        arrays[name] = array
    return arrays
