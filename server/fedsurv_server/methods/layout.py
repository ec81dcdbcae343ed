"""The time grid and the features that all sites will use, settled from totals before training."""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.errors import InputError
from fedsurv.features import Encoder, Moments, Term
from fedsurv.protocol import CountRequest, MomentRequest
from fedsurv.study import Covariates, Numeric
from fedsurv.timegrid import merge_sparse
from fedsurv_server.sites import Sites

# A sum over fewer patients than this, at all sites together, would describe them too closely.
FEWEST_PATIENTS = 5


@dataclass(frozen=True)
class Layout:
    encoder: Encoder
    edges: Floats
    notices: list[str]


def agree_layout(sites: Sites) -> Layout:
    study = sites.study
    counts = sites.total(CountRequest())
    if not counts["events"].sum():
        raise InputError("no site has an event, so no model can be fitted; check outcome.event_values")
    public = np.array(study.outcome.edges)
    edges = merge_sparse(public, counts["ending"], FEWEST_PATIENTS)
    terms, notices = _common_terms(study.covariates, counts["holding"])
    if not terms:
        raise InputError(
            f"no covariate is left once those held by under {FEWEST_PATIENTS} patients are dropped"
        )
    if len(edges) < len(public):
        notices.append(
            f"The time grid went from {len(public) - 1} intervals to {len(edges) - 1}, "
            f"so that follow-up ends for at least {FEWEST_PATIENTS} patients in each."
        )
    moments = Moments(**sites.total(MomentRequest(terms=terms)))
    return Layout(Encoder.from_moments(moments, study.covariates, terms), edges, notices)


def _common_terms(covariates: Covariates, holding: Floats) -> tuple[list[Term], list[str]]:
    terms, notices, is_common = [], [], iter(holding >= FEWEST_PATIENTS)
    too_few = f"fewer than {FEWEST_PATIENTS} patients"
    for position, (column, covariate) in enumerate(covariates.items()):
        if isinstance(covariate, Numeric):
            if next(is_common):
                terms.append(Term(covariate=position))
            else:
                notices.append(f"{column!r} is known for {too_few}, and is left out of the model.")
            continue
        common = [code for code in range(len(covariate.levels)) if next(is_common)]
        terms += [Term(covariate=position, level=code) for code in common[1:]]
        if len(common) < 2:
            notices.append(
                f"{column!r} is left out of the model: at most one level has {FEWEST_PATIENTS} patients."
            )
        elif rare := [level for code, level in enumerate(covariate.levels) if code not in common]:
            notices.append(
                f"In {column!r}, {too_few} have {' or '.join(map(repr, rare))}. "
                f"They are counted with the reference level, {covariate.levels[common[0]]!r}."
            )
    return terms, notices
