"""Each arm's curve by standardising: the model's mean prediction, had every patient been in that arm.

Its variance adds the delta method's over the model (Gail and Byar 1986) to that of a mean over patients.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedsurv.analyses.sample import Sample
from fedsurv.analyses.treatment.arms import ARMS
from fedsurv.analyses.treatment.curves import AdjustedCurves, Summaries, pooled
from fedsurv.arrays import Floats, blocks
from fedsurv.models.base import BASELINE
from fedsurv.models.hazards import COVARIANCE, MEAN, RISE, Hazards
from fedsurv.models.model import Model
from fedsurv.protocol.analysis import Procedure, total_of
from fedsurv.protocol.query import Sum, require
from fedsurv.protocol.site import Site
from fedsurv.stats.incidence import from_hazards, midway
from fedsurv.stats.response import EVENT
from fedsurv.stats.timegrid import interval_of, running_totals


@dataclass(frozen=True)
class StandardisedSums:
    """Over the patients. The slopes are those of their summaries."""

    summaries: Floats  # (arms, summaries)
    squares: Floats  # (3, summaries): in each arm, and of the difference
    by_term: Floats  # (arms, causes, summaries, terms): the slopes by the coefficients, at a fixed baseline
    by_interval: Floats  # (arms, causes, strata, summaries, intervals): by the log of the baseline's steps


@dataclass(frozen=True)
class StandardisedQuery(Sum[StandardisedSums]):
    """Under multiple imputation it is the mean over the completed tables."""

    kind = "query.standardised"
    sentence = "sums of the risks that the model predicts in each arm, with their squares and derivatives"

    sample: Sample
    model: Model

    @cached_property
    def nobody(self) -> Hazards:
        return self._hazards(np.zeros((0, len(self.model.study.covariates))))

    @cached_property
    def summaries(self) -> Summaries:
        edges = self.nobody.edges
        points = np.searchsorted(edges, self.sample.grid.model_edges)
        return Summaries(edges, points, self.model.study.outcome.all_horizons, steps=False)

    def blank(self) -> StandardisedSums:
        summaries, edges = self.summaries.weights.shape
        each = len(ARMS), len(self.nobody.causes)
        return StandardisedSums(
            np.zeros((len(ARMS), summaries)),
            np.zeros((3, summaries)),
            np.zeros((*each, summaries, self.model.design.width)),
            np.zeros((*each, self.model.study.stratum_count, summaries, edges - 1)),
        )

    def compute(self, site: Site) -> StandardisedSums:
        sums = self.blank()
        for table in range(self.sample.tables):
            values = self.sample.values(site, table).copy()
            for rows in blocks(len(values)):
                by_arm = []
                for arm in ARMS:
                    values[rows, self.model.study.treatment] = arm
                    by_arm.append(self._add_arm(sums, arm, self._hazards(values[rows])))
                sums.squares[:] += np.sum(np.square([*by_arm, by_arm[1] - by_arm[0]]), axis=1)
        return StandardisedSums(*(part / self.sample.tables for part in vars(sums).values()))

    def check(self, total: StandardisedSums) -> None:
        require(total.summaries >= -1e-6, "risks are not negative")

    def _hazards(self, values: Floats) -> Hazards:
        return self.model.hazards(values, np.array(self.model.study.outcome.all_horizons))

    def _add_arm(self, sums: StandardisedSums, arm: int, hazards: Hazards) -> Floats:
        """Gives each patient's summaries.

        The slope of the risk F at an edge by a hazard in an earlier interval is ``direct`` there, minus F.
        """
        weights = self.summaries.weights
        own, *other = by_cause = [hazards.hazard(cause) for cause in hazards.causes]
        subdistribution = hazards.subdistribution
        event_free, risk = from_hazards(own, sum(other, 0 * own), subdistribution=subdistribution)
        directs = [np.ones(own.shape)] if subdistribution else [midway(event_free + risk), midway(risk)]
        earlier = np.tri(risk.shape[1], own.shape[1], -1)  # (edges, intervals)
        for cause, (hazard, direct) in enumerate(zip(by_cause, directs, strict=False)):
            for period, features in enumerate(hazards.features):
                within = hazard * (hazards.period == period)
                slopes = running_totals(direct * within) - risk * running_totals(within)
                sums.by_term[arm, cause] += weights @ (slopes.T @ features)
            for stratum in self.sample.by_cause[EVENT].events:
                rows = hazards.stratum == stratum
                slopes = np.sum((direct * hazard)[rows], axis=0) - risk[rows].T @ hazard[rows]
                sums.by_interval[arm, cause, stratum] += weights @ (slopes * earlier)
        summaries: Floats = risk @ weights.T
        sums.summaries[arm] += summaries.sum(axis=0)
        return summaries


def standardised_curves(sample: Sample, model: Model) -> Procedure[AdjustedCurves]:
    query = StandardisedQuery(sample, model)
    total = yield from total_of(query)
    patients = sample.patients
    contrasts = np.array([[1, 0], [0, 1], [-1, 1]])
    means = contrasts @ total.summaries / patients
    variances = (total.squares / patients - means**2) / patients
    by_term, by_interval = (
        np.tensordot(contrasts, part, 1) / patients for part in (total.by_term, total.by_interval)
    )
    nobody = query.nobody
    interval = interval_of(nobody.edges[1:], model.edges)
    for place, cause in enumerate(nobody.causes):
        if cause + COVARIANCE not in model.weights:
            variances *= np.nan
            continue
        steps = np.diff(
            [np.interp(nobody.edges, model.edges, own) for own in model.weights[cause + BASELINE]]
        )
        relative = np.nan_to_num(model.weights[cause + RISE][:, interval]) / np.where(
            steps > 0, steps, np.inf
        )
        slopes = by_term[:, place] - np.einsum(
            "csqk,skp->cqp", by_interval[:, place], model.weights[cause + MEAN][:, interval]
        )
        variances += np.einsum("csqk,sk->cq", by_interval[:, place] ** 2, relative)
        variances += np.sum(slopes @ model.weights[cause + COVARIANCE] * slopes, axis=2)
    summaries = query.summaries
    shared = slice(len(summaries.points), None)
    return AdjustedCurves(
        [summaries.edges[summaries.points]] * 2,
        [np.ones(len(summaries.points), dtype=bool)] * 2,
        summaries.horizons,
        [pooled(means[[arm]], variances[[arm]]) for arm in ARMS],
        pooled(means[2:, shared], variances[2:, shared]),
    )
