"""FedAvg, FedProx and FedAdam. Flower's strategies are driven step by step, since ``start`` cannot resume."""

from flwr.app import Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as strategies

from fedsurv.arrays import Weights
from fedsurv.errors import FedsurvError
from fedsurv.models import gradient_learner_for
from fedsurv.models.base import BASELINE, GradientLearner, ProportionalLearner
from fedsurv.models.model import Model
from fedsurv.protocol.records import ARRAYS, array_record, config_of
from fedsurv.protocol.requests import WEIGHT_PREFIX, TrainRequest
from fedsurv.study import FedAdam, FedProx, Rounds
from fedsurv_server.methods.base import Fitted
from fedsurv_server.methods.census import Census, fit_baseline
from fedsurv_server.sites import Sites


def run_rounds(sites: Sites, census: Census) -> Fitted:
    study, method, seed, edges = sites.study, sites.study.method, sites.job.seed, census.edges
    assert isinstance(method, Rounds)
    learner = gradient_learner_for(method.model)
    strategy = _strategy(method, learner)
    request = TrainRequest(encoder=census.encoder, edges=edges.tolist(), seed=seed)
    weights, losses = learner.initial_weights(census.encoder.width, edges, seed), []

    sites.job.progress("Rounds", 0, method.rounds)
    for number in range(1, method.rounds + 1):
        weights, means = _one_round(sites, strategy, request, weights, number)
        losses.append(float(means["loss"][0]))
        sites.job.progress("Rounds", number, method.rounds)

    if isinstance(learner, ProportionalLearner):
        edges, weights[BASELINE] = fit_baseline(sites, census, weights)
    notices = list(census.notices)
    if idle := means["idle"][0]:
        notices.append(f"{idle:.1%} of patients are at sites without events, and inform only the baseline.")
    return Fitted(Model(study, census.encoder, edges, weights), losses, notices)


def _one_round(
    sites: Sites, strategy: strategies.FedAvg, request: TrainRequest, weights: Weights, number: int
) -> tuple[Weights, Weights]:
    """Masks hide each site's reply, so the strategy is handed their total as if it came from one site."""
    message, *_ = strategy.configure_train(number, array_record(weights), config_of(request), sites.grid)
    total = sites.total_of(request, message.content)
    patients = float(total["patients"][0])
    if patients < 1 or patients % 1:
        raise FedsurvError(f"round {number} was not used: the sites' numbers of patients do not add up")
    means = {name: array / patients for name, array in total.items()}
    averaged = array_record({name: means[WEIGHT_PREFIX + name] for name in weights})
    combined = RecordDict({ARRAYS: averaged, "metrics": MetricRecord({strategy.weighted_by_key: patients})})
    arrays, _ = strategy.aggregate_train(number, [Message(combined, reply_to=message)])
    assert arrays is not None
    return {name: array.numpy() for name, array in arrays.items()}, means


def _strategy(method: Rounds, learner: GradientLearner) -> strategies.FedAvg:
    # Flower's default is to wait for a second node. ``Sites`` decides who must answer.
    if isinstance(method, FedAdam):
        eta = method.server_rate
        return strategies.FedAdam(min_train_nodes=1, min_available_nodes=1, eta=eta)
    if isinstance(method, FedProx):
        return strategies.FedProx(min_train_nodes=1, min_available_nodes=1, proximal_mu=method.proximal_mu)
    return strategies.FedAvg(min_train_nodes=1, min_available_nodes=1)
