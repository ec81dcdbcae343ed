"""The probes, each chosen in the light of what has been released before it."""

import itertools
from functools import lru_cache

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.study import Study
from fedsurv.synthesis.generator import WORKING_ROWS, Generator
from fedsurv.synthesis.life_table import INTERVALS, LifeTable
from fedsurv.synthesis.margins import Margins
from fedsurv.synthesis.probes import Probe, Projection, WorkingFit, bounded_residuals, products
from fedsurv.synthesis.statistics import Released, ScoreName
from fedsurv.synthesis.unit_scale import UnitScale

RADIUS_PER_TERM = 0.65
STEEPNESSES = (0.5, 0.7, 1.0, 1.4, 2.0, 3.0)
DRIFT_STEEPNESS = 0.7  # so that late events count
SCORE_SHARE = 0.5  # about what the linear scores get
MOST_PAIRED_COVARIATES = 4
WHITENING_RIDGE = 0.3


def best_steepness(margins: Margins, scale: UnitScale, multiplier: float, edges: Floats) -> float:
    """Return the steepness of residuals at which sampling and noise together leave the least error.

    Per unit of the rows' variance, the error of a small effect has the variance

        (size * mean(residual^2) + noise^2) / (size * mean(residual * (event - H)))^2
    """
    table = margins.outcomes.refined()
    shares = table.cell_shares()
    time, event = margins.outcomes.nodes(edges)
    cumulative = np.interp(time[0], edges, np.append(0, np.cumsum(margins.outcomes.hazard)))
    noise_variance = multiplier**2 * len(scale) / SCORE_SHARE

    def variance(steepness: float) -> float:
        residuals = bounded_residuals(cumulative, event[0], steepness)
        slope = shares @ (residuals * (event[0] - cumulative))
        return float((margins.size * shares @ residuals**2 + noise_variance) / slope**2)

    return min(STEEPNESSES, key=variance)


def at_no_effect(margins: Margins, scale: UnitScale, steepness: float) -> Probe:
    fit = WorkingFit(
        centre=margins.means.tolist(),
        coef=[0.0] * len(scale),
        hazard=margins.outcomes.hazard.tolist(),
        steepness=steepness,
    )
    return Probe(
        projection=_projection(margins.means, scale.prior_sd),
        fit=fit,
        censoring_scores=_scaled(margins.outcomes.censoring_residuals()),
    )


def at_the_fit(study: Study, released: Released, steepness: float) -> dict[ScoreName, Probe]:
    """Return every probe that can follow ``released``, with residuals from the Cox model that it gives."""
    return _at_the_fit(study.model_dump_json(), released.model_dump_json(), steepness)


@lru_cache(maxsize=1)  # the sites of a simulation all ask in turn
def _at_the_fit(study: str, released: str, steepness: float) -> dict[ScoreName, Probe]:
    generator = Generator(
        Study.model_validate_json(study),
        [Released.model_validate_json(released)],
        np.random.default_rng(0),  # so that every party arrives at the same fit
        WORKING_ROWS,
    )
    scale = generator.scale
    [population] = generator.populations
    units = population.units
    outcomes = population.margins.outcomes
    labeller = generator.labeller()
    at_centre = labeller.life_tables(labeller.features(np.vstack([labeller.centre, units])), outcomes)
    effects = labeller.effects["linear"]
    fit = WorkingFit(
        centre=labeller.centre.tolist(),
        coef=(effects / labeller.sd).tolist(),
        hazard=at_centre.hazard[0].tolist(),
        steepness=steepness,
    )
    projection = _projection(labeller.centre, labeller.sd)
    if population.released.second_moments:
        whitening = _whitening(generator.dependence.correlation)
        projection = projection.model_copy(update={"whitening": whitening.tolist()})
    linear = Probe(projection=projection, fit=fit, censoring_scores=_scaled(outcomes.censoring_residuals()))
    probes: dict[ScoreName, Probe] = {
        "refined": linear,
        "final": linear,
        "drifting": Probe(projection=projection, cell_scores=_drift_scores(outcomes)),
    }
    if len(scale.numeric):
        fold_at = labeller.centre[scale.numeric]
        folded = _fitted_projection(abs(units[:, scale.numeric] - fold_at), 0.05)
        probes["curved"] = Probe(projection=folded, fold_at=fold_at.tolist(), fit=fit)
    if pairs := _strongest_pairs(effects, scale):
        multiplied = _fitted_projection(products(units - labeller.centre, pairs), 0.01)
        probes["interacting"] = Probe(projection=multiplied, pairs=pairs, fit=fit)
    return probes


def _projection(centre: Floats, sd: Floats) -> Projection:
    radius = RADIUS_PER_TERM * np.sqrt(len(centre))
    return Projection(centre=centre.tolist(), spread=sd.tolist(), radius=radius)


def _fitted_projection(columns: Floats, least_sd: float) -> Projection:
    return _projection(columns.mean(axis=0), np.maximum(columns.std(axis=0), least_sd))


def _whitening(correlation: Floats) -> Floats:
    """Return about correlation^(-1/2), so that the noise does not drown what sets close covariates apart."""
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    stretch = (eigenvalues + WHITENING_RIDGE) ** -0.5
    return np.asarray((eigenvectors * stretch / np.sqrt(np.mean(stretch**2 * eigenvalues))) @ eigenvectors.T)


def _strongest_pairs(effects: Floats, scale: UnitScale) -> list[tuple[int, int]]:
    """Pair the terms with the largest effects, one from each of a few covariates."""
    strongest = [int(block[abs(effects[block]).argmax()]) for block in scale.blocks]
    strongest.sort(key=lambda term: -abs(effects[term]))
    return list(itertools.combinations(sorted(strongest[:MOST_PAIRED_COVARIATES]), 2))


def _drift_scores(table: LifeTable) -> list[float]:
    """Return martingale residuals that set late events against early ones."""
    weights = table.bounded_weights(DRIFT_STEEPNESS)
    lateness = table.lateness()
    lateness -= np.average(lateness, weights=weights * table.cell_shares()[:INTERVALS] + 1e-12)
    return _scaled(table.martingale_residuals(weights * lateness))


def _scaled(residuals: Floats) -> list[float]:
    """Scale residuals to reach -1 or 1, since the noise is the same however little of that is used."""
    return [float(score) for score in residuals / max(abs(residuals).max(), 1e-9)]
