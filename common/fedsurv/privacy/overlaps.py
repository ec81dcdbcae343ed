"""Whether sums over some sets of patients give, by adding and subtracting, a sum over a few of them.

Take the sets in turn, as columns of zeros and ones, and a new one's residuals on the earlier ones. If it
differs from a combination of those by m patients, their m residuals add up to its sum of squares at least. So
a site's own residuals bound its part of m, and the sites' add up. That shows a set to be safely new. A sketch
shows one that is exactly such a combination, and so tells nothing new. Neither gives any intersection's size.
"""

import numpy as np

from fedsurv.arrays import Bools, Floats, Ints

PRIME = 2**31 - 1
SPARE_ROWS = 2  # with which a sketch errs less than once in 10^27


def residuals_and_sketch(sets: Bools, floor: int) -> tuple[Floats, Floats]:
    """From (sets, patients) to those bounds (sets,), up to the floor, and a sketch (sets, sets + SPARE_ROWS).

    The sketch is each set times a secret random matrix, modulo a prime. The total of the sites' sketches is
    uniform, but for having the linear dependencies that hold at every site.
    """
    packed = np.ascontiguousarray(np.packbits(sets, axis=0).T)
    _, first, sizes = np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True, return_counts=True)
    kinds = sets[:, first].astype(np.float64)
    secret = np.random.default_rng().integers(PRIME, size=(len(first), len(sets) + SPARE_ROWS))
    return _least_differences(kinds, sizes, floor), kinds @ secret % PRIME


def _least_differences(kinds: Floats, sizes: Ints, floor: int) -> Floats:
    """``kinds`` (sets, kinds) has a column for all the patients who are in the same sets."""
    residuals = kinds.copy()
    least = np.zeros(len(kinds))
    for at, own in enumerate(residuals):
        if (squares := own**2 @ sizes) > 1e-6:
            largest = -np.sort(-np.repeat(abs(own), np.minimum(sizes, floor)))[:floor]
            least[at] = min(1 + np.searchsorted(largest.cumsum(), squares - 1e-7), floor)
            residuals[at + 1 :] -= np.outer(residuals[at + 1 :] @ (own * sizes) / squares, own)
    return least


class Span:
    """Of the sets that have been accepted, known by their sketches."""

    def __init__(self, basis: tuple[tuple[int, Ints], ...] = ()) -> None:
        self._basis = basis

    def holds(self, sketch: Floats) -> bool:
        return not self._reduced(sketch).any()

    def with_set(self, sketch: Floats) -> "Span":
        rest = self._reduced(sketch)
        if not rest.any():
            return self
        lead = int(rest.argmax())
        return Span((*self._basis, (lead, rest * pow(int(rest[lead]), -1, PRIME) % PRIME)))

    def _reduced(self, sketch: Floats) -> Ints:
        rest = sketch.astype(np.int64) % PRIME
        for lead, row in self._basis:
            rest = (rest - rest[lead] * row) % PRIME
        return rest
