"""The participants of a run: asking them, checking what they answer, and keeping count of it."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from flwr.app import ConfigRecord, Error, Message, RecordDict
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

    def config(self, request: Request) -> ConfigRecord:
        """For the next step."""
        envelope = records.Envelope(
            task=self.job.task.hash,
            run=self.job.run,
            roster=self.job.roster,
            step=self._step,
            participants=self.names,
        )
        return envelope.config(request)

    def content(self, request: Request, weights: Weights | None = None) -> RecordDict:
        return RecordDict(
            {records.CONFIG: self.config(request), records.ARRAYS: records.array_record(weights or {})}
        )

    def total(self, request: Request, weights: Weights | None = None) -> Weights:
        return self.total_of(request, self.content(request, weights))

    def total_of(self, request: Request, content: RecordDict) -> Weights:
        """The exact sum over sites, which is the same with and without masks and in any order."""
        shapes = request.reply_shapes(self.study)

        def share(_: str, reply: Message) -> fixed_point.Digits:
            if self.masked:
                return records.read_masked(reply, shapes)
            return fixed_point.encode(records.read_arrays(reply, shapes))

        def combine(shares: Iterable[tuple[str, fixed_point.Digits]]) -> dict[str, Weights]:
            try:
                return {TOTAL: fixed_point.decode_total((digits for _, digits in shares), shapes)}
            except ValueError as error:
                raise FedsurvError(
                    f"step {self._step} was not used: {error}. A mask hides whose fault it is"
                ) from error

        return self._exchange(request.message_type, dict.fromkeys(self.names, content), share, combine)[TOTAL]

    def each(self, requests: dict[str, Request], weights: Weights | None = None) -> dict[str, Weights]:
        """Figures about single sites. The requests are all of one kind."""
        contents = {name: self.content(request, weights) for name, request in requests.items()}
        shapes: dict[str, Shapes] = {
            name: request.reply_shapes(self.study) for name, request in requests.items()
        }
        kind = next(iter(requests.values())).message_type
        return self._exchange(
            kind, contents, lambda name, reply: records.read_arrays(reply, shapes[name]), dict
        )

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

    def _exchange(
        self,
        kind: str,
        contents: dict[str, RecordDict],
        parse: Callable[[str, Message], Parsed],
        combine: Callable[[Iterator[tuple[str, Parsed]]], dict[str, Weights]],
    ) -> dict[str, Weights]:
        asked, step = (
            records.content_digest(next(iter(contents.values()))),
            self._checkpoints.load(self._step),
        )
        if step is None:
            sizes: dict[str, int] = {}
            answers = combine(self._arrivals(kind, contents, parse, sizes))
            step = Step.of(asked, sizes, answers)
            self._checkpoints.save(self._step, step)
        elif step.request != asked:
            raise FedsurvError(
                f"step {self._step} differs from its checkpoint; resume with the same installation"
            )
        self.missing |= {name: self._step for name in contents if name not in step.sizes}
        for name, size in step.sizes.items():
            self.traffic[name][kind].messages += 1
            self.traffic[name][kind].bytes += size
        self._step += 1
        return step.arrays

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
        messages = [to(contents[name], node) for node, name in waiting.items()]
        for reply in self.grid.send_and_receive(messages, timeout=self.job.deadline) if messages else ():
            name = waiting.pop(reply.metadata.src_node_id, None)
            if name is None:  # a SuperLink answers in its own name for a node that it has lost
                continue
            if reply.has_error():
                raise FedsurvError(f"site {name!r} refused: {_reason(reply.error)}")
            try:
                parsed = parse(name, reply)
            except (ValueError, OverflowError) as error:
                raise FedsurvError(f"the reply of site {name!r} was refused: {error}") from error
            sizes[name] = len(wire.encode(reply))
            yield name, parsed
        if absent := [name for name in contents if name not in sizes]:
            self._go_on_without(absent)

    def _go_on_without(self, absent: list[str]) -> None:
        # Likelihoods over different sets of sites cannot be compared, so an exact fit keeps its first set.
        fixed = self._step > 1 and isinstance(self.study.method, ExactCox)
        if fixed or len(self.names) - len(absent) < (self.job.task.min_sites or len(self.names)):
            raise FedsurvError(
                f"no reply from {', '.join(map(repr, absent))} within {self.job.deadline:g} seconds"
            )
        self.missing |= dict.fromkeys(absent, self._step)


def _reason(error: Error) -> str:
    try:
        return Refusal(error.code).reason
    except ValueError:
        return f"Flower reported error {error.code}, {(error.reason or '')[:300]!r}"
