"""The participants of a run, as a method sees them: steps that give totals, each stored before the next."""

from collections.abc import Callable, Iterable, Iterator

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedsurv.arrays import Weights
from fedsurv.errors import FedsurvError
from fedsurv.link import wire
from fedsurv.privacy import fixed_point
from fedsurv.protocol import records
from fedsurv.protocol.peers import FETCH, Ask
from fedsurv.protocol.requests import Request, UploadRequest
from fedsurv.study import ExactCox
from fedsurv.synthesis.upload import Upload, parse_upload
from fedsurv_server.checkpoints import Checkpoints, Step
from fedsurv_server.exchange import Exchange
from fedsurv_server.job import Job
from fedsurv_server.stored_uploads import load_uploads, store_upload
from fedsurv_server.traffic import Traffic

TOTAL = ""
Collected = tuple[dict[str, int], dict[str, Weights]]  # the sizes of the replies, and the answers
Combine = Callable[[Weights], Weights]  # from a round's total to the next weights


class Sites:
    def __init__(self, grid: Grid, job: Job, nodes: dict[str, int]) -> None:
        self.grid, self.job, self.study = grid, job, job.task.study
        self.masked = job.task.is_masked(len(job.sites))
        self.everyone, self.traffic = sorted(job.sites), Traffic(job.sites)
        self.missing: dict[str, int] = {}  # the step from which each took no part
        self._nodes, self._step, self._checkpoints = nodes, 1, Checkpoints(job.out)

    @property
    def names(self) -> list[str]:
        return [name for name in self.everyone if name not in self.missing]

    def total(self, request: Request, weights: Weights | None = None) -> Weights:
        return self.total_of(request, records.request_content(request, weights))

    def total_of(self, request: Request, content: RecordDict, asked: str | None = None) -> Weights:
        """The exact sum over sites, which is the same with and without masks and in any order."""
        step = self._take_step(request, content, lambda: self._collect_total(request, content), asked)
        self.missing = {
            name: self.missing.get(name, self._step - 1) for name in self.everyone if name not in step.sizes
        }
        return step.arrays[TOTAL]

    def rounds(
        self, request: Request, weights: Weights, combine: Combine, count: int
    ) -> Iterator[tuple[Weights, Weights]]:
        """Each round's total and new weights. In the asynchronous mode only the last is a common step."""
        asked = None
        if self.job.task.asynchronous and count > 1:
            if not self._checkpoints.load(self._step):
                weights = self._train_freely(request, weights, combine, count - 1)
            # Each peer arrives with its own weights. All adopt the round made from the aggregator's.
            asked, count = request.digest(), 1
        for _ in range(count):
            total = self.total_of(request, records.request_content(request, weights), asked)
            weights = combine(total)
            yield total, weights

    def each(self, requests: dict[str, Request], weights: Weights | None = None) -> dict[str, Weights]:
        """Figures about single sites. The requests are all of one kind."""
        contents = {name: records.request_content(request, weights) for name, request in requests.items()}
        first = next(iter(requests))

        def figures(name: str, reply: Message) -> Weights:
            return records.read_arrays(reply, requests[name].reply_shapes(self.study))

        def collect() -> Collected:
            replies = list(self._exchange(requests[first], contents).replies(contents, figures))
            return {name: size for name, _, size in replies}, {name: own for name, own, _ in replies}

        step = self._take_step(requests[first], contents[first], collect)
        self.missing |= {name: self._step - 1 for name in contents if name not in step.sizes}
        return step.arrays

    def uploads(self) -> Iterator[tuple[str, Upload]]:
        """Each is stored before its site is told that it may go offline."""
        out, request = self.job.out, UploadRequest()
        stored, content = load_uploads(out, self.study) if out else {}, records.request_content(request)
        request_size = self._size_of(request, content)

        def noted(name: str, upload: Upload) -> tuple[str, Upload]:
            self.traffic.add_replies(request.message_type, request_size, {name: len(upload.to_bytes())})
            return name, upload

        yield from map(noted, stored, stored.values())
        contents = {name: content for name in self.names if name not in stored}
        for name, upload, _ in self._exchange(request, contents).replies(
            contents, lambda _, reply: parse_upload(self.study, records.read_upload(reply))
        ):
            if out:
                store_upload(out, self.study, name, upload)
            yield noted(name, upload)
        self.missing = {name: 1 for name, kinds in self.traffic.replies.items() if not kinds}

    def _take_step(
        self,
        request: Request,
        content: RecordDict,
        collect: Callable[[], Collected],
        asked: str | None = None,
    ) -> Step:
        asked, stored = asked or records.content_digest(content), self._checkpoints.load(self._step)
        step = stored or self._obtain(lambda: Step.of(asked, *collect()))
        if step.request != asked or not set(step.sizes) <= set(self.everyone):
            raise FedsurvError(
                f"step {self._step} was worked out for another request; do all run the same release?"
            )
        if not stored:
            self._checkpoints.save(self._step, step)
        self._count_traffic(request, content, step)
        self._step += 1
        return step

    def _count_traffic(self, request: Request, content: RecordDict, step: Step) -> None:
        """Worked out from the step, so that a simulation, a resumed run and every peer agree on it."""
        aggregator = self._aggregator(attempt=0) if self.job.task.among_peers else None
        self.traffic.add_replies(
            request.message_type, self._size_of(request, content), step.sizes, aggregator
        )
        if aggregator:
            fetch = Message(self._ask(self._step), wire.COORDINATOR_NODE, FETCH)
            total = Message(records.upload_content(step.model_dump_json().encode()), reply_to=fetch)
            self.traffic.add_fetches(aggregator, self.names, len(wire.encode(fetch)), len(wire.encode(total)))

    def _aggregator(self, attempt: int) -> str:
        return self.names[(self._step + attempt) % len(self.names)]

    def _ask(self, step: int) -> RecordDict:
        return Ask(task=self.job.task.hash, run=self.job.run, step=step).content()

    def _collect_total(self, request: Request, content: RecordDict) -> Collected:
        shapes, contents = request.reply_shapes(self.study), dict.fromkeys(self._recipients(), content)
        sizes: dict[str, int] = {}

        def share(_: str, reply: Message) -> fixed_point.Digits:
            if self.masked:
                return records.read_masked(reply, shapes)
            return fixed_point.encode(records.read_arrays(reply, shapes))

        def shares() -> Iterator[fixed_point.Digits]:
            """Added up as they come, so that memory does not grow with the sites."""
            for name, digits, size in self._exchange(request, contents).replies(contents, share):
                sizes[name] = size
                yield digits

        try:
            return sizes, {TOTAL: fixed_point.decode_total(shares(), shapes)}
        except ValueError as error:
            raise FedsurvError(
                f"step {self._step} was not used: {error}. A mask hides whose fault it is"
            ) from error

    def _exchange(self, request: Request, asked: Iterable[str] = ()) -> Exchange:
        job, participants = self.job, sorted({*self.names, *asked})
        envelope = records.Envelope(
            task=job.task.hash,
            run=job.run,
            step=self._envelope_step,
            roster=job.roster,
            participants=participants,
        )
        # Likelihoods over different sets of sites cannot be compared, so an exact fit keeps its first set.
        fixed = self._step > 1 and isinstance(self.study.method, ExactCox)
        spare = 0 if fixed or not job.task.min_sites else max(len(participants) - job.task.min_sites, 0)
        return Exchange(self.grid, job, self._nodes, request.message_type, envelope, spare)

    def _size_of(self, request: Request, content: RecordDict) -> int:
        return len(wire.encode(self._exchange(request).message(content, wire.COORDINATOR_NODE)))

    # A peer, who collects only some steps itself, overrides the rest.

    def _obtain(self, collect: Callable[[], Step]) -> Step:
        return collect()

    def _recipients(self) -> list[str]:
        return self.names

    @property
    def _envelope_step(self) -> int:
        return self._step

    def _train_freely(self, request: Request, weights: Weights, combine: Combine, rounds: int) -> Weights:
        """In one process no site is slower than another, so these are ordinary rounds."""
        for _ in range(rounds):
            weights = combine(
                self._collect_total(request, records.request_content(request, weights))[1][TOTAL]
            )
        return weights
