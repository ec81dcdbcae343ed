"""What peers ask each other beside the steps. None of it is computed from patients anew."""

from fedsurv.protocol.messages import Header, Opening, StepNumber

FETCH = "query.total"  # a finished step's total
LATEST = "query.latest"  # in the asynchronous mode, the sums of the peer's last round
DONE = "query.done"  # the sender has every total
PEER_MESSAGES = (FETCH, LATEST, DONE)

# How long a peer holds a fetch open for a total that is not there yet.
POLL_SECONDS = 1.0


class Ask(Header):
    opening: Opening
    step: StepNumber


class Shared(Header):
    """Its body is empty if the peer has nothing yet."""

    absent: list[str]  # from a total


def adder_of(step: int, peers: list[str]) -> str:
    return peers[step % len(peers)]
