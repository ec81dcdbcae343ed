"""The listening end of the link: a Flower Grid whose sites dial in."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from types import TracebackType
from typing import Any, Self

import grpc
from cryptography import x509
from flwr.app import Message

from fedsurv.errors import DeadEnd, FedsurvError, InputError
from fedsurv.link import wire
from fedsurv.link.channel import METHOD, OPTIONS, SERVICE
from fedsurv.link.keys import Credentials
from fedsurv.link.roster import split_address
from fedsurv.link.roster_grid import RosterGrid
from fedsurv.protocol.messages import FINAL
from fedsurv.protocol.refusals import Refusal, Refused

log = logging.getLogger(__name__)

Call = Callable[[str, bytes], bytes]
WATCH_SECONDS = 0.2
CLOSING_SECONDS = 2.0


@dataclass
class _Mailbox:
    """One site's state. A request stays until it is answered, so a site that reconnects gets it again."""

    changed: threading.Condition
    request: Message | None = None
    stream: object | None = None
    last_id: str = ""
    done: bool = False


class LinkGrid(RosterGrid):
    """``identify`` gives the name behind a certificate, or None. ``watch`` is called while waiting.

    ``calls`` answer what a site asks by itself, given its name and request. They may raise InputError.
    """

    def __init__(
        self,
        names: Iterable[str],
        address: str,
        credentials: Credentials,
        identify: Callable[[x509.Certificate], str | None],
        watch: Callable[[], None] = lambda: None,
        on_change: Callable[[str, bool], None] = lambda name, connected: None,
        calls: Mapping[str, Call] | None = None,
    ) -> None:
        super().__init__(names)
        self._identify, self._watch, self._on_change = identify, watch, on_change
        lock = threading.RLock()
        self._arrived = threading.Condition(lock)
        self._mailboxes = {name: _Mailbox(threading.Condition(lock)) for name in self.names.values()}
        self._replies: dict[str, Message] = {}

        handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            method: grpc.unary_unary_rpc_method_handler(partial(self._call, answer))
            for method, answer in (calls or {}).items()
        }
        handlers[METHOD] = grpc.stream_stream_rpc_method_handler(self._session)
        # A site that reconnects briefly has two streams, and it may make a call beside them.
        streams = 3 * len(self.names) + 32
        self._server = grpc.server(
            ThreadPoolExecutor(streams),
            [grpc.method_handlers_generic_handler(SERVICE, handlers)],
            options=[*OPTIONS, ("grpc.so_reuseport", 0)],
            maximum_concurrent_rpcs=streams,
        )
        tls = grpc.ssl_server_credentials(
            [(credentials.private_key.encode(), credentials.certificate.encode())],
            credentials.authority.encode(),
            require_client_auth=True,
        )
        try:
            self.port = self._server.add_secure_port(address, tls)
        except RuntimeError:
            raise FedsurvError(
                f"cannot listen on {address}: the port is taken, or the host is not this one"
            ) from None

    def __enter__(self) -> Self:
        self._server.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        """Sites see a stream end cleanly only if the run is over for good."""
        over = kind is None or issubclass(kind, DeadEnd)
        if over:
            for mailbox in self._mailboxes.values():
                self._dismiss(mailbox)
        self._server.stop(CLOSING_SECONDS if over else None).wait()

    def awaited(self) -> dict[str, bool]:
        """The sites that owe a reply, and whether each is connected."""
        with self._arrived:
            return {name: box.stream is not None for name, box in self._mailboxes.items() if box.request}

    def connected(self) -> list[str]:
        with self._arrived:
            return [name for name, mailbox in self._mailboxes.items() if mailbox.stream]

    def pull_messages(self, message_ids: Iterable[str], patience: float = 0) -> list[Message]:
        """Waits up to ``patience`` seconds for the first reply."""
        wanted = set(message_ids)
        with self._arrived:
            self._arrived.wait_for(lambda: not wanted.isdisjoint(self._replies), patience)
            return [self._replies.pop(each) for each in list(self._replies) if each in wanted]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        """Yields each reply as it arrives."""
        waiting = set(self.push_messages(messages))
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        watch_due = 0.0
        while waiting and time.monotonic() < deadline:
            replies = self.pull_messages(waiting, WATCH_SECONDS)
            if time.monotonic() >= watch_due:  # not for every reply, since it looks at every site
                watch_due = time.monotonic() + WATCH_SECONDS
                self._watch()
            for reply in replies:
                waiting.remove(reply.metadata.reply_to_message_id)
                yield reply
                # Only now, when the caller has dealt with the reply, may the site go offline.
                if reply.metadata.group_id == FINAL:
                    self._dismiss(self._mailboxes[self.names[reply.metadata.src_node_id]])

    def _push(self, message: Message) -> None:
        mailbox = self._mailboxes[self.names[message.metadata.dst_node_id]]
        with mailbox.changed:
            # A reply to the site's earlier request is no longer wanted.
            self._replies.pop(mailbox.last_id, None)
            mailbox.request, mailbox.last_id = message, message.metadata.message_id
            mailbox.changed.notify_all()

    def _dismiss(self, mailbox: _Mailbox) -> None:
        with mailbox.changed:
            mailbox.done = True
            mailbox.changed.notify_all()

    def _name_behind(self, certificate: x509.Certificate, context: grpc.ServicerContext) -> str:
        name = self._identify(certificate)
        if name is None:
            context.abort(
                grpc.StatusCode.PERMISSION_DENIED, "this certificate is revoked or not on the roster"
            )
        return name

    def _call(self, answer: Call, request: bytes, context: grpc.ServicerContext) -> bytes:
        name = self._name_behind(_certificate_of(context), context)
        try:
            return answer(name, request)
        except InputError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except (FedsurvError, OSError) as error:
            log.error("Could not answer site %r: %s", name, error)
            context.abort(grpc.StatusCode.INTERNAL, "the coordinator could not read or write its own records")

    def _session(self, replies: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        certificate = _certificate_of(context)

        def identified() -> str:
            name = self._name_behind(certificate, context)
            if name not in self._mailboxes:
                context.abort(grpc.StatusCode.UNAVAILABLE, "this site is not part of the current run")
            return name

        name = identified()
        mailbox, stream = self._mailboxes[name], object()
        if mailbox.done:  # a site that keeps running dials again after its part
            return

        def hang_up() -> None:
            with mailbox.changed:
                if mailbox.stream is stream:
                    mailbox.stream = None
                    self._on_change(name, False)
                mailbox.changed.notify_all()

        with mailbox.changed:
            mailbox.stream = stream
            mailbox.changed.notify_all()
        self._on_change(name, True)
        if not context.add_callback(hang_up):
            hang_up()
        while True:
            with mailbox.changed:
                mailbox.changed.wait_for(
                    lambda: mailbox.request or mailbox.done or mailbox.stream is not stream
                )
                request, replaced = mailbox.request, mailbox.stream is not stream
            if replaced:
                context.abort(
                    grpc.StatusCode.ALREADY_EXISTS, "another process connected with this site's certificate"
                )
            if request is None or mailbox.done:
                return
            yield wire.encode(request)
            content = next(replies, None)
            if content is None:
                context.abort(grpc.StatusCode.ABORTED, "the site hung up without a reply")
            identified()  # it may have been revoked meanwhile
            reply = _as_reply_to(request, content)
            with self._arrived:
                if mailbox.request is request:
                    mailbox.request = None
                    self._replies[request.metadata.message_id] = reply
                    self._arrived.notify_all()


def _certificate_of(context: grpc.ServicerContext) -> x509.Certificate:
    peer: Any = context.auth_context()
    return x509.load_pem_x509_certificate(peer["x509_pem_cert"][0])


def listening_address(address: str) -> str:
    """Every interface, unless the address that others dial is on loopback."""
    host, port = split_address(address)
    return address if host in ("localhost", "127.0.0.1", "::1") else f"[::]:{port}"


def _as_reply_to(request: Message, content: bytes) -> Message:
    """A site is who its certificate says, and can answer only what that site was asked."""
    try:
        reply = wire.decode(content)
    except ValueError:
        return Refused(Refusal.BAD_REPLY).reply_to(request)
    asked, told = request.metadata, reply.metadata
    expected = (asked.dst_node_id, asked.message_id, asked.message_type, asked.group_id)
    if (told.src_node_id, told.reply_to_message_id, told.message_type, told.group_id) != expected:
        return Refused(Refusal.BAD_REPLY).reply_to(request)
    return reply
