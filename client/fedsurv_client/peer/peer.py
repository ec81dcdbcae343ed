"""A peer's connections: it listens for the others, and dials each of them to answer it."""

import hashlib
import logging
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from flwr.app import Message

from fedsurv.arrays import Floats
from fedsurv.coordination.adder import Finished
from fedsurv.coordination.checkpoints import Checkpoints
from fedsurv.coordination.job import Job
from fedsurv.errors import FedsurvError, InputError, Stopped
from fedsurv.link.dialler import SHORTEST_WAIT, Answerer, answer_requests, keep_dialling
from fedsurv.link.listener import LinkGrid, listening_address
from fedsurv.link.proxy import proxy_for
from fedsurv.link.roster import Card, key_id, split_address
from fedsurv.locks import only_process
from fedsurv.output.run_folder import run_into
from fedsurv.output.terminal import print_results
from fedsurv.progress import progress_bars
from fedsurv.protocol.messages import PROTOCOL
from fedsurv.protocol.peers import DONE, PEER_MESSAGES, POLL_SECONDS
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.refusals import Refusal
from fedsurv_client.answering.gate import Gate
from fedsurv_client.home.approvals import Approvals
from fedsurv_client.home.home import Home
from fedsurv_client.home.runs import RunRecord, forget_totals
from fedsurv_client.peer.board import Board
from fedsurv_client.peer.neighbours import Neighbourhood
from fedsurv_client.peer.sharing import Sharing
from fedsurv_client.peer.turns import PeerAdder

log = logging.getLogger(__name__)

# In a run that stops early, a peer that is not connected may only have yet to dial.
DIALLING_SECONDS = 3.0


def run_peer(
    home: Home, plan: Plan, out: Path, seed: int, deadline: float, proxy: str | None, listen: str | None
) -> None:
    """Begins the run in ``out``, or goes on with it."""
    peer = Peer(home, plan, seed, deadline, proxy, listen)
    with (
        only_process(home.path / "peer.lock", f"another `fedsurv-site peer` is using {home.path}"),
        progress_bars() as progress,
        peer,
    ):
        job = replace(peer.job, progress=progress)
        results = run_into(
            out, job, home.invitation.roster, peer.run, "peers", resume=True, once_written=peer.finish
        )
    if results:
        print_results(out)
    else:
        print(f"The run in {out} is finished.")


