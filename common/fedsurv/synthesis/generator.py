"""Drawing patients from noisy statistics. This is post-processing, and costs no privacy."""

from collections.abc import Sequence

import numpy as np

from fedsurv.study import Study
from fedsurv.synthesis.labeller import fit_labeller
from fedsurv.synthesis.life_table import life_table_edges
from fedsurv.synthesis.margins import estimate_margins
from fedsurv.synthesis.network import draw_covariates, estimate_dependence
from fedsurv.synthesis.statistics import SiteStatistics
from fedsurv.synthesis.unit_scale import UnitScale, round_within
from fedsurv.tables.cohort import Cohort

# The patients drawn while fitting: enough that their sampling error is small beside the site's own.
FITTING_ROWS_PER_PATIENT = 4
FITTING_ROWS = (1000, 20_000)


def draw_patients(
    study: Study, sites: Sequence[SiteStatistics], rows: int, random: np.random.Generator
) -> list[Cohort]:
    """Draw a cohort for each site, with about ``rows`` patients in all, shared by the sites' estimated sizes.

    As in SYNDSURV (Rollo et al. 2024), a network draws the covariates and a survival model labels them.
    """
    scale = UnitScale(study.covariates)
    edges = life_table_edges(study.outcome)
    margins = estimate_margins(
        [site.life_table for site in sites],
        [site.means for site in sites],
        [site.histograms for site in sites],
        scale,
        edges,
    )
    sizes = np.array([margin.size for margin in margins])
    fitting_rows = np.clip(FITTING_ROWS_PER_PATIENT * sizes, *FITTING_ROWS).astype(int).tolist()
    dependence = estimate_dependence(sites, margins, scale, fitting_rows, random)
    populations = [
        draw_covariates(margin, dependence, scale, count, random)
        for margin, count in zip(margins, fitting_rows, strict=True)
    ]
    labeller = fit_labeller(sites, margins, populations, scale, dependence.error)

    cohorts = []
    for margin, count in zip(margins, np.round(rows * sizes / sizes.sum()).astype(int), strict=True):
        # Coefficients and baselines are calibrated on the drawn rows, so a handful is cut from a larger draw.
        units = draw_covariates(margin, dependence, scale, max(count, FITTING_ROWS[0]), random)
        values = scale.to_values(units)
        time, event = labeller.life_tables(scale.to_units(values), margin.outcomes).draw(edges, random)
        cohorts.append(Cohort.of(values, round_within(time, 0, edges[-1]), event)[np.arange(count)])
    return cohorts
