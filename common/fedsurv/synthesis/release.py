"""The one step that reads real rows: it spends the whole budget on a site's noisy statistics."""

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.privacy.gaussian import Budget
from fedsurv.study import Study
from fedsurv.synthesis import statistics
from fedsurv.synthesis.life_table import INTERVALS, cell_of, life_table_edges
from fedsurv.synthesis.margins import Margins, estimate_margins
from fedsurv.synthesis.statistics import Effect, Exact, Noisy, Probe, Projection, Score, SiteStatistics
from fedsurv.synthesis.unit_scale import UnitScale
from fedsurv.tables.cohort import Cohort

LIFE_TABLE_SHARE = 0.12
BASIC_SHARES = {"means": 0.11, "second_moments": 0.14, "linear": 0.63}
DETAILED_SHARES = {
    "means": 0.04,
    "histograms": 0.07,
    "second_moments": 0.22,
    "linear": 0.31,
    "curved": 0.14,
    "drifting": 0.1,
}
# A site goes into detail if it is this large, and the noise in a standardised effect is this small.
DETAIL_FROM_PATIENTS = 600
DETAIL_BELOW_ERROR = 0.06

RADIUS_PER_TERM = 0.65
STEEPNESS = 3.0


def release_statistics(study: Study, cohort: Cohort, budget: Budget) -> SiteStatistics:
    """Release a site's statistics one after another, each with its share of the budget.

    Each choice below rests on public values or on earlier noisy releases, never on the rows. So the releases
    compose to the whole budget (Dong, Roth and Su 2022).
    """
    scale = UnitScale(study.covariates)
    edges = life_table_edges(study.outcome)
    units = scale.to_units(cohort.values)
    cells = cell_of(cohort.time, cohort.event, edges)

    def release(exact: Exact, share: float) -> Noisy:
        noisy = budget.release(exact.values, exact.sensitivity, share)
        return Noisy(values=noisy.tolist(), noise=budget.noise_scale(exact.sensitivity, share))

    life_table = release(statistics.life_table(cells), LIFE_TABLE_SHARE)
    shares = _shares(sum(life_table.values), scale, budget)
    means = release(statistics.means(units, scale, with_missing=study.missing == "impute"), shares["means"])
    histograms = None
    if "histograms" in shares:
        histograms = release(statistics.histograms(units, scale), shares["histograms"])

    margins = estimate_margins([life_table], [means], [histograms], scale, edges)[0]
    projection = _projection(margins.means, scale.prior_sd)
    return SiteStatistics(
        life_table=life_table,
        means=means,
        histograms=histograms,
        projection=projection,
        second_moments=release(statistics.second_moments(units, projection), shares["second_moments"]),
        scores={
            effect: Score(
                probe=probe, sums=release(statistics.score(units, cells, probe, scale), shares[effect])
            )
            for effect, probe in _probes(margins, projection, scale).items()
            if effect in shares
        },
    )


def exact_statistics(study: Study, cohort: Cohort, released: SiteStatistics) -> list[tuple[Exact, Noisy]]:
    """Pair each release with what ``cohort`` gives for the same question. This is for audits at a site."""
    scale = UnitScale(study.covariates)
    units = scale.to_units(cohort.values)
    cells = cell_of(cohort.time, cohort.event, life_table_edges(study.outcome))
    pairs = [
        (statistics.life_table(cells), released.life_table),
        (statistics.means(units, scale, with_missing=study.missing == "impute"), released.means),
        (statistics.second_moments(units, released.projection), released.second_moments),
        *(
            (statistics.score(units, cells, score.probe, scale), score.sums)
            for score in released.scores.values()
        ),
    ]
    if released.histograms:
        pairs.append((statistics.histograms(units, scale), released.histograms))
    return pairs


def _shares(noisy_size: float, scale: UnitScale, budget: Budget) -> dict[str, float]:
    """Divide the rest of the budget among the statistics that a site of this size can afford."""
    # A score sums about half a unit of information per patient.
    noise = 2 * budget.noise_scale(np.sqrt(len(scale)), DETAILED_SHARES["curved"])
    if noisy_size < max(DETAIL_FROM_PATIENTS, noise / DETAIL_BELOW_ERROR):
        return BASIC_SHARES
    unused = () if len(scale.numeric) else ("histograms", "curved")
    shares = {name: share for name, share in DETAILED_SHARES.items() if name not in unused}
    return {name: share * (1 - LIFE_TABLE_SHARE) / sum(shares.values()) for name, share in shares.items()}


def _projection(centre: Floats, sd: Floats) -> Projection:
    radius = RADIUS_PER_TERM * np.sqrt(len(centre))
    return Projection(centre=centre.tolist(), spread=sd.tolist(), radius=radius)


def _probes(margins: Margins, projection: Projection, scale: UnitScale) -> dict[Effect, Probe]:
    """Choose the question for each kind of effect. Cells are scored by weighted martingale residuals."""
    table = margins.outcomes
    weights = table.bounded_weights(STEEPNESS)
    lateness = table.lateness()
    lateness -= np.average(lateness, weights=weights * table.cell_shares()[:INTERVALS] + 1e-12)
    overall = _cell_scores(table.martingale_residuals(weights))
    drift = _cell_scores(table.martingale_residuals(weights * lateness))
    probes: dict[Effect, Probe] = {
        "linear": Probe(projection=projection, cell_scores=overall),
        "drifting": Probe(projection=projection, cell_scores=drift),
    }
    if margins.histograms is not None:
        fold_at = margins.means[scale.numeric]
        distance = abs(np.linspace(0, 1, statistics.HISTOGRAM_POINTS) - fold_at[:, None])
        centre = (margins.histograms * distance).sum(axis=1)
        sd = np.sqrt((margins.histograms * (distance - centre[:, None]) ** 2).sum(axis=1))
        folded = _projection(centre, np.maximum(sd, 0.05))
        probes["curved"] = Probe(projection=folded, cell_scores=overall, fold_at=fold_at.tolist())
    return probes


def _cell_scores(residuals: Floats) -> list[float]:
    """Scale residuals to reach -1 or 1, since the noise is the same however little of that is used."""
    return [float(score) for score in residuals / max(abs(residuals).max(), 1e-9)]
