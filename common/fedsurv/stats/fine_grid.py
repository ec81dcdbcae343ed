"""The fine public grid on which events, entries and exits are counted. It follows from the study alone."""

import functools
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from fedsurv.arrays import Floats, Ints

MOST_EVEN_CELLS = 1024
# Near zero, where hazards change fastest, each of a few smaller powers of ten adds this many points.
POINTS_PER_DECADE = 100
DECADES = 3
# The first cell is this share of the follow-up, so that it holds only the events at time zero.
INSTANT = 1e-9


@dataclass(frozen=True)
class FineGrid:
    """Its points are round numbers, so that times recorded in whole days or months mostly lie on it."""

    edges: Floats  # (cells + 1,)
    roundness: Floats  # of each edge: its trailing zeros, and a half for a last digit of 5

    def place_of(self, times: list[float]) -> Ints:
        """Of times that are edges."""
        return np.searchsorted(self.edges, times)


@functools.lru_cache(maxsize=4)
def fine_grid(max_time: float, named: tuple[float, ...]) -> FineGrid:
    """``named`` are times that must be edges."""
    end = Decimal(repr(max_time))
    least_step = end / MOST_EVEN_CELLS
    exponent = least_step.adjusted() - DECADES
    steps = (factor * 10**DECADES for factor in (1, 2, 5, 10))
    step = next(each for each in steps if Decimal(each).scaleb(exponent) >= least_step)
    points = set(range(step, int(end.scaleb(-exponent)) + 1, step))
    for small in [10**power for power in range(DECADES + 1) if 10**power < step][-DECADES:]:
        points.update(range(small, small * POINTS_PER_DECADE + 1, small))
    roundness = {float(Decimal(point).scaleb(exponent)): _roundness(point) for point in points}
    roundness |= dict.fromkeys((0.0, INSTANT * max_time, max_time, *named), np.inf)
    edges = sorted(edge for edge in roundness if edge <= max_time)
    return FineGrid(np.array(edges), np.array([roundness[edge] for edge in edges]))


def _roundness(point: int) -> float:
    digits = str(point).rstrip("0")
    return len(str(point)) - len(digits) + 0.5 * digits.endswith("5")
