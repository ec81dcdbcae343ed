"""Flower messages as bytes. The only module that uses parts of Flower that are not public."""

import hashlib
import logging

from flwr.app import Message, Metadata, RecordDict
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as ProtoMessage
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["NodeInfo", "Run"]

COORDINATOR_NODE = 1
RUN_ID = 1
MESSAGE_ID_DIGITS = 16


def act_as_coordinator() -> None:
    """Do what a SuperLink does before it starts a ServerApp. No message can be built without it."""
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = RUN_ID, COORDINATOR_NODE, 1
    quieten()


def quieten() -> None:
    """Flower's strategies would log each round."""
    logging.getLogger("flwr").setLevel(logging.WARNING)


def unsent_message(content: RecordDict) -> Message:
    """For a strategy, or to be measured. Unlike one that is sent, any party can make it."""
    metadata = Metadata(
        run_id=RUN_ID,
        message_id="0" * MESSAGE_ID_DIGITS,
        src_node_id=COORDINATOR_NODE,
        dst_node_id=COORDINATOR_NODE,
        reply_to_message_id="",
        group_id="",
        created_at=1.0,
        ttl=1.0,
        message_type="query.step",
        src_task_id=1,
    )
    return Message(content=content, metadata=metadata)  # type: ignore[call-overload, no-any-return]


def set_message_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id


def encode(message: Message) -> bytes:
    return bytes(message_to_proto(message).SerializeToString(deterministic=True))


def fingerprint(message: Message) -> tuple[int, str]:
    """Its size, and a hash of all its content, the names of its records included."""
    proto = message_to_proto(message)
    return proto.ByteSize(), hashlib.sha256(proto.content.SerializeToString(deterministic=True)).hexdigest()


def decode(content: bytes) -> Message:
    try:
        return message_from_proto(ProtoMessage.FromString(content))
    except Exception as error:  # protobuf and Flower raise many kinds
        raise ValueError("not a Flower message") from error