class Peer:
    def __init__(
        self, home: Home, plan: Plan, seed: int, deadline: float, proxy: str | None, listen: str | None
    ) -> None:
        roster = home.invitation.roster
        if not plan.among_peers:
            raise InputError("only an adfed study runs among peers; for this one use `fedsurv-site run`")
        if unreachable := [card.name for card in roster.cards if not card.address]:
            raise InputError(
                f"every peer needs an address, and {unreachable[0]!r} was made without `init --address`"
            )
        plan.check_in_date()
        approval = Approvals(home).find(plan.hash)
        if not approval:
            raise InputError("this study is not approved here; run `fedsurv-site approve` first")
        if approval.must_be_given_again:
            raise InputError(f"this site cannot take part: {Refusal.OLD_APPROVAL.reason}")
        # Nobody hands out a run's id, so all derive the same one.
        run = hashlib.sha256(f"{PROTOCOL} {plan.hash} {roster.fingerprint} {seed}".encode()).hexdigest()[:32]
        self.job = Job(
            plan, roster.names, seed, deadline=deadline, run=run, roster=roster.fingerprint, among_peers=True
        )
        self._home = home
        self._proxy = proxy
        for card in roster.cards:  # so that a proxy that is given wrongly is said at once
            proxy_for(card.address or "", proxy)
        self._listen = listen or listening_address(home.card.address or "")
        self._gate = Gate(home, self._exchange)
        self._stopping = threading.Event()
        self._open = ExitStack()
        self._adder: PeerAdder | None = None

    def __enter__(self) -> None:
        """The listener that ``run`` opens stays open until the end of this block."""

    def __exit__(self, *failure: Any) -> None:
        self._stopping.set()
        self._open.__exit__(*failure)

    def run(self, job: Job) -> Finished:
        assert job.out
        if job.run != self.job.run:
            raise InputError(f"the run in {job.out} was begun with another --seed")
        checkpoints = Checkpoints(job.out)
        if job.plan.min_sites:
            # If this peer made its last total and died before sharing it, the others have made another.
            checkpoints.forget_last()
        cards = self._home.invitation.roster.cards
        names = {card.link_key: card.name for card in cards}
        grid = LinkGrid(
            job.sites,
            self._listen,
            self._home.credentials(),
            lambda certificate: names.get(key_id(certificate.public_key())),
            on_change=_announce,
        )
        log.info(
            "Peer %r listens on %s. Roster fingerprint: %s", self._home.card.name, self._listen, job.roster
        )
        self._board = Board(checkpoints.folder, job.sites)
        self._adder = PeerAdder(grid, job, self._home, self._gate, self._board)
        self._neighbourhood = Neighbourhood(self._adder, self._board)
        self._sharing = Sharing(self._gate, job.opening, checkpoints, self._board)
        self._open.enter_context(grid)
        for card in cards:
            threading.Thread(target=self._dial, args=(card, grid.port), daemon=True).start()
        try:
            finished = self._adder.run()
        except Stopped:
            self.finish(Refusal.STOPPED)  # the others need the last total, to stop for the same reason
            raise
        grid.push_messages(self._adder.asks(self._others, DONE, 0))
        return finished

    def finish(self, ending: Refusal = Refusal.FINISHED) -> None:
        """The approval is used up, so its rows and totals go."""
        self._linger()
        record = RunRecord(self._home, self.job.run)
        with self._home.lock:
            if (state := record.state()) and not state.refusal:
                record.save(state.model_copy(update={"refusal": ending, "answer": None}))
            forget_totals(self._home, self.job.plan.hash)
            Approvals(self._home).tidy()

    def _linger(self) -> None:
        """Stay until the others have every total, since they may have nobody else to fetch it from."""
        if not (adder := self._adder):
            return
        log.info("This peer has finished, and stays until the others have.")
        grid = adder.grid
        began = time.monotonic()
        deadline = began + adder.job.deadline
        untold = set(self._others)
        while time.monotonic() < deadline:
            if time.monotonic() > began + DIALLING_SECONDS:
                untold -= self._board.done - set(grid.connected())
            replies = grid.send_and_receive(adder.asks(untold, DONE, 0), timeout=2 * POLL_SECONDS)
            untold -= {grid.names[reply.metadata.src_node_id] for reply in replies}
            if not untold and self._board.done >= set(self._others):
                break
            time.sleep(0.05)

    @property
    def _others(self) -> list[str]:
        """With any that came late, and is still catching up."""
        assert self._adder
        return sorted({*self._adder.replica.present, *self._adder.grid.connected()} - {self._home.card.name})

    def _exchange(self, step: int, own: Floats) -> list[Floats]:
        return self._neighbourhood.exchange(step, own)

    def _dial(self, card: Card, own_port: int) -> None:
        """A peer dials itself too, so its own share passes through the same gate and log."""
        address = card.address or ""
        proxy = proxy_for(address, self._proxy)
        if card == self._home.card:
            listens_everywhere = split_address(self._listen)[0] in ("::", "0.0.0.0")
            address = f"127.0.0.1:{own_port}" if listens_everywhere else self._listen
            proxy = None

        def dial(answer: Answerer) -> None:
            answer_requests(address, self._home.credentials(), answer, proxy, card.host_name)

        def answer(message: Message) -> Message:
            return self._reply(card.name, message)

        complaint = None
        try:
            for error in keep_dialling(dial, answer, SHORTEST_WAIT, self._stopping):
                if error and complaint != (complaint := str(error)) and not self._stopping.is_set():
                    log.info("Waiting for peer %r: %s", card.name, error)
        except FedsurvError as error:
            log.error("Cannot dial peer %r: %s", card.name, error)

    def _reply(self, asker: str, message: Message) -> Message:
        if message.metadata.message_type in PEER_MESSAGES:
            reply = self._sharing.answer(asker, message)
        else:
            reply = self._gate.answer(message, asker)
            if reply.has_error() and Refusal(reply.error.code).ends_the_run:
                self._board.refusal = Refusal(reply.error.code)
        if reply.has_error() and reply.error.code == Refusal.OTHER_PROTOCOL:
            self._board.mismatch = (
                f"peer {asker!r} runs another release: {reply.error.reason}. All must run one"
            )
        self._board.announce()
        return reply


def _announce(name: str, connected: bool) -> None:
    log.info("Peer %r %s.", name, "connected" if connected else "disconnected")
