"""Every request that a coordinator can make, and every reply that a site can give.

A request is data: the study's hash, a few typed fields and perhaps weights. The shape of a reply follows
from the request and the study alone, so it says nothing about a patient and can be checked on arrival.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar, Self

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from pydantic import NonNegativeInt

from fedsurv.arrays import Weights
from fedsurv.features import Encoder, Term
from fedsurv.schema import Schema
from fedsurv.study import Categorical, Study

Shapes = dict[str, tuple[int, ...]]

# The names that Flower's strategies use.
ARRAYS, CONFIG, METRICS = "arrays", "config", "metrics"
PATIENTS, ROUND = "num-examples", "server-round"
# The group of a request after which the site has nothing more to do.
FINAL = "final"


class Request(Schema):
    message_type: ClassVar[str]
    contents: ClassVar[str]  # what the reply holds, in plain words

    def config(self, study: Study) -> ConfigRecord:
        return ConfigRecord({"study": study.hash, "request": self.model_dump_json()})

    @classmethod
    def read(cls, message: Message) -> Self:
        return cls.model_validate_json(str(message.content.config_records[CONFIG]["request"]))


class SumRequest(Request):
    """Answered by sums over the site's patients, of which the coordinator needs only the total."""

    def reply_shapes(self, study: Study) -> Shapes:
        raise NotImplementedError


class CountRequest(SumRequest):
    message_type = "query.counts"
    contents = "Counts of events, of patients per time interval, and of patients per level"

    def reply_shapes(self, study: Study) -> Shapes:
        cells = sum(len(c.levels) if isinstance(c, Categorical) else 1 for c in study.covariates.values())
        return {"events": (1,), "ending": (len(study.outcome.edges) - 1,), "holding": (cells,)}


class MomentRequest(SumRequest):
    message_type = "query.moments"
    contents = "The sum and the sum of squares of each covariate"

    terms: list[Term]

    def reply_shapes(self, study: Study) -> Shapes:
        return dict.fromkeys(("observed", "total", "squares"), (len(self.terms),))


class ModelRequest(Request):
    """Comes with weights. ``edges`` are points of the study's public grid."""

    encoder: Encoder
    edges: list[float]


class TrainRequest(ModelRequest):
    message_type = "train"
    contents = "Model weights after local training, with the loss and the number of patients"

    seed: NonNegativeInt


class BaselineRequest(ModelRequest, SumRequest):
    message_type = "query.baseline"
    contents = "Weighted events and time at risk per time interval"

    def reply_shapes(self, study: Study) -> Shapes:
        return dict.fromkeys(("events", "exposure"), (len(self.edges) - 1,))


class UploadRequest(Request):
    message_type = "query.upload"
    contents = "Synthetic patients, with any statistics that they were drawn from"


REQUESTS: dict[str, type[Request]] = {
    request.message_type: request
    for request in (CountRequest, MomentRequest, TrainRequest, BaselineRequest, UploadRequest)
}


@dataclass(frozen=True)
class TrainFigures:
    """What comes with a site's weights."""

    patients: int
    loss: float
    idle: int  # 1 if the site's patients said nothing about the weights

    def record(self) -> MetricRecord:
        return MetricRecord({PATIENTS: self.patients, "loss": self.loss, "idle": self.idle})


class Refusal(IntEnum):
    """All that a site says about a failure. An exception's text can hold a cell's value."""

    FAILED = 100
    OTHER_STUDY = 101
    NOT_IN_STUDY = 102
    BAD_REQUEST = 103
    BAD_TABLE = 104
    BAD_REPLY = 105
    POLICY = 106

    @property
    def reason(self) -> str:
        return _REASONS[self]

    def reply_to(self, message: Message) -> Message:
        return Message(Error(self.value, self.reason), reply_to=message)


_REASONS = {
    Refusal.FAILED: "it could not work out its reply; the cause is in the site's own log",
    Refusal.OTHER_STUDY: "it has not approved this study, or its copy of the study differs",
    Refusal.NOT_IN_STUDY: "the study's method does not include this request",
    Refusal.BAD_REQUEST: "the request does not fit the study",
    Refusal.BAD_TABLE: "its study file or table is not valid; `fedsurv-site check` there says why",
    Refusal.BAD_REPLY: "it sent something other than its own reply to the request",
    Refusal.POLICY: "its policy does not allow this",
}


class Refused(Exception):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.reason)
        self.refusal = refusal


def study_hash_of(message: Message) -> str:
    return str(message.content.config_records.get(CONFIG, ConfigRecord()).get("study"))


def array_record(arrays: Weights) -> ArrayRecord:
    return ArrayRecord({name: Array(np.asarray(arrays[name], dtype=np.float64)) for name in sorted(arrays)})


def shapes_of(arrays: Weights) -> Shapes:
    return {name: array.shape for name, array in arrays.items()}


def read_arrays(content: RecordDict, shapes: Shapes) -> Weights:
    """The arrays of a message, which must be finite and have exactly these names and shapes."""
    record = content.array_records.get(ARRAYS, ArrayRecord())
    if len(content.array_records) != 1 or set(record) != set(shapes):
        raise ValueError("it does not hold the expected arrays")
    arrays = {}
    for name, shape in shapes.items():
        try:
            array = record[name].numpy()
        except (TypeError, ValueError, EOFError, MemoryError):
            raise ValueError(f"the array {name!r} cannot be read") from None
        if not isinstance(array, np.ndarray) or array.shape != shape or array.dtype != np.float64:
            raise ValueError(f"the array {name!r} has the wrong size or type")
        if not np.isfinite(array).all():
            raise ValueError(f"the array {name!r} has a value that is not finite")
        arrays[name] = array
    return arrays


def read_train_figures(content: RecordDict) -> TrainFigures:
    record = content.metric_records.get(METRICS, MetricRecord())
    match [record.get(key) for key in (PATIENTS, "loss", "idle")]:
        case [int(patients), float(loss), int(0 | 1 as idle)] if patients > 0 and np.isfinite(loss):
            if len(content.metric_records) == 1 and len(record) == 3:
                return TrainFigures(patients, loss, idle)
    raise ValueError("its loss or its number of patients is missing or not valid")


def upload_content(upload: bytes) -> RecordDict:
    return RecordDict({CONFIG: ConfigRecord({"upload": upload})})


def read_upload_bytes(content: RecordDict) -> bytes:
    upload = content.config_records.get(CONFIG, ConfigRecord()).get("upload")
    if not isinstance(upload, bytes):
        raise ValueError("it holds no upload")
    return upload
