"""The first two steps of every run but an upload: plain counts, then sums of the covariates.

The counts decide which levels and intervals hold enough patients for any other sum to be asked for.
"""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats, Weights
from fedsurv.design.design import Encoder, Moments, Term
from fedsurv.errors import InputError, some_of
from fedsurv.protocol.requests import BaselineRequest, CountRequest, MomentRequest
from fedsurv.stats.baseline import Grids, cumulative_hazards
from fedsurv.stats.timegrid import merge_sparse
from fedsurv.study import Numeric, Study
from fedsurv.tables.intake import Tally
from fedsurv_server.sites import Sites

# A sum over fewer patients than this, at all sites together, would describe them too closely.
FEWEST_PATIENTS = 5


@dataclass(frozen=True)
class Census:
    study: Study
    counts: Weights
    moments: Moments
    encoder: Encoder
    notices: list[str]

    @property
    def patients(self) -> int:
        return int(self.counts["ending"].sum())

    @property
    def events(self) -> int:
        return int(self.counts["life_table"][1].sum())

    @property
    def held_out(self) -> int:
        return int(self.counts["held_out"][0])

    @property
    def tally(self) -> Tally:
        return Tally(self.counts["tally"])

    def holding(self, position: int) -> Floats:
        """The patients at each level of a covariate, or with a known value of a numeric one."""
        return self.counts[f"holding.{position}"]

    @property
    def edges(self) -> Floats:
        if self.study.classifies:
            return np.array(self.study.horizon_edges)
        return merge_sparse(
            np.array(self.study.outcome.edges), self.counts["ending"].sum(axis=0), FEWEST_PATIENTS
        )

    @property
    def grids(self) -> Grids:
        public = np.array(self.study.outcome.edges)
        return [
            merge_sparse(public, ending, FEWEST_PATIENTS).tolist() if ending.sum() >= FEWEST_PATIENTS else []
            for ending in self.counts["ending"]
        ]


def take_census(sites: Sites) -> Census:
    study, counts = sites.study, sites.total(CountRequest())
    if any((part < 0).any() or (part % 1).any() for part in counts.values()):
        raise InputError("the sites' counts do not add up to whole numbers")
    if not counts["life_table"][1].any():
        raise InputError("no site has an event; check outcome.event_values")
    terms, notices = _common_terms(study, counts)
    is_shared = counts["lacking_gene"] == 0
    dropped = [gene for gene, shared in zip(study.genes, is_shared, strict=True) if not shared]
    if dropped and not is_shared.any():
        raise InputError(f"no gene is shared by all sites: some site lacks each of {some_of(dropped)}")
    if dropped:
        notices.append(
            f"Left out, since some site lacks them: {some_of(dropped)}. dropped-genes.csv lists them."
        )
    if study.classifies:
        if not counts["life_table"][-1][study.outcome.horizon_edge - 1]:
            raise InputError(
                "no patient is followed to outcome.horizon, so a logistic model cannot be fitted"
            )
        notices.append(
            f"{counts['lost_before_horizon'][0]:,.0f} training patients were censored before the horizon. "
            "They do not count as events; the others are weighted for them."
        )
    if not (terms or study.genes) or counts["ending"].sum(axis=1).max() < FEWEST_PATIENTS:
        raise InputError(
            f"nothing is left once levels and strata with under {FEWEST_PATIENTS} patients are dropped"
        )
    moments = Moments(**sites.total(MomentRequest(terms=terms)))
    census = Census(
        study,
        counts,
        moments,
        Encoder.from_moments(moments, study.covariates, terms).with_genes(is_shared),
        notices,
    )
    merged, public = len(census.edges) - 1, len(study.outcome.edges) - 1
    if merged < public and not study.classifies:
        notices.append(
            f"The model's time grid went from {public} intervals to {merged}, "
            f"so that follow-up ends for at least {FEWEST_PATIENTS} patients in each."
        )
    if any(0 < ending.sum() < FEWEST_PATIENTS for ending in counts["ending"]):
        notices.append(
            f"Strata with fewer than {FEWEST_PATIENTS} patients predict with the others' mean baseline."
        )
    return census


def fit_baseline(sites: Sites, census: Census, weights: Weights) -> tuple[Floats, Floats]:
    """The edges, and each stratum's cumulative hazard at them. All sites share it."""
    grids = census.grids
    edges = np.unique(np.concatenate([grid for grid in grids if grid]))
    sums = sites.total(
        BaselineRequest(encoder=census.encoder, edges=census.edges.tolist(), grids=grids), weights
    )
    return edges, cumulative_hazards(sums, grids, edges)


def _common_terms(study: Study, counts: Weights) -> tuple[list[Term], list[str]]:
    terms, notices, too_few = [], [], f"fewer than {FEWEST_PATIENTS} patients"
    for position, (column, covariate) in enumerate(study.covariates.items()):
        common = np.flatnonzero(counts[f"holding.{position}"] >= FEWEST_PATIENTS).tolist()
        if position in study.strata:
            continue
        if isinstance(covariate, Numeric):
            terms += [Term(covariate=position)] * len(common)
            notices += [] if common else [f"{column!r} is left out of the model: it is known for {too_few}."]
            continue
        terms += [Term(covariate=position, level=code) for code in common[1:]]
        if len(common) < 2:
            notices.append(f"{column!r} is left out of the model: all levels but one have {too_few}.")
        elif rare := [level for code, level in enumerate(covariate.levels) if code not in common]:
            notices.append(
                f"In {column!r}, {too_few} have {' or '.join(map(repr, rare))}. "
                f"They are counted with the reference level, {covariate.levels[common[0]]!r}."
            )
    return terms, notices
