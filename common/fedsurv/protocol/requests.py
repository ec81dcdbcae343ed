"""The requests. Each is data: a few typed fields and perhaps weights, never code.

The shape of a reply follows from the request and the study alone. So it says nothing about a patient,
and can be checked on arrival.
"""

from enum import IntEnum
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from fedsurv.arrays import Shapes, shapes_of
from fedsurv.design.design import Encoder, Term
from fedsurv.models import gradient_learner_for
from fedsurv.models.adfed_steps import FOLDS
from fedsurv.models.model import Description
from fedsurv.schema import Schema
from fedsurv.stats.baseline import Grids, baseline_shapes
from fedsurv.stats.cox import final_shapes, newton_shapes
from fedsurv.stats.gene_sets import MAX_NETWORK_GENES
from fedsurv.stats.life_table import LIFE_TABLE_ROWS
from fedsurv.stats.validation import CALIBRATION_SUMS, MEASURES, RATIO_SUMS, RISK_BINS
from fedsurv.study import Categorical, Study
from fedsurv.tables.intake import Tally

WEIGHT_PREFIX = "weights."
SIZE, EVENTS, PERFORMANCE = "size", "events", "performance"


class Request(Schema):
    message_type: ClassVar[str]
    contents: ClassVar[str]  # what the reply holds, in plain words
    about_one_site: ClassVar[bool] = False  # otherwise the reply is a sum, and only its total is needed

    def weight_shapes(self, study: Study) -> Shapes:
        """The arrays that come with the request."""
        return {}

    def reply_shapes(self, study: Study) -> Shapes:
        return {}


class UploadRequest(Request):
    message_type = "query.upload"
    contents = "synthetic patients, with any noisy statistics that they were drawn from"
    about_one_site = True


class CountRequest(Request):
    message_type = "query.counts"
    contents = (
        "counts of patients, events and missing values, by level and by interval of the public time grid"
    )

    def reply_shapes(self, study: Study) -> Shapes:
        intervals = len(study.outcome.edges) - 1
        return {
            "held_out": (1,),
            "lost_before_horizon": (1,),
            "lacking_gene": (len(study.genes),),
            "tally": Tally.empty(study).counts.shape,
            "life_table": (LIFE_TABLE_ROWS, intervals),
            "ending": (study.stratum_count, intervals),
            **{
                f"holding.{position}": (len(covariate.levels) if isinstance(covariate, Categorical) else 1,)
                for position, covariate in enumerate(study.covariates.values())
            },
            **{
                f"life_table.{at}": (levels, LIFE_TABLE_ROWS, intervals)
                for at, levels in study.groupings.items()
            },
        }


class MomentRequest(Request):
    message_type = "query.moments"
    contents = "the sum and the sum of squares of each covariate"

    terms: list[Term]

    def reply_shapes(self, study: Study) -> Shapes:
        return dict.fromkeys(("observed", "total", "squares"), (len(self.terms),))


class LogRankRequest(Request):
    message_type = "query.log_rank"
    contents = "observed minus expected events by level, with their variance"

    levels: dict[NonNegativeInt, list[NonNegativeInt]]  # by the covariate's position

    def reply_shapes(self, study: Study) -> Shapes:
        excess: Shapes = {f"excess.{at}": (len(levels),) for at, levels in self.levels.items()}
        return excess | {f"variance.{at}": (len(levels), len(levels)) for at, levels in self.levels.items()}


class FittingRequest(Request):
    """Comes with the weights so far. ``edges`` are points of the study's public grid."""

    encoder: Encoder
    edges: list[float]

    def weight_shapes(self, study: Study) -> Shapes:
        learner = gradient_learner_for(study.method.model)
        return shapes_of(learner.initial_weights(self.encoder.width, np.array(self.edges), seed=0))


class TrainRequest(FittingRequest):
    """Each part of the reply is multiplied by the site's patients, so that the total gives their mean."""

    message_type = "train"
    contents = "model weights after local training, with the loss and the number of patients"

    seed: NonNegativeInt

    def reply_shapes(self, study: Study) -> Shapes:
        weights = {WEIGHT_PREFIX + name: shape for name, shape in self.weight_shapes(study).items()}
        return weights | dict.fromkeys(("patients", "loss", "idle"), (1,))


