"""What a site computes for each request. Nothing else reads its patients."""

from dataclasses import dataclass

import numpy as np
from flwr.app import Message, RecordDict

from fedsurv import protocol
from fedsurv.arrays import Weights
from fedsurv.cohort import Cohort
from fedsurv.features import Moments, Term, all_terms
from fedsurv.models import learner_for
from fedsurv.models.base import LocalPlan, ProportionalLearner, TrainingSet
from fedsurv.protocol import ARRAYS, CONFIG, METRICS, ROUND, Refusal, Refused
from fedsurv.study import Categorical, FedProx, Rounds, Study, Syndsurv
from fedsurv.synthesis.upload import make_upload
from fedsurv.timegrid import HazardSums, sum_by_interval


@dataclass(frozen=True)
class Holding:
    """What a site answers from. Under syndsurv that is the finished upload, and no patient."""

    study: Study
    source: Cohort | bytes

    @staticmethod
    def prepare(study: Study, cohort: Cohort) -> "Holding":
        if isinstance(study.method, Syndsurv):
            return Holding(study, make_upload(study, cohort).model_dump_json().encode())
        return Holding(study, cohort)

    @property
    def cohort(self) -> Cohort:
        if not isinstance(self.source, Cohort):
            raise Refused(Refusal.NOT_IN_STUDY)
        return self.source


def upload(holding: Holding, message: Message) -> RecordDict:
    if not isinstance(holding.source, bytes):
        raise Refused(Refusal.NOT_IN_STUDY)
    return protocol.upload_content(holding.source)


def counts(holding: Holding, message: Message) -> RecordDict:
    study, cohort = holding.study, holding.cohort
    holders = []
    for cells, covariate in zip(cohort.values.T, study.covariates.values(), strict=True):
        known = cells[~np.isnan(cells)]
        if isinstance(covariate, Categorical):
            holders += np.bincount(known.astype(int), minlength=len(covariate.levels)).tolist()
        else:
            holders.append(len(known))
    ending = sum_by_interval(cohort.time, np.ones(len(cohort)), np.array(study.outcome.edges))
    return _sums({"events": np.array([cohort.event.sum()]), "ending": ending, "holding": np.array(holders)})


def moments(holding: Holding, message: Message) -> RecordDict:
    study, cohort = holding.study, holding.cohort
    terms = protocol.MomentRequest.read(message).terms
    _check_terms(study, terms)
    return _sums(vars(Moments.of(cohort.values, study.covariates, terms)))


def train(holding: Holding, message: Message) -> RecordDict:
    """Every setting comes from the site's own copy of the study, not from the request."""
    method, request = holding.study.method, protocol.TrainRequest.read(message)
    if not isinstance(method, Rounds):
        raise Refused(Refusal.NOT_IN_STUDY)
    round_number = message.content.config_records[CONFIG].get(ROUND)
    if not isinstance(round_number, int) or not 1 <= round_number <= method.rounds:
        raise Refused(Refusal.BAD_REQUEST)
    learner = learner_for(method.model)
    plan = LocalPlan(
        steps=method.local_steps,
        learning_rate=method.learning_rate or learner.learning_rate,
        ridge=method.ridge,
        proximal_mu=method.proximal_mu if isinstance(method, FedProx) else 0.0,
        seed=int(np.random.SeedSequence([request.seed, round_number]).generate_state(1)[0]),
    )
    result = learner.train_locally(*_model_inputs(holding, request, message), plan)
    figures = protocol.TrainFigures(len(holding.cohort), result.starting_loss, int(result.idle))
    return RecordDict({ARRAYS: protocol.array_record(result.weights), METRICS: figures.record()})


def baseline(holding: Holding, message: Message) -> RecordDict:
    weights, data = _model_inputs(holding, protocol.BaselineRequest.read(message), message)
    learner = learner_for(holding.study.method.model)
    if not isinstance(learner, ProportionalLearner):
        raise Refused(Refusal.NOT_IN_STUDY)
    log_risk = learner.log_risk(weights, data.features)
    return _sums(vars(HazardSums.of(log_risk, data.time, data.event, data.edges)))


OPERATIONS = {
    protocol.UploadRequest.message_type: upload,
    protocol.CountRequest.message_type: counts,
    protocol.MomentRequest.message_type: moments,
    protocol.TrainRequest.message_type: train,
    protocol.BaselineRequest.message_type: baseline,
}


def _sums(arrays: Weights) -> RecordDict:
    return RecordDict({ARRAYS: protocol.array_record(arrays)})


def _check_terms(study: Study, terms: list[Term]) -> None:
    if not terms or len(set(terms)) < len(terms) or not set(terms) <= set(all_terms(study.covariates)):
        raise Refused(Refusal.BAD_REQUEST)


def _model_inputs(
    holding: Holding, request: protocol.ModelRequest, message: Message
) -> tuple[Weights, TrainingSet]:
    study, cohort, encoder, edges = holding.study, holding.cohort, request.encoder, np.array(request.edges)
    _check_terms(study, encoder.terms)
    # A grid of the coordinator's choosing could be fine enough to single out one patient's time.
    on_public_grid = request.edges == sorted(
        {0.0, study.outcome.max_time, *set(request.edges) & set(study.outcome.edges)}
    )
    if not on_public_grid or encoder.clip:
        raise Refused(Refusal.BAD_REQUEST)
    expected = learner_for(study.method.model).initial_weights(len(encoder.terms), edges, seed=0)
    try:
        weights = protocol.read_arrays(message.content, protocol.shapes_of(expected))
    except ValueError as error:
        raise Refused(Refusal.BAD_REQUEST) from error
    return weights, TrainingSet(encoder(cohort.values), cohort.time, cohort.event, edges)
