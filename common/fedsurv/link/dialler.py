"""The dialling end of the link. It opens one outbound connection and listens on nothing."""

import queue
import threading
from collections.abc import Callable, Iterator

import grpc
from flwr.app import Message

from fedsurv.errors import FedsurvError, InputError
from fedsurv.link import wire
from fedsurv.link.channel import METHOD, OPTIONS, SERVICE
from fedsurv.link.keys import Credentials

Answerer = Callable[[Message], Message]
SHORTEST_WAIT = 0.5


class LinkError(FedsurvError):
    def __init__(self, address: str, status: grpc.StatusCode, details: str) -> None:
        super().__init__(f"the link to {address} failed: {details!r}")
        self.status, self.details = status, details


def keep_dialling(
    dial: Callable[[Answerer], None], answer: Answerer, longest_wait: float, stop: threading.Event
) -> Iterator[LinkError | None]:
    """Yields how each connection ended. The wait before the next doubles until a request comes."""
    wait = SHORTEST_WAIT

    def answer_and_note(message: Message) -> Message:
        nonlocal wait
        wait = SHORTEST_WAIT
        return answer(message)

    while not stop.is_set():
        try:
            dial(answer_and_note)
        except LinkError as error:
            yield error
        else:
            yield None
        stop.wait(wait)
        wait = min(2 * wait, longest_wait)


def answer_requests(
    address: str,
    credentials: Credentials,
    answer: Answerer,
    proxy: str | None = None,
    host_name: str | None = None,
) -> None:
    """Answer until the other end says that this site is done. A peer is known by its ``host_name``."""
    tls = grpc.ssl_channel_credentials(
        credentials.authority.encode(), credentials.private_key.encode(), credentials.certificate.encode()
    )
    if proxy and not proxy.startswith("http://"):
        # gRPC would ignore it and dial directly.
        raise InputError("the proxy must be given as http://HOST:PORT or http://USER:PASSWORD@HOST:PORT")
    options: list[tuple[str, int | str]] = [
        *OPTIONS,
        ("grpc.use_local_subchannel_pool", 1),
        # Otherwise gRPC would take settings from the environment and from DNS records.
        ("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", 0),
        ("grpc.service_config_disable_resolution", 1),
    ]
    if host_name:
        options.append(("grpc.ssl_target_name_override", host_name))
    replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    with grpc.secure_channel(f"dns:///{address}", tls, options) as channel:
        session: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(f"/{SERVICE}/{METHOD}")
        try:
            for request in session(iter(replies.get, None)):
                replies.put(wire.encode(answer(wire.decode(request))))
        except grpc.RpcError as error:
            raise LinkError(address, error.code(), error.details() or "") from None
        except ValueError as error:
            raise LinkError(address, grpc.StatusCode.INTERNAL, str(error)) from None
        finally:
            replies.put(None)
