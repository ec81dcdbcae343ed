"""Whether a request stays within the study that the site approved."""

import numpy as np

from fedsurv.design.design import Encoder, Term, all_terms
from fedsurv.protocol import requests
from fedsurv.protocol.plan import Task
from fedsurv.protocol.refusals import Refusal, Refused
from fedsurv.study import AdFed, Study


def check_request(task: Task, request: requests.Request) -> None:
    """Refuse a request that reaches beyond the study's columns, grid or model."""
    study, fits = task.study, True
    if isinstance(request, requests.MomentRequest):
        fits = _are_study_terms(study, request.terms)
    elif isinstance(request, requests.LogRankRequest):
        allowed = study.groupings
        fits = all(
            levels == sorted(set(levels) & set(range(allowed.get(at, 0))))
            for at, levels in request.levels.items()
        )
    elif isinstance(request, requests.ProductRequest):
        fits = max(request.genes, default=0) < len(study.genes)
    elif isinstance(request, requests.DescentRequest):
        assert isinstance(study.method, AdFed)
        fits = _is_study_encoder(study, request.encoder) and request.steps <= study.method.local_steps
        fits &= len(request.rates) == len(request.ridges)
        if request.columns:
            fits &= (
                len(request.columns) == request.folds
                and np.max(request.columns, initial=0) < request.encoder.width
            )
    elif isinstance(request, requests.FittingRequest):
        fits = _is_study_encoder(study, request.encoder)
        fits &= _is_on_public_grid(study, request.edges)
    elif isinstance(request, requests.ScoringRequest):
        model = request.model
        fits = model.hash == task.model if task.model else model.study == study
        fits &= _are_study_terms(study, model.encoder.terms)
    if isinstance(request, requests.BaselineRequest):
        fits &= len(request.grids) == study.stratum_count
        fits &= all(_is_on_public_grid(study, edges) for edges in request.grids if edges)
    if not fits:
        raise Refused(Refusal.BAD_REQUEST)


def _are_study_terms(study: Study, terms: list[Term]) -> bool:
    return len(terms) == len(set(terms) & set(all_terms(study.covariates)))


def _is_study_encoder(study: Study, encoder: Encoder) -> bool:
    return _are_study_terms(study, encoder.terms) and encoder.genes == len(study.genes) and not encoder.clip


def _is_on_public_grid(study: Study, edges: list[float]) -> bool:
    """A grid of the coordinator's choosing could be fine enough to single out one patient's time."""
    return edges == sorted({0.0, study.outcome.max_time} | set(edges) & set(study.outcome.edges))