class DescentRequest(Request):
    """AdFed's round, for every fold and candidate at once. With one fold, every row is trained on."""

    message_type = "query.descent"
    contents = "model weights after local training, for each fold and candidate, with their losses"

    encoder: Encoder
    folds: Annotated[int, Field(ge=1, le=FOLDS)]
    columns: list[list[NonNegativeInt]] | None  # each fold's features, or None for all
    rates: Annotated[list[PositiveFloat], Field(min_length=1, max_length=100)]
    ridges: list[NonNegativeFloat]
    steps: PositiveInt

    def weight_shapes(self, study: Study) -> Shapes:
        return {
            "weights": (
                self.folds,
                1 + (len(self.columns[0]) if self.columns else self.encoder.width),
                len(self.rates),
            )
        }

    def reply_shapes(self, study: Study) -> Shapes:
        return self.weight_shapes(study) | {"patients": (self.folds,), "loss": (self.folds, len(self.rates))}


class ProductRequest(Request):
    message_type = "query.products"
    contents = "sums of products of the selected genes, for their correlations"

    genes: Annotated[list[NonNegativeInt], Field(max_length=MAX_NETWORK_GENES)]

    def reply_shapes(self, study: Study) -> Shapes:
        return {"products": (len(self.genes), len(self.genes))}


class NewtonRequest(FittingRequest):
    message_type = "query.newton"
    contents = "the Cox log-likelihood, score and information"

    def reply_shapes(self, study: Study) -> Shapes:
        return newton_shapes(len(self.encoder.terms))


class DiagnosticsRequest(FittingRequest):
    message_type = "query.diagnostics"
    contents = "sums of Cox residuals, for robust errors and the proportional hazards test"

    def reply_shapes(self, study: Study) -> Shapes:
        return final_shapes(len(self.encoder.terms))


class BaselineRequest(FittingRequest):
    message_type = "query.baseline"
    contents = "weighted events and time at risk by interval of the public time grid"

    grids: Grids

    def reply_shapes(self, study: Study) -> Shapes:
        return baseline_shapes(self.grids)


class ScoringRequest(Request):
    """Comes with a finished model."""

    model: Description
    held_out: bool

    def weight_shapes(self, study: Study) -> Shapes:
        return self.model.shapes


class RiskCountRequest(ScoringRequest):
    message_type = "query.risk_counts"
    contents = "counts of the scored patients, by predicted risk and by interval of the public time grid"

    def reply_shapes(self, study: Study) -> Shapes:
        return {"life_table": (LIFE_TABLE_ROWS, len(study.outcome.edges) - 1), "by_risk": (RISK_BINS,)}


class MeasuringRequest(ScoringRequest):
    # The censoring of all sites together, or None if too few patients reach the horizon.
    followed: tuple[list[float], list[float]] | None


class ValidationRequest(MeasuringRequest):
    message_type = "query.validation"
    contents = "sums for the C-index, AUC, Brier score and calibration"

    cuts: Annotated[list[int], Field(max_length=9)]

    def reply_shapes(self, study: Study) -> Shapes:
        return {"ratios": (len(MEASURES), RATIO_SUMS), "calibration": (len(self.cuts) + 1, CALIBRATION_SUMS)}


class Offer(IntEnum):
    WITHHELD = 0
    HAS_ZERO = 1  # may be released, but cannot hide another site's small count
    LARGE = 2


class OfferRequest(Request):
    message_type = "query.offer"
    contents = "which figures about this site alone are large enough to release"
    about_one_site = True

    held_out: bool

    def reply_shapes(self, study: Study) -> Shapes:
        return {"offers": (len(topic_shapes(study)),)}


class FiguresRequest(MeasuringRequest):
    message_type = "query.figures"
    contents = "this site's size, events, covariate summaries and performance, where no cell is small"
    about_one_site = True

    topics: list[str]

    def reply_shapes(self, study: Study) -> Shapes:
        return {topic: shape for topic, shape in topic_shapes(study).items() if topic in self.topics}


def covariate_topic(position: int) -> str:
    return f"covariate.{position}"


def topic_shapes(study: Study) -> Shapes:
    """A covariate's topic is its count per level, or its mean and standard deviation."""
    covariates = {
        covariate_topic(position): (len(covariate.levels) if isinstance(covariate, Categorical) else 2,)
        for position, covariate in enumerate(study.covariates.values())
    }
    return {SIZE: (1,), EVENTS: (1,), PERFORMANCE: (len(MEASURES), RATIO_SUMS), **covariates}


REQUESTS: dict[str, type[Request]] = {
    request.message_type: request
    for request in (
        UploadRequest,
        CountRequest,
        MomentRequest,
        TrainRequest,
        DescentRequest,
        ProductRequest,
        NewtonRequest,
        DiagnosticsRequest,
        BaselineRequest,
        LogRankRequest,
        RiskCountRequest,
        ValidationRequest,
        OfferRequest,
        FiguresRequest,
    )
}
