"""Running an analysis over a Grid: ask for the shares, add them, and pass the total on."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from flwr.app import Message
from flwr.serverapp import Grid

from fedsurv.analyses import analysis_of
from fedsurv.analyses.fitting import Findings
from fedsurv.coordination.checkpoints import Checkpoints
from fedsurv.coordination.exchange import Exchange
from fedsurv.coordination.job import Job
from fedsurv.coordination.totals import StoredTotals
from fedsurv.coordination.traffic import Traffic
from fedsurv.errors import DeadEnd, FedsurvError, InputError, Stopped
from fedsurv.privacy import fixed_point
from fedsurv.privacy.small_numbers import Limits
from fedsurv.protocol import messages
from fedsurv.protocol.analysis import Run
from fedsurv.protocol.messages import NO_TOTAL, Hello, Share, Total, Welcome
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.query import ImpossibleTotal
from fedsurv.protocol.refusals import Refusal
from fedsurv.protocol.replica import Replica
from fedsurv.protocol.step import Step
from fedsurv.synthesis.statistics import Released

LAST_WORD_SECONDS = 20


@dataclass(frozen=True)
class Finished:
    plan: Plan
    findings: Findings
    traffic: Traffic
    releases: dict[str, str]  # of the sites that answered the handshake
    missing: dict[str, int]  # the step from which each absent site took no part
    missed: Counter[str] = field(default_factory=Counter)  # steps, by site; a peer can come back

    @property
    def sites(self) -> list[str]:
        return list(self.traffic.costs)


class Adder:
    """``nodes`` has the Grid's id for each site that it knows."""

    def __init__(self, grid: Grid, job: Job, nodes: dict[str, int]) -> None:
        self.grid = grid
        self.job = job
        self.opening = job.opening
        run = Run(sorted(job.sites), job.seed, job.model, job.among_peers, progress=job.progress)
        self.replica = Replica(analysis_of(job.plan), self.opening, run)
        self.last_total = NO_TOTAL
        self.nodes = nodes
        self._checkpoints = Checkpoints(job.out)

    def run(self) -> Finished:
        replica = self.replica
        traffic = Traffic(replica.sites)
        releases: dict[str, str] = {}
        missing: dict[str, int] = {}
        missed: Counter[str] = Counter()
        while not replica.result:
            number = replica.number
            total = self._checkpoints.load(number)
            if (
                total
                and replica.step
                and not replica.step.fits(total.content, len(replica.sites) - len(total.absent))
            ):
                raise Stopped(
                    f"step {number} was kept by a release that asked other sums; start in a new folder"
                )
            if not total:
                total = self.obtain()
                self._checkpoints.save(number, total)
            try:
                releases = releases or replica.welcome(total).releases
                traffic.add_step(replica, self.opening, self.last_total, total)
                replica.advance(total)
            except ImpossibleTotal as error:
                self._tell_the_end(number, total)
                raise DeadEnd(f"step {number} was not used: {error}") from error
            except InputError as error:
                self._tell_the_end(number, total)
                raise Stopped(str(error)) from error
            self.last_total = total
            missing = {name: missing.get(name, max(number, 1)) for name in total.absent}
            missed.update(total.absent)
        self._tell_the_end(replica.number - 1, self.last_total)
        traffic.end(replica, self.opening, self.last_total)
        findings = replica.result
        if isinstance(findings, Released):
            totals = StoredTotals(format=1, study=self.job.plan.study, releases=releases, statistics=findings)
            findings = totals.fit(self.job)
        return Finished(self.job.plan, findings, traffic, releases, missing, missed)

    def obtain(self) -> Total:
        """The total of the step that is due. A peer adds only some steps itself."""
        return self.collect(self.exchange())

    def exchange(self) -> Exchange:
        replica = self.replica
        fewest = (
            self.job.plan.fewest_sites(len(replica.sites)) if replica.may_lose_sites else len(replica.present)
        )
        return Exchange(self.grid, self.nodes, replica.present, fewest, self.job.deadline)

    def collect(self, exchange: Exchange) -> Total:
        step = self.replica.step
        present, content = self._add_shares(exchange, step) if step else self._shake_hands(exchange)
        return Total(absent=sorted(set(self.replica.sites).difference(present)), content=content)

    def _tell_the_end(self, step: int, total: Total) -> None:
        """From the last total a site sees that the run is over, and deletes its totals. Peers fetch it."""
        if self.job.among_peers:
            return
        request = messages.request_content(self.opening, step + 1, total)
        deadline = min(self.job.deadline, LAST_WORD_SECONDS)
        with suppress(FedsurvError):
            exchange = Exchange(
                self.grid, self.nodes, self.replica.present, 0, deadline, excused=tuple(Refusal)
            )
            list(exchange.replies(request, lambda reply: None))

    def _shake_hands(self, exchange: Exchange) -> tuple[list[str], bytes]:
        request = messages.request_content(self.opening, 0, NO_TOTAL)
        hellos = dict(exchange.replies(request, _read_hello))
        present = sorted(hellos)
        dealer = present[0]
        if len(hellos[dealer].tag_keys) != len(self.replica.sites):
            raise FedsurvError(f"the reply of site {dealer!r} was refused: it has no key for each site")
        releases = {name: hellos[name].release for name in present}
        welcome = Welcome(
            releases=releases,
            dealer=dealer,
            tag_keys=hellos[dealer].tag_keys,
            limits={name: hellos[name].limits or Limits() for name in present},
            earlier=list(dict.fromkeys(run for name in present for run in hellos[name].earlier)),
        )
        return present, welcome.model_dump_json().encode()

    def _add_shares(self, exchange: Exchange, step: Step) -> tuple[list[str], bytes]:
        expected = Share(queries=step.kinds, masked=self.replica.masked)

        def read_share(reply: Message) -> fixed_point.Digits:
            header, body = messages.read(reply, Share)
            if header != expected:
                raise ValueError("it answers another query")
            return fixed_point.from_bytes(body, step.share_size)

        request = messages.request_content(self.opening, self.replica.number, self.last_total)
        try:
            return step.add(exchange.replies(request, read_share))
        except ValueError as error:
            raise FedsurvError(
                f"step {self.replica.number} was not used: {error}. A mask hides whose fault it is"
            ) from error


def _read_hello(reply: Message) -> Hello:
    hello, body = messages.read(reply, Hello)
    if body:
        raise ValueError("it has something extra in it")
    return hello
