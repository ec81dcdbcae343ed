"""Figures about this site alone. No mask hides them, so each is released whole or not at all."""

from collections.abc import Iterable

import numpy as np

from fedsurv.arrays import Floats, Weights
from fedsurv.cohort import Cohort
from fedsurv.protocol.requests import EVENTS, PERFORMANCE, SIZE, covariate_topic
from fedsurv.study import Categorical, Study
from fedsurv_client.holding import Rows
from fedsurv_client.policy import Policy

# With this few distinct values, a mean and a standard deviation give back the count of each.
FEW_VALUES = 3


def level_counts(cells: Floats, covariate: Categorical) -> Floats:
    return np.bincount(cells[~np.isnan(cells)].astype(int), minlength=len(covariate.levels)).astype(
        np.float64
    )


def releasable(study: Study, rows: Rows, policy: Policy, *, held_out: bool) -> set[str]:
    def none_small(counts: Iterable[float]) -> bool:
        return not any(policy.is_small(count) for count in counts)

    cohort, scored = rows.training, rows.scored(held_out)
    if len(cohort) < max(policy.min_cohort, policy.min_cell):
        return set()
    able = {SIZE: True, EVENTS: none_small([cohort.event.sum(), (~cohort.event).sum()])}
    by_horizon = int(np.sum(scored.event & (scored.time <= study.outcome.horizon)))
    able[PERFORMANCE] = (
        len(scored) >= policy.min_cohort
        and scored.event.sum() >= policy.min_cell
        and none_small([by_horizon, len(scored) - by_horizon])
    )
    for position, covariate in enumerate(study.covariates.values()):
        cells = cohort.values[:, position]
        counts = np.unique(cells, return_counts=True)[1]
        counted = isinstance(covariate, Categorical) or len(counts) <= FEW_VALUES + np.isnan(cells).any()
        enough = np.sum(~np.isnan(cells)) >= max(policy.min_cell, 2)
        able[covariate_topic(position)] = enough and (not counted or none_small(counts))
    return {topic for topic, allowed in able.items() if allowed}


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
