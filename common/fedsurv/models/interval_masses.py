"""Models that give a logit for an event in each interval, and a last one for outliving them all."""

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from fedsurv.arrays import Floats
from fedsurv.models.base import TrainingSet
from fedsurv.models.networks import Batch
from fedsurv.stats.curves import GridCurves
from fedsurv.stats.timegrid import kaplan_meier


def negative_log_likelihood(logits: Tensor, batch: Batch) -> Tensor:
    """Per patient.

    The papers count a censored patient as having survived the whole interval. On a coarse public grid
    that inflates survival, so here they are credited with the part for which they were followed.
    """
    log_mass = logits.log_softmax(dim=1)
    mass, rows = log_mass.exp(), torch.arange(len(batch))
    later = mass.flip(1).cumsum(dim=1).flip(1)[rows, batch.interval + 1]
    surviving = later + (1 - batch.share_passed) * mass[rows, batch.interval]
    return -torch.where(batch.event, log_mass[rows, batch.interval], (surviving + 1e-12).log()).mean()


def marginal_logits(data: TrainingSet) -> Floats:
    """Those of the Kaplan-Meier curve."""
    survival = kaplan_meier(data.time, data.event, data.edges[1:])
    logits = np.log(-np.diff(survival, prepend=1, append=0) + 1 / len(data) / len(data.edges))
    return np.asarray(logits - logits.mean())


def curves_of(logits: Floats, edges: Floats) -> GridCurves:
    remaining = np.cumsum(softmax(logits, axis=1)[:, ::-1], axis=1)[:, ::-1]
    return GridCurves(edges, remaining / remaining[:, :1])
