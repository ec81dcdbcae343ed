"""What a run costs on the network. Sizes are of the messages, without what TLS and gRPC add."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass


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
        self.replies: dict[str, dict[str, Sent]] = {name: defaultdict(Sent) for name in self.costs}

    def add_replies(self, kind: str, request: int, replies: dict[str, int], asker: str | None = None) -> None:
        for name, size in replies.items():
            self.replies[name][kind].messages += 1
            self.replies[name][kind].bytes += size
            self.costs[name].round_trips += 1
            self._carry(asker, name, request)
            self._carry(name, asker, size)

    def add_fetches(self, aggregator: str, peers: Iterable[str], request: int, total: int) -> None:
        """Without a coordinator, a step takes a second trip, in which each peer gets its total."""
        for name in peers:
            self.costs[name].round_trips += 1
            self._carry(name, aggregator, request)
            self._carry(aggregator, name, total)

    @property
    def busiest(self) -> Cost | None:
        """None if no site was asked."""
        asked = (cost for cost in self.costs.values() if cost.round_trips)
        return max(asked, key=lambda cost: (cost.round_trips, cost.bytes_sent), default=None)

    def _carry(self, sender: str | None, receiver: str | None, size: int) -> None:
        """None is the coordinator. What a peer sends to itself never reaches the network."""
        if sender and sender != receiver:
            self.costs[sender].bytes_sent += size
        if receiver and sender != receiver:
            self.costs[receiver].bytes_received += size


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 999_500 else f"{count / 1e3:.{int(count < 1e4)}f} kB"
