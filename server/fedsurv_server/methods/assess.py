"""What follows a fit: survival by group, validation at the sites, and figures by site."""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats, Weights
from fedsurv.models.model import Model
from fedsurv.protocol import requests
from fedsurv.protocol.requests import EVENTS, PERFORMANCE, SIZE
from fedsurv.stats import gene_sets
from fedsurv.stats.censoring import censoring_survival
from fedsurv.stats.cox_tests import ChiSquare
from fedsurv.stats.timegrid import merge_sparse
from fedsurv.stats.validation import MEASURES, RISK_BINS, CalibrationGroup, Measured
from fedsurv.study import Study
from fedsurv_server.methods.census import FEWEST_PATIENTS, Census
from fedsurv_server.sites import Sites

# The smallest count, other than zero, that a report shows for all sites together.
SMALLEST_CELL = 10
CALIBRATION_GROUPS = 10
FEWEST_PER_CALIBRATION_GROUP = 40


@dataclass(frozen=True)
class Validation:
    held_out: bool
    patients: int
    at_horizon: int  # the patients of those sites whose follow-up reaches it
    measures: dict[str, Measured]
    calibration: list[CalibrationGroup]


@dataclass(frozen=True)
class Assessment:
    census: Census
    levels: dict[int, list[int]]  # by covariate, those with enough patients for a curve
    log_rank: dict[int, ChiSquare]
    validation: Validation | None
    by_site: dict[str, Weights]  # the topics that each site released
    modules: dict[str, int]  # by gene


def assess(sites: Sites, census: Census, model: Model) -> Assessment:
    common = {
        at: np.flatnonzero(census.holding(at) >= SMALLEST_CELL).tolist() for at in sites.study.groupings
    }
    levels = {at: codes for at, codes in common.items() if len(codes) > 1}
    sums = sites.total(requests.LogRankRequest(levels=levels)) if levels else {}
    log_rank = {at: ChiSquare.of(sums[f"excess.{at}"], sums[f"variance.{at}"]) for at in levels}

    found = _modules(sites, model) if model.genes else {}
    held_out = census.held_out > 0
    counts = sites.total(requests.RiskCountRequest(model=model.description, held_out=held_out), model.weights)
    followed = _followed(sites.study, counts["life_table"])
    scoring = requests.MeasuringRequest(model=model.description, held_out=held_out, followed=followed)
    validation = _validate(sites, model, scoring, counts)
    topics = list(requests.topic_shapes(sites.study))
    offers = sites.each(dict.fromkeys(sites.names, requests.OfferRequest(held_out=held_out)))
    by_topic = {
        topic: {name: offers[name]["offers"][at] for name in offers} for at, topic in enumerate(topics)
    }
    shown = choose_releases(by_topic, sites.everyone)
    wanted: dict[str, requests.Request] = {
        name: requests.FiguresRequest(
            **dict(scoring),
            topics=[topic for topic in topics if name in shown[topic]],
        )
        for name in shown[SIZE]
    }
    return Assessment(
        census, levels, log_rank, validation, sites.each(wanted, model.weights) if wanted else {}, found
    )


def choose_releases(offers: dict[str, dict[str, float]], everyone: list[str]) -> dict[str, list[str]]:
    """Whom to ask for each topic.

    Where a site withholds a small count, the total minus all other sites would give it back. So one site
    whose counts are all large is not asked either, and only the sum of the two can be worked out.
    """
    shown: dict[str, list[str]] = {}
    for topic in (SIZE, EVENTS, *(topic for topic in offers if topic not in (SIZE, EVENTS))):
        # A topic would give away the one that it rests on, as the counts per level give the size.
        allowed = everyone if topic == SIZE else shown[EVENTS if topic == PERFORMANCE else SIZE]
        able = [name for name in everyone if offers[topic].get(name)]
        large = [name for name in able if offers[topic][name] == requests.Offer.LARGE]
        shown[topic] = [name for name in able if name in allowed]
        if len(able) < len(everyone) and set(large) <= set(shown[topic]):
            shown[topic] = [name for name in shown[topic] if large and name != large[-1]]
    return shown


def _modules(sites: Sites, model: Model) -> dict[str, int]:
    size = abs(model.weights["coef"][len(model.encoder.terms) :])
    largest = np.argsort(-size, kind="stable")[: min(np.count_nonzero(size), gene_sets.MAX_NETWORK_GENES)]
    if len(largest) < gene_sets.SMALLEST_MODULE:
        return {}
    products = sites.total(requests.ProductRequest(genes=model.encoder.kept_genes[largest].tolist()))[
        "products"
    ]
    return {
        model.genes[at]: int(module) for at, module in zip(largest, gene_sets.modules(products), strict=True)
    }


def _followed(study: Study, life_table: Floats) -> tuple[list[float], list[float]] | None:
    reaching = life_table[-1][study.outcome.horizon_edge - 1]
    if reaching < FEWEST_PATIENTS or study.outcome.entry:
        return None
    after_start, up_to_end = censoring_survival(life_table).tolist()
    return after_start, up_to_end


def _validate(
    sites: Sites, model: Model, scoring: requests.MeasuringRequest, counts: Weights
) -> Validation | None:
    patients, events = round(counts["by_risk"].sum()), round(counts["life_table"][1].sum())
    if events < FEWEST_PATIENTS or patients < SMALLEST_CELL:
        return None
    size = max(patients / CALIBRATION_GROUPS, FEWEST_PER_CALIBRATION_GROUP)
    cuts = merge_sparse(np.arange(RISK_BINS + 1.0), counts["by_risk"], size)[1:-1].astype(int).tolist()
    sums = sites.total(requests.ValidationRequest(**dict(scoring), cuts=cuts), model.weights)
    measures = {name: Measured.of(row) for name, row in zip(MEASURES, sums["ratios"], strict=True)}
    groups = [CalibrationGroup.of(row) for row in sums["calibration"] if row[0] >= SMALLEST_CELL and row[2]]
    at_horizon = round(sums["calibration"][:, 0].sum())
    return Validation(scoring.held_out, patients, at_horizon, measures, groups)
