"""What the torch models share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor


@contextmanager
def reproducible(seed: int) -> Iterator[None]:
    """Fix torch's random numbers and its order of summing, which depends on the number of threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


def proximal_term(weights: Mapping[str, Tensor], start: Mapping[str, Tensor], mu: float) -> Tensor | float:
    """FedProx's pull towards the round's starting weights (Li et al. 2020)."""
    if not mu:
        return 0.0
    return mu / 2 * sum((weights[name] - start[name]).square().sum() for name in start)
