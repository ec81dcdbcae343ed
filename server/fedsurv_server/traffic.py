"""What a run costs on the network."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass
class Sent:
    """One site's replies of one kind, and the requests that they answer."""

    messages: int = 0
    bytes: int = 0
    request_bytes: int = 0

    def add(self, size: int, request_size: int) -> None:
        self.messages += 1
        self.bytes += size
        self.request_bytes += request_size


Traffic = dict[str, dict[str, Sent]]  # by site, then by message type


@dataclass(frozen=True)
class Cost:
    """For one site. Sizes are of the messages, without what TLS and gRPC add."""

    round_trips: int
    bytes_sent: int
    bytes_received: int

    @staticmethod
    def of(kinds: Iterable[Sent]) -> "Cost":
        counts = [(each.messages, each.bytes, each.request_bytes) for each in kinds]
        return Cost(*map(sum, zip((0, 0, 0), *counts, strict=True)))

    def labelled(self) -> dict[str, str]:
        return {
            "Round trips": f"{self.round_trips:,}",
            "Sent per site": _size(self.bytes_sent),
            "Received per site": _size(self.bytes_received),
        }


def busiest(traffic: Traffic) -> Cost | None:
    """None if no site was asked."""
    costs = [Cost.of(kinds.values()) for kinds in traffic.values() if kinds]
    return max(costs, key=lambda cost: (cost.round_trips, cost.bytes_sent), default=None)


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.{int(count < 1e4)}f} kB"
