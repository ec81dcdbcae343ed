"""Drawing patients from noisy statistics. This is post-processing, and costs no privacy."""

from collections.abc import Sequence
from typing import get_args

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.study import Study
from fedsurv.synthesis.dependence import estimate_dependence
from fedsurv.synthesis.effects import EFFECT_SCALE, Estimates, fit_labeller, unshrunk_effects
from fedsurv.synthesis.equations import Population
from fedsurv.synthesis.labeller import Labeller
from fedsurv.synthesis.margins import estimate_margins
from fedsurv.synthesis.network import draw_covariates, with_missing
from fedsurv.synthesis.statistics import LINEAR_SCORES, Catalogue, Released, ScoreName
from fedsurv.synthesis.unit_scale import round_within
from fedsurv.tables.cohort import Cohort

# The patients drawn while fitting: enough that their sampling error is small beside the real ones'.
FITTING_ROWS_PER_PATIENT = 4
FITTING_ROWS_PER_TERM = 5
FITTING_ROWS = (1000, 20_000)
WORKING_ROWS = 4000  # the most, for a fit that no result rests on


class Generator:
    """As in SYNDSURV (Rollo et al. 2024), a network draws the covariates and a survival model labels them.

    Each of ``sites`` has its own margins and baseline. All share the correlations and the effects.
    """

    def __init__(
        self,
        study: Study,
        sites: Sequence[Released],
        random: np.random.Generator,
        most_rows: int = FITTING_ROWS[1],
    ) -> None:
        self._catalogue = catalogue = Catalogue(study)
        self._random = random
        self.scale = scale = catalogue.scale
        self.margins = estimate_margins(sites, scale, catalogue.edges)
        self.sizes = np.array([margins.size for margins in self.margins])
        fewest = max(FITTING_ROWS[0], FITTING_ROWS_PER_TERM * len(scale))
        rows = [
            max(fewest, min(_rows_needed(site, size), most_rows))
            for site, size in zip(sites, self.sizes, strict=True)
        ]
        self.dependence = estimate_dependence(sites, self.margins, scale, rows, random)
        self.populations = []
        for site, margins, count in zip(sites, self.margins, rows, strict=True):
            units = draw_covariates(margins, self.dependence, scale, count, random)
            seen = with_missing(units, margins, scale, random)
            self.populations.append(Population(catalogue, site, margins, units, seen))

    def labeller(self) -> Labeller:
        names = get_args(ScoreName)
        return fit_labeller(self.populations, self.scale, self.dependence, names, EFFECT_SCALE).labeller

    def hazard_ratios(self) -> Estimates:
        return unshrunk_effects(self.populations, self.scale, self.dependence)

    def draw(self, rows: int) -> list[Cohort]:
        """Draw a cohort for each site, by its estimated size, with about ``rows`` patients in all."""
        scale = self.scale
        edges = self._catalogue.edges
        labeller = self.labeller()
        cohorts = []
        counts = np.round(rows * self.sizes / self.sizes.sum()).astype(int)
        for margins, count in zip(self.margins, counts, strict=True):
            # Coefficients and baselines are calibrated on the drawn rows, so a handful is cut from many.
            units = draw_covariates(
                margins, self.dependence, scale, max(count, FITTING_ROWS[0]), self._random
            )
            values = scale.to_values(units)
            tables = labeller.life_tables(labeller.features(scale.to_units(values)), margins.outcomes)
            time, event = tables.draw(edges, _balanced_thresholds(units, self._random), self._random)
            cohorts.append(Cohort.of(values, round_within(time, 0, edges[-1]), event)[np.arange(count)])
        return cohorts


def _rows_needed(site: Released, size: float) -> int:
    """A patient adds about 0.2 to a score's variance. Where noise adds far more, fewer rows will do."""
    noise = min(score.sums.noise for name, score in site.scores.items() if name in LINEAR_SCORES)
    return int(FITTING_ROWS_PER_PATIENT * size**2 / (size + noise**2 / 0.2))


def _balanced_thresholds(units: Floats, random: np.random.Generator) -> Floats:
    """Return standard exponential draws (rows,) that are not even by chance correlated with the terms.

    A model fitted to the drawn patients then has less error of its own.
    """
    centred = units - units.mean(axis=0)
    normal = random.standard_normal(len(units))
    normal -= centred @ np.linalg.solve(
        centred.T @ centred + 1e-6 * np.eye(units.shape[1]), centred.T @ normal
    )
    return np.asarray(-np.log((normal.argsort().argsort() + random.random(len(units))) / len(units)))
