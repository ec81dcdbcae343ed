"""The calibration slope: the coefficient of a model's own linear predictor in a Cox model of the outcome.

Each site gives its score and information at a few public slopes. Their totals are stratified by site, and
the root of the score lies on the cubic through its two neighbours.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial

from fedsurv.arrays import Floats
from fedsurv.stats.cox import CoxData, blocks_of
from fedsurv.stats.curves import Curves, ProportionalCurves
from fedsurv.stats.life_table import Z_95
from fedsurv.stats.response import Response
from fedsurv.stats.validation import Measured

SLOPES = np.array([-2, -1, -0.5, 0, 0.3, 0.6, 0.8, 1, 1.25, 1.5, 2, 3, 5])
# Between two neighbours. Beyond it the score is no cubic, as where some patients' risk has run away.
LARGEST_INFORMATION_RATIO = 4


@dataclass(frozen=True)
class SlopeSums:
    """Each has the shape of ``SLOPES``, or is empty where no slope is wanted."""

    score: Floats
    information: Floats

    @staticmethod
    def zeros(*, wanted: bool = True) -> "SlopeSums":
        return SlopeSums(*np.zeros((2, len(SLOPES) * wanted)))

    @staticmethod
    def of(response: Response, curves: Curves, horizon: float) -> "SlopeSums":
        """A model without a linear predictor takes log(-log(1 - risk)) at the horizon.

        Under competing risks the Cox model is Fine and Gray's (van Geloven et al. 2022).
        """
        if isinstance(curves, ProportionalCurves):
            predictor, stratum = curves.risk, curves.stratum
        else:
            predictor = np.log(-np.log1p(-curves.failure_at(horizon).clip(1e-9, 1 - 1e-9)))
            stratum = np.zeros(len(response), dtype=np.int64)
        subdistribution = response.has_competing and response.start is None
        data = CoxData(
            [predictor[:, None]], blocks_of(response, stratum, "efron", subdistribution=subdistribution)
        )
        sums = [data.sums(slope) for slope in SLOPES[:, None]]
        return SlopeSums(
            np.ravel([each.gradient for each in sums]), np.ravel([each.information for each in sums])
        )

    def measures(self) -> dict[str, Measured]:
        if not len(self.score):
            return {}
        slope = se = np.nan
        if self.score[0] > 0 > self.score[-1] and self.information.min() > 1e-9:
            slope, se = self._root()
        return {"calibration_slope": Measured(slope, se, slope - Z_95 * se, slope + Z_95 * se)}

    def _root(self) -> tuple[float, float]:
        """With its standard error. Hermite's cubic is in u, which runs from 0 to 1 between the neighbours."""
        at = int(np.argmax(self.score <= 0)) - 1
        width = SLOPES[at + 1] - SLOPES[at]
        rise = self.score[at + 1] - self.score[at]
        first, last = -width * self.information[at : at + 2]
        if max(first / last, last / first) > LARGEST_INFORMATION_RATIO:
            return np.nan, np.nan
        score = Polynomial([self.score[at], first, 3 * rise - 2 * first - last, first + last - 2 * rise])
        roots = score.trim(1e-12 * abs(rise)).roots()
        root = roots[abs(roots - roots.real.clip(0, 1)).argmin()].real
        return float(SLOPES[at] + width * root), float(abs(score.deriv()(root) / width) ** -0.5)
