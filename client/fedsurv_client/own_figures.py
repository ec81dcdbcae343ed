"""Figures about this site alone. No mask hides them, so each is released whole or not at all."""

from collections.abc import Sequence

import numpy as np

from fedsurv.arrays import Floats, Weights
from fedsurv.protocol.requests import EVENTS, PERFORMANCE, SIZE, Offer, covariate_topic, topic_shapes
from fedsurv.study import Categorical, Study
from fedsurv.tables.cohort import Cohort
from fedsurv_client.holding import Rows
from fedsurv_client.policy import Policy

# With this few distinct values, a mean and a standard deviation give back the count of each.
FEW_VALUES = 3


def level_counts(cells: Floats, covariate: Categorical) -> Floats:
    return np.bincount(cells[~np.isnan(cells)].astype(int), minlength=len(covariate.levels)).astype(
        np.float64
    )


def offers(study: Study, rows: Rows, policy: Policy, *, held_out: bool) -> dict[str, Offer]:
    def offer(counts: Sequence[float], enough: bool = True) -> Offer:
        if not enough or any(policy.is_small(count) for count in counts):
            return Offer.WITHHELD
        return Offer.LARGE if all(counts) else Offer.HAS_ZERO

    cohort, scored = rows.training, rows.scored(held_out)
    if len(cohort) < max(policy.min_cohort, policy.min_cell):
        return dict.fromkeys(topic_shapes(study), Offer.WITHHELD)
    events = int(cohort.event.sum())
    by_horizon = int(np.sum(scored.event & (scored.time <= study.outcome.horizon)))
    can_score = len(scored) >= policy.min_cohort and int(scored.event.sum()) >= policy.min_cell
    offered = {
        SIZE: Offer.LARGE,
        EVENTS: offer([events, len(cohort) - events]),
        PERFORMANCE: offer([by_horizon, len(scored) - by_horizon], can_score),
    }
    for position, covariate in enumerate(study.covariates.values()):
        cells = cohort.values[:, position]
        known = cells[~np.isnan(cells)]
        counts: list[float] = []
        if isinstance(covariate, Categorical):
            counts = level_counts(cells, covariate).tolist()
        elif len(distinct := np.unique(known, return_counts=True)[1]) <= FEW_VALUES:
            counts = distinct.tolist()
        if counts and len(known) < len(cells):
            counts.append(len(cells) - len(known))
        offered[covariate_topic(position)] = offer(counts, len(known) >= max(policy.min_cell, 2))
    return offered


def summaries(study: Study, cohort: Cohort, topics: list[str]) -> Weights:
    totals = {SIZE: len(cohort), EVENTS: cohort.event.sum()}
    released = {
        topic: np.array([total], dtype=np.float64) for topic, total in totals.items() if topic in topics
    }
    for position, covariate in enumerate(study.covariates.values()):
        if (topic := covariate_topic(position)) in topics:
            cells = cohort.values[:, position]
            released[topic] = (
                level_counts(cells, covariate)
                if isinstance(covariate, Categorical)
                else np.array([np.nanmean(cells), np.nanstd(cells, ddof=1)])
            )
    return released
