"""Models that give a logit for an event in each interval, and a last one for outliving them all."""

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from fedsurv.arrays import Floats
from fedsurv.models.networks import Batch
from fedsurv.stats.curves import GridCurves


def negative_log_likelihood(logits: Tensor, batch: Batch) -> Tensor:
    """Return the mean loss for logits of shape (patients, intervals + 1), whose softmax is p.

    An event in interval k has the likelihood p_k. A patient censored after a share s of interval k has

        (1 - s) * p_k + sum_{j > k} p_j

    Yu et al. (2011) and Lee et al. (2018) count a censored patient as having survived the whole interval. On
    a coarse public grid that would inflate survival.
    """
    log_mass = logits.log_softmax(dim=1)
    mass = log_mass.exp()
    interval = batch.interval[:, None]
    later = mass.flip(1).cumsum(dim=1).flip(1).gather(1, interval + 1)
    surviving = later + (1 - batch.share_passed[:, None]) * mass.gather(1, interval)
    return -torch.where(batch.event[:, None], log_mass.gather(1, interval), (surviving + 1e-12).log()).mean()


def marginal_logits(survival: Floats, patients: int) -> Floats:
    """Return the logits (intervals + 1,) of a curve (intervals,), smoothed so that no mass is zero."""
    masses = -np.diff(survival, prepend=1, append=0)
    logits = np.log(masses + 1 / patients / len(masses))
    # The last bits of a logarithm differ between processors.
    return np.asarray(logits - logits.mean()).round(6)


def curves_of(logits: Floats, edges: Floats) -> GridCurves:
    """Turn logits (patients, intervals + 1) into survival at the edges: S(edge_k) = sum_{j >= k} p_j."""
    remaining = np.cumsum(softmax(logits, axis=1)[:, ::-1], axis=1)[:, ::-1]
    return GridCurves(edges, remaining / remaining[:, :1])
