"""``fedsurv-site peer``: a site that listens and dials, and takes its turn at coordinating.

This is the one place where the client uses the server's code, since a peer is also a coordinator.
"""

import functools
import hashlib
import logging
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from flwr.app import Context, Message, RecordDict

from fedsurv.errors import FedsurvError, InputError
from fedsurv.link import wire
from fedsurv.link.dialler import answer_requests
from fedsurv.link.listener import LinkGrid, listening_address
from fedsurv.link.roster import Card, key_id, split_address
from fedsurv.locks import only_process
from fedsurv.progress import progress_bars
from fedsurv.protocol import records
from fedsurv.protocol.peers import DONE, FETCH, PEER_MESSAGES, POLL_SECONDS, STRIDE, Ask
from fedsurv.protocol.plan import Task
from fedsurv.protocol.refusals import Refusal, Refused
from fedsurv_client.app import answerer, errors_as_codes
from fedsurv_client.approvals import Approvals
from fedsurv_client.gate import Gate, gated_app
from fedsurv_client.home import Home
from fedsurv_server.app import Finished, run_sites
from fedsurv_server.checkpoints import Checkpoints
from fedsurv_server.job import Job
from fedsurv_server.peer_sites import PeerSites
from fedsurv_server.run_folder import run_into
from fedsurv_server.terminal import print_results

log = logging.getLogger(__name__)

REDIAL_SECONDS = 0.5


def run_peer(
    home: Home, task: Task, out: Path, seed: int, deadline: float, proxy: str | None, listen: str | None
) -> None:
    """Begins the run in ``out``, or goes on with it."""
    peer = Peer(home, task, seed, deadline, proxy, listen)
    with (
        only_process(home.path / "peer.lock", f"another `fedsurv-site peer` is using {home.path}"),
        progress_bars() as progress,
        peer,
    ):
        results = run_into(
            out,
            replace(peer.job, progress=progress),
            home.invitation.roster,
            peer.run,
            "peers",
            resume=True,
            once_written=peer.linger,
        )
    if results:
        print_results(results, out)
    else:
        print(f"The run in {out} is finished.")


class Peer:
    def __init__(
        self, home: Home, task: Task, seed: int, deadline: float, proxy: str | None, listen: str | None
    ) -> None:
        roster = home.invitation.roster
        if not task.among_peers:
            raise InputError("only an adfed study runs among peers; for this one use `fedsurv-site run`")
        if unreachable := [card.name for card in roster.cards if not card.address]:
            raise InputError(
                f"every peer needs an address, and {unreachable[0]!r} was made without `init --address`"
            )
        if not Approvals(home).find(task.hash):
            raise InputError("this study is not approved here; run `fedsurv-site approve` first")
        # Nobody hands out a run's id, so all derive the same one.
        run = hashlib.sha256(f"{task.hash} {roster.fingerprint} {seed}".encode()).hexdigest()[:32]
        self.job = Job(task, roster.names, seed, deadline=deadline, run=run, roster=roster.fingerprint)
        self._home, self._proxy, self._cards = home, proxy, roster.cards
        self._listen = listen or listening_address(home.card.address or "")
        self._gate = Gate(home, among_peers=True)
        self._answer = answerer(gated_app(lambda _: self._gate), self._gate.logged)
        self._stopping, self._open = threading.Event(), ExitStack()
        self._sites: PeerSites | None = None

    def __enter__(self) -> None:
        """The listener that ``run`` opens stays open until the end of this block."""

    def __exit__(self, *failure: Any) -> None:
        self._stopping.set()
        self._open.__exit__(*failure)

    def run(self, job: Job) -> Finished:
        assert job.out
        if job.run != self.job.run:
            raise InputError(f"the run in {job.out} was begun with another --seed")
        self._checkpoints, own = Checkpoints(job.out), self._home.card
        if job.task.min_sites:
            # If this peer made its last total and died before sharing it, the others have made another.
            self._checkpoints.forget_last()
        names, credentials = {card.link_key: card.name for card in self._cards}, self._home.credentials()
        grid = LinkGrid(
            job.sites,
            self._listen,
            credentials,
            lambda certificate: names.get(key_id(certificate.public_key())),
            on_change=_announce,
        )
        log.info("Peer %r listens on %s. Roster fingerprint: %s", own.name, self._listen, job.roster)
        self._open.enter_context(grid)
        for card in self._cards:
            threading.Thread(target=self._dial, args=(card, grid.port), daemon=True).start()
        self._sites = PeerSites(grid, job, own.name)
        return run_sites(self._sites)

    def linger(self) -> None:
        """Stay until the others have every step, since they may have nobody else to fetch it from."""
        if not (sites := self._sites):
            return
        others = [name for name in sites.names if name != self._home.card.name]
        log.info("This peer has its results, and stays until the others have theirs.")
        deadline, untold = time.monotonic() + sites.job.deadline, set(others)
        while time.monotonic() < deadline:
            gone = {
                name
                for name in others
                if self._checkpoints.is_done(name) and name not in sites.grid.connected()
            }
            replies = sites.grid.send_and_receive(
                sites.tell(untold - gone, DONE, 0), timeout=2 * POLL_SECONDS
            )
            untold -= gone | {sites.grid.names[reply.metadata.src_node_id] for reply in replies}
            if not untold and all(map(self._checkpoints.is_done, others)):
                return
            time.sleep(0.05)

    def _dial(self, card: Card, own_port: int) -> None:
        """A peer dials itself too, so its own share passes through the same gate and log."""
        address, proxy = card.address or "", self._proxy
        if card == self._home.card:
            host = split_address(self._listen)[0]
            address, proxy = f"127.0.0.1:{own_port}" if host in ("::", "0.0.0.0") else self._listen, None
        complaint = None
        while not self._stopping.is_set():
            try:
                answer = functools.partial(self._reply, card.name)
                answer_requests(address, self._home.credentials(), answer, proxy, card.host_name)
            except FedsurvError as error:
                if complaint != (complaint := str(error)) and not self._stopping.is_set():
                    log.info("Waiting for peer %r: %s", card.name, error)
            self._stopping.wait(REDIAL_SECONDS)

    def _reply(self, asker: str, message: Message) -> Message:
        if message.metadata.message_type not in PEER_MESSAGES or not message.has_content():
            return self._answer(message)

        def share(message: Message, context: Context) -> Message:
            content = self._shared(asker, message)
            # Peers poll, so only an ask that is given something goes into the log.
            reply = Message(content, reply_to=message)
            return self._gate.logged(message, context, lambda *_: reply) if len(content) else reply

        return errors_as_codes(message, wire.empty_context(), share)

    def _shared(self, asker: str, message: Message) -> RecordDict:
        try:
            ask, kind = Ask.read(message), message.metadata.message_type
        except ValueError as error:
            raise Refused(Refusal.BAD_REQUEST) from error
        if ask.task != self.job.task.hash or not Approvals(self._home).exists(ask.task):
            raise Refused(Refusal.NOT_APPROVED)
        if ask.run != self.job.run:
            raise Refused(Refusal.OTHER_RUN)
        if kind == DONE:
            self._checkpoints.note_done(asker)
        elif kind == FETCH:
            if step := self._checkpoints.wait_for(ask.step, POLL_SECONDS):
                return records.upload_content(step)
        elif self.job.task.asynchronous:
            return self._gate.last_reply(ask.run, range(STRIDE * ask.step, STRIDE * (ask.step + 1)))
        return RecordDict()


def _announce(name: str, connected: bool) -> None:
    log.info("Peer %r %s.", name, "connected" if connected else "disconnected")
