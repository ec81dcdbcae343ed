"""The dialling end of the link. It opens one outbound connection and listens on nothing."""

import queue
import threading
from collections.abc import Callable, Iterator
from typing import Self

import grpc
from flwr.app import Message

from fedsurv.errors import FedsurvError
from fedsurv.link import wire
from fedsurv.link.channel import METHOD, OPTIONS, SERVICE
from fedsurv.link.keys import Credentials
from fedsurv.link.proxy import Proxy

Answerer = Callable[[Message], Message]
SHORTEST_WAIT = 0.5
CALL_SECONDS = 60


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


class Line:
    """One connection. A peer is known by its ``host_name``."""

    def __init__(
        self, address: str, credentials: Credentials, proxy: Proxy | None = None, host_name: str | None = None
    ) -> None:
        self._address = address
        tls = grpc.ssl_channel_credentials(
            credentials.authority.encode(), credentials.private_key.encode(), credentials.certificate.encode()
        )
        options: list[tuple[str, int | str]] = [
            *OPTIONS,
            ("grpc.use_local_subchannel_pool", 1),
            # Otherwise gRPC would take settings from the environment and from DNS records.
            ("grpc.enable_http_proxy", 0),
            ("grpc.service_config_disable_resolution", 1),
        ]
        if proxy:
            # Given a proxy's URL, gRPC would obey no_proxy, and quote a password that it cannot parse.
            options += [
                ("grpc.http_connect_server", address),
                ("grpc.default_authority", host_name or address),
            ]
        if proxy and proxy.authorisation:
            options.append(("grpc.http_connect_headers", f"Proxy-Authorization:{proxy.authorisation}"))
        if host_name or proxy:
            options.append(("grpc.ssl_target_name_override", host_name or address))
        self._channel = grpc.secure_channel(f"dns:///{proxy.address if proxy else address}", tls, options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._channel.close()

    def call(self, method: str, request: bytes) -> bytes:
        call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(f"/{SERVICE}/{method}")
        try:
            return call(request, timeout=CALL_SECONDS)
        except grpc.RpcError as error:
            raise LinkError(self._address, error.code(), error.details() or "") from None

    def answer_requests(self, answer: Answerer) -> None:
        """Until the other end says that this site is done."""
        replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        session: grpc.StreamStreamMultiCallable[bytes, bytes]
        session = self._channel.stream_stream(f"/{SERVICE}/{METHOD}")
        try:
            for request in session(iter(replies.get, None)):
                replies.put(wire.encode(answer(wire.decode(request))))
        except grpc.RpcError as error:
            raise LinkError(self._address, error.code(), error.details() or "") from None
        except ValueError as error:
            raise LinkError(self._address, grpc.StatusCode.INTERNAL, str(error)) from None
        finally:
            replies.put(None)


def answer_requests(
    address: str,
    credentials: Credentials,
    answer: Answerer,
    proxy: Proxy | None = None,
    host_name: str | None = None,
) -> None:
    with Line(address, credentials, proxy, host_name) as line:
        line.answer_requests(answer)
