"""Gaussian releases that together spend one (epsilon, delta).

Gaussian mechanisms compose exactly, also when each is chosen in the light of earlier ones: releases with
noise ``sensitivity * multiplier / sqrt(share)``, whose shares sum to one, are together as private as one
release with that multiplier (Dong, Roth and Su 2022).
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from fedsurv.arrays import Floats

# Covers the rounding in a floating-point sum, which can carry it just past its exact sensitivity.
ROUNDING_MARGIN = 1 + 1e-6
# Noisy values are whole multiples of 2 to this power, so a float and a masked sum both hold them exactly.
LATTICE_EXPONENT = -20


@cache
def noise_multiplier(epsilon: float, delta: float) -> float:
    """Return the least noise per unit of L2 sensitivity that gives (epsilon, delta).

    By Balle and Wang (2018), it is the smallest standard deviation s for which

        Phi(1 / (2 s) - epsilon s) - exp(epsilon) Phi(-1 / (2 s) - epsilon s) <= delta
    """
    from dp_accounting import get_sigma_gaussian

    return float(get_sigma_gaussian(epsilon, delta))


def colluders(sites: int) -> int:
    """How many of the sites that share the noise may tell the coordinator their part of it."""
    return max(1, (sites - 1) // 3) if sites > 1 else 0


@dataclass(frozen=True)
class Noise:
    """Standard deviations, in each value of one release."""

    per_site: float
    total: float


class Budget:
    """One (epsilon, delta), which is spent in shares that sum to at most one.

    The noise is divided among ``sites`` so that there is enough without that of the ``colluders``. On so fine
    a lattice, a sum of discrete Gaussians is as private as one (Kairouz, Liu and Steinke 2021).
    """

    def __init__(self, epsilon: float, delta: float, sites: int = 1) -> None:
        self._sites = sites
        # In the total of a release of sensitivity 1 that spends the whole budget.
        self.multiplier = noise_multiplier(epsilon, delta) * math.sqrt(sites / (sites - colluders(sites)))
        self._spent = 0.0

    def spend(self, share: float, sensitivity: float, size: int) -> Noise:
        """For ``size`` values that one added patient moves by at most ``sensitivity`` in L2 norm."""
        if not 0 < share <= 1 + 1e-12 - self._spent:
            raise RuntimeError("this release would overspend the privacy budget")
        self._spent += share
        on_lattice = ROUNDING_MARGIN * sensitivity + math.sqrt(size) * 2.0**LATTICE_EXPONENT
        total = on_lattice * self.multiplier / math.sqrt(share)
        return Noise(total / math.sqrt(self._sites), total)


def add_noise(exact: Floats, scale: float) -> Floats:
    """Round values (n,) to the lattice, and add a discrete Gaussian with the deviation ``scale`` to each.

    OpenDP's sampler has no seed, and no floating-point artefacts that would betray the exact value.
    """
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    space = domains.vector_domain(domains.atom_domain(T="i64")), metrics.l2_distance(T=float)
    mechanism = measurements.make_gaussian(*space, scale=math.ldexp(scale, -LATTICE_EXPONENT))
    steps = np.ldexp(exact, -LATTICE_EXPONENT).round().astype(np.int64)
    return np.ldexp(np.array(mechanism(steps.tolist()), dtype=np.float64), LATTICE_EXPONENT)
