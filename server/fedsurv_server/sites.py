"""The participants of a run: asking them, checking what they answer, and keeping count of it."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from flwr.app import Error, Message, RecordDict
from flwr.serverapp import Grid

from fedsurv.arrays import Shapes, Weights
from fedsurv.errors import FedsurvError
from fedsurv.link import wire
from fedsurv.privacy import fixed_point
from fedsurv.protocol import records
from fedsurv.protocol.refusals import Refusal
from fedsurv.protocol.requests import Request, UploadRequest
from fedsurv.study import ExactCox
from fedsurv.synthesis.upload import Upload, parse_upload
from fedsurv_server.checkpoints import Checkpoints, Step
from fedsurv_server.job import Job
from fedsurv_server.stored_uploads import load_uploads, store_upload

Parsed = TypeVar("Parsed")
TOTAL = ""


@dataclass
class Sent:
    """One site's replies of one kind."""

    messages: int = 0
    bytes: int = 0


Traffic = dict[str, dict[str, Sent]]  # by site, then by message type


class NoReply(FedsurvError):
    pass


class SiteRefused(FedsurvError):
    def __init__(self, name: str, error: Error) -> None:
        super().__init__(f"site {name!r} refused: {_reason(error)}")
        self.code = error.code


class Sites:
    def __init__(self, grid: Grid, job: Job, nodes: dict[str, int]) -> None:
        self.grid, self.job, self.study = grid, job, job.task.study
        self.masked = job.task.is_masked(len(job.sites))
        self.traffic: Traffic = {name: defaultdict(Sent) for name in sorted(job.sites)}
        self.missing: dict[str, int] = {}  # the step from which each took no part
        self._nodes, self._step, self._checkpoints = nodes, 1, Checkpoints(job.out)

    @property
    def names(self) -> list[str]:
        return [name for name in self.traffic if name not in self.missing]

    def content(self, request: Request, weights: Weights | None = None) -> RecordDict:
        return RecordDict(
            {records.CONFIG: records.config_of(request), records.ARRAYS: records.array_record(weights or {})}
        )

    def total(self, request: Request, weights: Weights | None = None) -> Weights:
        return self.total_of(request, self.content(request, weights))

    def total_of(self, request: Request, content: RecordDict, asked: str | None = None) -> Weights:
        """The exact sum over sites, which is the same with and without masks and in any order."""
        step = self._take_step(
            request, asked or records.content_digest(content), lambda: self._collect_total(request, content)
        )
        self.missing = {
            name: self.missing.get(name, self._step - 1) for name in self.traffic if name not in step.sizes
        }
        return step.arrays[TOTAL]

    def rounds(
        self, request: Request, weights: Weights, combine: Callable[[Weights], Weights], count: int
    ) -> Iterator[Weights]:
        """Each round's total. In the asynchronous mode only the last round is a common step."""
        if self.job.task.asynchronous and count > 1:
            if not self._checkpoints.load(self._step):
                weights = self._train_freely(request, weights, combine, count - 1)
            # Each peer arrives with its own weights. All adopt the round made from the aggregator's.
            yield self.total_of(request, self.content(request, weights), request.digest())
            return
        for _ in range(count):
            total = self.total(request, weights)
            yield total
            weights = combine(total)

    def each(self, requests: dict[str, Request], weights: Weights | None = None) -> dict[str, Weights]:
        """Figures about single sites. The requests are all of one kind."""
        contents = {name: self.content(request, weights) for name, request in requests.items()}
        shapes: dict[str, Shapes] = {
            name: request.reply_shapes(self.study) for name, request in requests.items()
        }
        first = next(iter(requests.values()))

        def collect() -> tuple[dict[str, int], dict[str, Weights]]:
            sizes: dict[str, int] = {}
            replies = self._arrivals(
                first.message_type,
                contents,
                lambda name, reply: records.read_arrays(reply, shapes[name]),
                sizes,
            )
            return sizes, dict(replies)

        step = self._take_step(first, records.content_digest(next(iter(contents.values()))), collect)
        self.missing |= {name: self._step - 1 for name in contents if name not in step.sizes}
        return step.arrays

    def uploads(self) -> Iterator[tuple[str, Upload]]:
        """Each is stored before its site is told that it may go offline."""
        out, kind = self.job.out, UploadRequest.message_type
        stored = load_uploads(out, self.study) if out else {}
        contents = dict.fromkeys(
            (name for name in self.names if name not in stored), self.content(UploadRequest())
        )
        arriving = self._arrivals(
            kind, contents, lambda _, reply: parse_upload(self.study, records.read_upload(reply)), {}
        )
        for uploads in (stored.items(), arriving):
            for name, upload in uploads:
                if out and name not in stored:
                    store_upload(out, self.study, name, upload)
                self.traffic[name][kind] = Sent(1, len(upload.to_bytes()))
                yield name, upload
        self.missing = {name: 1 for name in self.traffic if kind not in self.traffic[name]}

    def _take_step(
        self, request: Request, asked: str, collect: Callable[[], tuple[dict[str, int], dict[str, Weights]]]
    ) -> Step:
        stored = self._checkpoints.load(self._step)
        step = stored or self._obtain(lambda: Step.of(asked, *collect()))
        if step.request != asked or not set(step.sizes) <= set(self.traffic):
            raise FedsurvError(
                f"step {self._step} was worked out for another request; do all run the same release?"
            )
        if not stored:
            self._checkpoints.save(self._step, step)
        for name, size in step.sizes.items():
            self.traffic[name][request.message_type].messages += 1
            self.traffic[name][request.message_type].bytes += size
        self._step += 1
        return step

    def _collect_total(
        self, request: Request, content: RecordDict
    ) -> tuple[dict[str, int], dict[str, Weights]]:
        shapes = request.reply_shapes(self.study)

        def share(_: str, reply: Message) -> fixed_point.Digits:
            if self.masked:
                return records.read_masked(reply, shapes)
            return fixed_point.encode(records.read_arrays(reply, shapes))

        sizes: dict[str, int] = {}
        shares = self._arrivals(
            request.message_type, dict.fromkeys(self._recipients(), content), share, sizes
        )
        try:
            return sizes, {TOTAL: fixed_point.decode_total((digits for _, digits in shares), shapes)}
        except ValueError as error:
            raise FedsurvError(
                f"step {self._step} was not used: {error}. A mask hides whose fault it is"
            ) from error

    # A peer, who collects only some steps itself, overrides the next four.

    def _obtain(self, collect: Callable[[], Step]) -> Step:
        return collect()

    def _recipients(self) -> list[str]:
        return self.names

    @property
    def _envelope_step(self) -> int:
        return self._step

    def _train_freely(
        self, request: Request, weights: Weights, combine: Callable[[Weights], Weights], rounds: int
    ) -> Weights:
        """In one process no site is slower than another, so these are ordinary rounds."""
        for _ in range(rounds):
            weights = combine(self._collect_total(request, self.content(request, weights))[1][TOTAL])
        return weights

    def _stamped(self, content: RecordDict, participants: list[str]) -> RecordDict:
        job = self.job
        envelope = records.Envelope(
            task=job.task.hash,
            run=job.run,
            step=self._envelope_step,
            roster=job.roster,
            participants=participants,
        )
        return envelope.around(content)

    def _arrivals(
        self,
        kind: str,
        contents: dict[str, RecordDict],
        parse: Callable[[str, Message], Parsed],
        sizes: dict[str, int],
    ) -> Iterator[tuple[str, Parsed]]:
        """Replies as they come, with their sizes noted. ``parse`` raises for one that must not be used."""
        waiting = {self._nodes[name]: name for name in contents if name in self._nodes}
        to = functools.partial(
            Message, message_type=kind, group_id=records.FINAL if self.job.task.upload else ""
        )
        participants = sorted({*self.names, *contents})
        messages = [to(self._stamped(contents[name], participants), node) for node, name in waiting.items()]
        for reply in self.grid.send_and_receive(messages, timeout=self.job.deadline) if messages else ():
            name = waiting.pop(reply.metadata.src_node_id, None)
            if name is None:  # a SuperLink answers in its own name for a node that it has lost
                continue
            if reply.has_error():
                raise SiteRefused(name, reply.error)
            try:
                parsed = parse(name, reply)
            except (ValueError, OverflowError) as error:
                raise FedsurvError(f"the reply of site {name!r} was refused: {error}") from error
            sizes[name] = len(wire.encode(reply))
            yield name, parsed
        if absent := [name for name in contents if name not in sizes]:
            self._go_on_without(absent, len(participants))

    def _go_on_without(self, absent: list[str], asked: int) -> None:
        # Likelihoods over different sets of sites cannot be compared, so an exact fit keeps its first set.
        fixed = self._step > 1 and isinstance(self.study.method, ExactCox)
        if fixed or asked - len(absent) < (self.job.task.min_sites or asked):
            raise NoReply(
                f"no reply from {', '.join(map(repr, absent))} within {self.job.deadline:g} seconds"
            )


def _reason(error: Error) -> str:
    try:
        return Refusal(error.code).reason
    except ValueError:
        return f"Flower reported error {error.code}, {(error.reason or '')[:300]!r}"
