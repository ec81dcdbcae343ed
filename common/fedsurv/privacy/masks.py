"""Pairwise masks that cancel in the sum over all sites (Bonawitz et al. 2017, without dropouts)."""

import numpy as np

from fedsurv.privacy.fixed_point import Digits, carry
from fedsurv.privacy.pairwise import PairwiseSecrets, stream

# Small masks are added many at a time, since NumPy's cost per call would outweigh the work.
BATCH_BYTES = 2**18


def mask(digits: Digits, secrets: PairwiseSecrets, occasion: bytes) -> Digits:
    """An ``occasion`` must never be used for two different values."""
    masked = digits.astype(np.int64)
    use = b"fedsurv mask " + occasion
    batch = 1 + BATCH_BYTES // digits.nbytes
    place = secrets.sites.index(secrets.name)
    for sign, others in ((-1, secrets.sites[:place]), (1, secrets.sites[place + 1 :])):
        for start in range(0, len(others), batch):
            keys = (secrets.key_with(other, use) for other in others[start : start + batch])
            streams = b"".join(stream(key, digits.nbytes) for key in keys)
            masked += sign * np.frombuffer(streams, "<u4").reshape(-1, *digits.shape).sum(0, np.int64)
    return carry(masked)
