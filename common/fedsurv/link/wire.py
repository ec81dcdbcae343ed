"""Flower messages as bytes. The only module that uses parts of Flower that are not public."""

import logging

from flwr.app import Context, Message, RecordDict
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as ProtoMessage
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["NodeInfo", "Run", "act_as_coordinator", "decode", "empty_context", "encode", "set_message_id"]

COORDINATOR_NODE = 1
RUN_ID = 1


def act_as_coordinator() -> None:
    """Do what a SuperLink does before it starts a ServerApp. No message can be built without it."""
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = RUN_ID, COORDINATOR_NODE, 1
    logging.getLogger("flwr").setLevel(logging.WARNING)


def empty_context() -> Context:
    """The apps keep their state on disk, so they need nothing in it."""
    return Context(run_id=RUN_ID, node_id=0, node_config={}, state=RecordDict(), run_config={})


def set_message_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id


def encode(message: Message) -> bytes:
    return bytes(message_to_proto(message).SerializeToString(deterministic=True))


def decode(content: bytes) -> Message:
    try:
        return message_from_proto(ProtoMessage.FromString(content))
    except Exception as error:  # protobuf and Flower raise many kinds
        raise ValueError("not a Flower message") from error
