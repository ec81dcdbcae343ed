"""The dialling end of the link. It opens one outbound connection and listens on nothing."""

import queue
from collections.abc import Callable

import grpc
from flwr.app import Message

from fedsurv.errors import FedsurvError
from fedsurv.link import wire
from fedsurv.link.channel import METHOD, OPTIONS, SERVICE
from fedsurv.link.keys import Credentials


class LinkError(FedsurvError):
    def __init__(self, address: str, status: grpc.StatusCode, details: str) -> None:
        super().__init__(f"the link to {address} failed: {details!r}")
        self.status = status


def answer_requests(address: str, credentials: Credentials, answer: Callable[[Message], Message]) -> None:
    """Answer the coordinator until it says that this site is done."""
    tls = grpc.ssl_channel_credentials(
        credentials.authority.encode(), credentials.private_key.encode(), credentials.certificate.encode()
    )
    options = [
        *OPTIONS,
        # Otherwise a proxy set for other programs, or a DNS record, could redirect the connection.
        ("grpc.enable_http_proxy", 0),
        ("grpc.service_config_disable_resolution", 1),
    ]
    replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    with grpc.secure_channel(address, tls, options) as channel:
        session: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(f"/{SERVICE}/{METHOD}")
        try:
            for request in session(iter(replies.get, None)):
                replies.put(wire.encode(answer(wire.decode(request))))
        except grpc.RpcError as error:
            raise LinkError(address, error.code(), error.details() or "") from None
        finally:
            replies.put(None)
