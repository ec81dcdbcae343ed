"""Gaussian releases that together spend one (epsilon, delta).

Gaussian mechanisms compose exactly, also when each is chosen in the light of earlier ones: releases with
noise ``sensitivity * multiplier / sqrt(share)``, whose shares sum to one, are together as private as one
release with that multiplier (Dong, Roth and Su 2022).
"""

import math
from functools import cache

import numpy as np

from fedsurv.arrays import Floats

# Covers the rounding in a floating-point sum, which can carry it just past its exact sensitivity.
ROUNDING_MARGIN = 1 + 1e-6


@cache
def noise_multiplier(epsilon: float, delta: float) -> float:
    """Return the least noise per unit of L2 sensitivity that gives (epsilon, delta).

    By Balle and Wang (2018), it is the smallest standard deviation s for which

        Phi(1 / (2 s) - epsilon s) - exp(epsilon) Phi(-1 / (2 s) - epsilon s) <= delta
    """
    from dp_accounting import get_sigma_gaussian

    return float(get_sigma_gaussian(epsilon, delta))


class Budget:
    """One (epsilon, delta), which is spent in shares that sum to at most one."""

    def __init__(self, epsilon: float, delta: float) -> None:
        self._multiplier = noise_multiplier(epsilon, delta)
        self._spent = 0.0

    def noise_scale(self, sensitivity: float, share: float) -> float:
        """Return the standard deviation of the noise in a release that spends ``share`` of the budget."""
        return ROUNDING_MARGIN * sensitivity * self._multiplier / math.sqrt(share)

    def release(self, exact: Floats, sensitivity: float, share: float) -> Floats:
        """Add noise to values that one added patient moves by at most ``sensitivity`` in L2 norm."""
        if not 0 < share <= 1 + 1e-12 - self._spent:
            raise RuntimeError("this release would overspend the privacy budget")
        self._spent += share
        return add_noise(exact, self.noise_scale(sensitivity, share))


def add_noise(exact: Floats, scale: float) -> Floats:
    """Add independent Gaussian noise with the standard deviation ``scale`` to each value.

    OpenDP's sampler has no seed, and no floating-point artefacts that would betray the exact value.
    """
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    space = domains.vector_domain(domains.atom_domain(T=float, nan=False)), metrics.l2_distance(T=float)
    mechanism = measurements.make_gaussian(*space, scale=scale)
    return np.reshape(mechanism(exact.ravel().tolist()), exact.shape)
