"""FedAvg, FedProx and FedAdam. Flower's strategies are driven step by step, since ``start`` cannot resume."""

from flwr.app import Message
from flwr.serverapp import strategy as strategies

from fedsurv import protocol
from fedsurv.arrays import Weights
from fedsurv.models import learner_for
from fedsurv.models.base import Learner, ProportionalLearner
from fedsurv.models.model import Model
from fedsurv.progress import Progress
from fedsurv.study import FedAdam, FedProx, Rounds
from fedsurv.timegrid import HazardSums
from fedsurv_server.methods.base import Fitted
from fedsurv_server.methods.layout import agree_layout
from fedsurv_server.sites import Sites


def run_rounds(sites: Sites, seed: int, progress: Progress) -> Fitted:
    study, method = sites.study, sites.study.method
    assert isinstance(method, Rounds)
    progress("Rounds", 0, method.rounds)
    learner, layout = learner_for(method.model), agree_layout(sites)
    strategy = _strategy(method, learner)
    request = protocol.TrainRequest(encoder=layout.encoder, edges=layout.edges.tolist(), seed=seed)
    weights = learner.initial_weights(len(layout.encoder.terms), layout.edges, seed)

    losses = []
    for round_number in range(1, method.rounds + 1):
        weights, loss, idle_share = _one_round(sites, strategy, request, weights, round_number)
        losses.append(loss)
        progress("Rounds", round_number, method.rounds)

    if isinstance(learner, ProportionalLearner):
        sums = sites.total(protocol.BaselineRequest(encoder=request.encoder, edges=request.edges), weights)
        weights[learner.BASELINE] = HazardSums(**sums).cumulative_hazard(layout.edges)
    notices = list(layout.notices)
    if idle_share:
        notices.append(
            f"{idle_share:.1%} of patients are at sites without events, and inform only the baseline."
        )
    return Fitted(Model(study, layout.encoder, layout.edges, weights), losses, notices)


def _one_round(
    sites: Sites, strategy: strategies.FedAvg, request: protocol.TrainRequest, weights: Weights, number: int
) -> tuple[Weights, float, float]:
    shapes = protocol.shapes_of(weights)

    def checked(reply: Message) -> Message:
        protocol.read_arrays(reply.content, shapes)
        protocol.read_train_figures(reply.content)
        return reply

    messages = strategy.configure_train(
        number, protocol.array_record(weights), request.config(sites.study), sites.grid
    )
    arrays, figures = strategy.aggregate_train(number, list(sites.ask(messages, checked).values()))
    assert arrays is not None
    assert figures is not None
    loss, idle_share = figures["loss"], figures["idle"]
    assert isinstance(loss, float)
    assert isinstance(idle_share, float)
    return {name: array.numpy() for name, array in arrays.items()}, loss, idle_share


def _strategy(method: Rounds, learner: Learner) -> strategies.FedAvg:
    # Flower's default is to wait for a second node. ``Sites`` decides who must answer.
    if isinstance(method, FedAdam):
        eta = method.server_learning_rate or learner.server_learning_rate
        return strategies.FedAdam(min_train_nodes=1, min_available_nodes=1, eta=eta)
    if isinstance(method, FedProx):
        return strategies.FedProx(min_train_nodes=1, min_available_nodes=1, proximal_mu=method.proximal_mu)
    return strategies.FedAvg(min_train_nodes=1, min_available_nodes=1)
