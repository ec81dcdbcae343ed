"""What a run costs on the network. Sizes are of the messages, without what TLS and gRPC add.

It is worked out from the totals, so that a simulation, a resumed run and every peer agree on it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from flwr.app import RecordDict

from fedsurv.link import wire
from fedsurv.protocol.messages import Hello, Opening, Share, Total, content_of, request_content
from fedsurv.protocol.peers import Ask, Shared, adder_of
from fedsurv.protocol.query import Disclosure, Handshake
from fedsurv.protocol.replica import Replica
from fedsurv.study.limits import NUMBER_BYTES


@dataclass
class Sent:
    """One site's replies of one kind."""

    messages: int = 0
    bytes: int = 0


@dataclass
class Cost:
    """For one site."""

    round_trips: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0

    def labelled(self) -> dict[str, str]:
        return {
            "Round trips": f"{self.round_trips:,}",
            "Sent per site": _size(self.bytes_sent),
            "Received per site": _size(self.bytes_received),
        }


class Traffic:
    def __init__(self, sites: Iterable[str]) -> None:
        self.costs = {name: Cost() for name in sorted(sites)}
        self.replies: dict[str, dict[type[Disclosure], Sent]] = {
            name: defaultdict(Sent) for name in self.costs
        }
        self._last_fetch: tuple[str, list[str], int, int] | None = None

    def add_step(self, replica: Replica[Any], opening: Opening, last_total: Total, total: Total) -> None:
        """Before the replica is advanced by ``total``."""
        present = replica.contributors(total)
        adder = adder_of(replica.number, replica.present) if replica.plan.among_peers else None
        request = size_of(request_content(opening, replica.number, last_total))
        if step := replica.step:
            share = content_of(
                Share(queries=step.kinds, masked=replica.masked), bytes(step.share_size * NUMBER_BYTES)
            )
            sizes: Counter[type[Disclosure]] = Counter()
            for query, size in zip(step.queries, step.reply_bytes, strict=True):
                sizes[type(query)] += size
            sizes[type(step.queries[0])] += size_of(share) - sizes.total()  # the header and the tag
            self.add_replies(present, request, sizes, adder)
        else:
            welcome = replica.welcome(total)
            for name, release in welcome.releases.items():
                keys = welcome.tag_keys if name == welcome.dealer or replica.may_lose_sites else []
                earlier = tuple(run for run in welcome.earlier if name in run.sites)
                hello = content_of(
                    Hello(release=release, tag_keys=keys, limits=welcome.limits[name], earlier=earlier)
                )
                self.add_replies([name], request, {Handshake: size_of(hello)}, adder)
        if adder:
            ask = size_of(content_of(Ask(opening=opening, step=replica.number)))
            answer = size_of(content_of(Shared(absent=total.absent), total.content))
            fetching = present if replica.may_lose_sites else [adder_of(replica.number + 1, present)]
            self._add_fetches(adder, fetching, ask, answer)
            self._last_fetch = adder, sorted(set(present).difference(fetching)), ask, answer

    def end(self, replica: Replica[Any], opening: Opening, total: Total) -> None:
        """Every peer fetches the last total. A coordinator sends it, and is sent an empty reply."""
        if self._last_fetch:
            self._add_fetches(*self._last_fetch)
        else:
            self.add_replies(replica.present, size_of(request_content(opening, replica.number, total)), {})

    def add_replies(
        self, sites: Iterable[str], request: int, reply: dict[type[Disclosure], int], adder: str | None = None
    ) -> None:
        for name in sites:
            for kind, size in reply.items():
                self.replies[name][kind].messages += 1
                self.replies[name][kind].bytes += size
            self.costs[name].round_trips += 1
            self._carry(adder, name, request)
            self._carry(name, adder, sum(reply.values()))

    @property
    def busiest(self) -> Cost | None:
        """None if no site was asked."""
        asked = (cost for cost in self.costs.values() if cost.round_trips)
        return max(asked, key=lambda cost: (cost.round_trips, cost.bytes_sent), default=None)

    def _add_fetches(self, adder: str, peers: list[str], ask: int, answer: int) -> None:
        for name in peers:
            self.costs[name].round_trips += name != adder
            self._carry(name, adder, ask)
            self._carry(adder, name, answer)

    def _carry(self, sender: str | None, receiver: str | None, size: int) -> None:
        """None is the coordinator. What a peer sends to itself never reaches the network."""
        if sender and sender != receiver:
            self.costs[sender].bytes_sent += size
        if receiver and sender != receiver:
            self.costs[receiver].bytes_received += size


def size_of(content: RecordDict) -> int:
    return len(wire.encode(wire.unsent_message(content)))


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 999_500 else f"{count / 1e3:.{int(count < 1e4)}f} kB"
