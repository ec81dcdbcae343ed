"""What follows a fit: survival by group, validation at the sites, and figures by site."""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Weights
from fedsurv.inference.cox_tests import ChiSquare
from fedsurv.inference.validation import MEASURES, RISK_BINS, CalibrationGroup, Measured
from fedsurv.models.model import Model
from fedsurv.protocol import requests
from fedsurv.protocol.requests import EVENTS, PERFORMANCE, SIZE
from fedsurv.timegrid import merge_sparse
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
    events: int
    measures: dict[str, Measured]
    calibration: list[CalibrationGroup]


@dataclass(frozen=True)
class Assessment:
    census: Census
    levels: dict[int, list[int]]  # by covariate, those with enough patients for a curve
    log_rank: dict[int, ChiSquare]
    validation: Validation | None
    by_site: dict[str, Weights]  # the topics that each site released


def assess(sites: Sites, census: Census, model: Model) -> Assessment:
    common = {
        at: np.flatnonzero(census.holding(at) >= SMALLEST_CELL).tolist() for at in sites.study.groupings
    }
    levels = {at: codes for at, codes in common.items() if len(codes) > 1}
    sums = sites.total(requests.LogRankRequest(levels=levels)) if levels else {}
    log_rank = {at: ChiSquare.of(sums[f"excess.{at}"], sums[f"variance.{at}"]) for at in levels}

    held_out = census.held_out > 0
    validation = _validate(sites, model, held_out)
    topics = list(requests.topic_shapes(sites.study))
    offers = sites.each(dict.fromkeys(sites.names, requests.OfferRequest(held_out=held_out)))
    able = {topic: [name for name in offers if offers[name]["able"][at]] for at, topic in enumerate(topics)}
    shown = choose_releases(able, list(sites.traffic))
    wanted: dict[str, requests.Request] = {
        name: requests.FiguresRequest(
            model=model.description,
            held_out=held_out,
            topics=[topic for topic in topics if name in shown[topic]],
        )
        for name in shown[SIZE]
    }
    return Assessment(
        census, levels, log_rank, validation, sites.each(wanted, model.weights) if wanted else {}
    )


def choose_releases(able: dict[str, list[str]], everyone: list[str]) -> dict[str, list[str]]:
    """Whom to ask for each topic.

    Where a site withholds a small count, the total minus all other sites would give it back. So one site
    whose count is large is not asked either, and only the sum of the two can be worked out.
    """
    shown: dict[str, list[str]] = {}
    for topic in (SIZE, EVENTS, *(topic for topic in able if topic not in (SIZE, EVENTS))):
        # A topic would give away the one that it rests on, as the counts per level give the size.
        allowed = everyone if topic == SIZE else shown[EVENTS if topic == PERFORMANCE else SIZE]
        shown[topic] = [name for name in able[topic] if name in allowed]
        if len(able[topic]) < len(everyone) and shown[topic] == able[topic]:
            shown[topic] = shown[topic][:-1]
    return shown


def _validate(sites: Sites, model: Model, held_out: bool) -> Validation | None:
    counts = sites.total(requests.RiskCountRequest(model=model.description, held_out=held_out), model.weights)
    patients, events = round(counts["patients"][0]), round(counts["events"][0])
    if events < FEWEST_PATIENTS or patients < SMALLEST_CELL:
        return None
    size = max(counts["by_risk"].sum() / CALIBRATION_GROUPS, FEWEST_PER_CALIBRATION_GROUP)
    cuts = merge_sparse(np.arange(RISK_BINS + 1.0), counts["by_risk"], size)[1:-1].astype(int).tolist()
    sums = sites.total(
        requests.ValidationRequest(model=model.description, held_out=held_out, cuts=cuts), model.weights
    )
    measures = {name: Measured.of(row) for name, row in zip(MEASURES, sums["ratios"], strict=True)}
    groups = [CalibrationGroup.of(row) for row in sums["calibration"] if row[0] >= SMALLEST_CELL and row[2]]
    return Validation(held_out, patients, events, measures, groups)
