"""The first two steps of every run but an upload: plain counts, then sums of the covariates.

The counts decide which levels and intervals hold enough patients for any other sum to be asked for.
"""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.design.design import Design
from fedsurv.design.moments import Moments
from fedsurv.design.terms import Indicator, Number, Term, stratum_of, term_bounds
from fedsurv.errors import InputError, some_of
from fedsurv.protocol.analysis import Procedure, total_of
from fedsurv.protocol.layout import flatten
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.query import Sum, require, require_counts
from fedsurv.protocol.site import Site
from fedsurv.stats.baseline import Grids
from fedsurv.stats.censoring import failed_and_lost
from fedsurv.stats.life_table import LifeTable
from fedsurv.stats.timegrid import interval_of, merge_sparse
from fedsurv.study import Categorical, Covariate, Numeric, Study
from fedsurv.tables.grid import MAX_ROWS
from fedsurv.tables.intake import Tally

# A sum over fewer patients than this, at all sites together, would describe them too closely.
FEWEST_PATIENTS = 5
# The smallest count, other than zero, that a report shows for all sites together.
SMALLEST_CELL = 10


@dataclass(frozen=True)
class Counts:
    """Of the training rows, unless the name says otherwise. Covariates are given by position."""

    held_out: float
    lost_before_horizon: float
    sites_lacking_gene: Floats  # (genes,)
    tally: Tally
    life_table: LifeTable
    ending: Floats  # (strata, intervals): those whose follow-up ends there
    known: dict[int, Floats]  # the patients at each level, or with a known value of a number
    life_tables: dict[int, dict[int, LifeTable]]  # by covariate and level

    @property
    def patients(self) -> int:
        return int(self.ending.sum())

    @property
    def events(self) -> int:
        return int(self.life_table.events.sum())


@dataclass(frozen=True)
class CountQuery(Sum[Counts]):
    kind = "query.counts"
    sentence = (
        "counts of patients, events and missing values, by level and by interval of the public time grid"
    )

    study: Study
    sites: int

    def blank(self) -> Counts:
        study = self.study
        intervals = len(study.outcome.edges) - 1
        return Counts(
            held_out=0.0,
            lost_before_horizon=0.0,
            sites_lacking_gene=np.zeros(len(study.genes)),
            tally=Tally.empty(study),
            life_table=LifeTable.zeros(intervals),
            ending=np.zeros((study.stratum_count, intervals)),
            known={at: known_counts(np.zeros(0), each) for at, each in enumerate(study.covariates.values())},
            life_tables={
                at: dict.fromkeys(range(levels), LifeTable.zeros(intervals))
                for at, levels in study.groupings.items()
            },
        )

    def compute(self, site: Site) -> Counts:
        study = self.study
        cohort = site.rows.training
        edges = np.array(study.outcome.edges)
        ending = np.zeros((study.stratum_count, len(edges) - 1))
        np.add.at(ending, (stratum_of(study, cohort.values), interval_of(cohort.time, edges)), 1)
        life_tables = {}
        for at, levels in study.groupings.items():
            response, codes = site.rows.by_time(at)
            life_tables[at] = {
                level: LifeTable.of(response[codes == level], edges) for level in range(levels)
            }
        return Counts(
            held_out=len(site.rows.held_out),
            lost_before_horizon=failed_and_lost(cohort.response, study.outcome.horizon)[1].sum(),
            sites_lacking_gene=np.isnan(cohort.values[0, len(study.covariates) :]).astype(np.float64),
            tally=site.rows.tally,
            life_table=LifeTable.of(cohort.response, edges),
            ending=ending,
            known={
                at: known_counts(cohort.values[:, at], each)
                for at, each in enumerate(study.covariates.values())
            },
            life_tables=life_tables,
        )

    def check(self, total: Counts) -> None:
        require_counts(total)
        patients = total.patients
        overall = flatten(total.life_table)
        require(1 <= patients <= self.sites * MAX_ROWS, "each site has one table of patients")
        require(total.sites_lacking_gene <= self.sites, "no more sites lack a gene than there are")
        require(np.append(overall, total.lost_before_horizon) <= patients, "no count is above the patients")
        require(total.life_table.events <= total.ending.sum(axis=0), "an event ends a patient's follow-up")
        required = self.study.required
        for at, known in total.known.items():
            require(known.sum() == patients if at in required else known.sum() <= patients, "levels add up")
        for tables in total.life_tables.values():
            require(sum(map(flatten, tables.values())) <= overall, "groups add up to no more than everyone")


@dataclass(frozen=True)
class MomentQuery(Sum[Moments]):
    kind = "query.moments"
    sentence = "the sum and the sum of squares of each covariate"

    study: Study
    terms: list[Term]
    counts: Counts | None  # if they are of the same sites

    def blank(self) -> Moments:
        return Moments.zeros(len(self.terms))

    def compute(self, site: Site) -> Moments:
        return Moments.of(site.rows.training.values, self.study.covariates, self.terms)

    def check(self, total: Moments) -> None:
        """Values in [a, b] with mean m have a variance from 0 to (m - a) (b - m)."""
        require_counts(total.observed)
        covariates = self.study.covariates
        low, high = term_bounds(covariates, self.terms)
        ranges = np.array([term.bounds(covariates).range for term in self.terms]).reshape(-1, 2)
        least, most = (ranges.T - low) / (high - low)
        known = total.observed > 0
        mean = total.total / np.maximum(total.observed, 1)
        mean_square = total.squares / np.maximum(total.observed, 1)
        variance = mean_square - mean * mean
        margin = 1e-9 * (1 + abs(mean_square) + abs(mean) * (most - least))
        possible = (variance >= -margin) & (variance <= (mean - least) * (most - mean) + margin)
        require(np.where(known, possible, (mean == 0) & (mean_square == 0)), "values lie within their range")
        for place, term in enumerate(self.terms if self.counts else ()):
            assert self.counts
            levels = self.counts.known[term.covariate]
            agrees = total.observed[place] == levels.sum()
            if term.level is not None:
                agrees &= total.total[place] == total.squares[place] == levels[term.level]
            require(agrees, "the sums of the covariates agree with the counts")


@dataclass(frozen=True)
class Census:
    study: Study
    counts: Counts
    moments: Moments
    design: Design
    notices: list[str]
    same_sites: bool  # whether every later total is of the sites that were counted

    @property
    def edges(self) -> Floats:
        """The model's time grid."""
        if self.study.classifies:
            return np.array(self.study.horizon_edges)
        return _merged(self.study, self.counts.ending.sum(axis=0))

    @property
    def grids(self) -> Grids:
        by_stratum = enumerate(self.counts.ending)
        return {
            at: _merged(self.study, ending) for at, ending in by_stratum if ending.sum() >= FEWEST_PATIENTS
        }

    def require_patients(self, patients: float) -> None:
        require_counts(patients)
        require(
            patients == self.counts.patients if self.same_sites else patients > 0, "its patients were counted"
        )


def take_census(plan: Plan, sites: int, *, keeps_its_sites: bool) -> Procedure[Census]:
    study = plan.study
    same_sites = keeps_its_sites or plan.fewest_sites(sites) == sites
    counts = yield from total_of(CountQuery(study, sites))
    if not counts.events:
        raise InputError("no site has an event; check outcome.event_values")
    terms, notices = _common_terms(study, counts)
    notices += _gene_notices(study, counts) + _horizon_notices(study, counts)
    if not (terms or study.genes) or counts.ending.sum(axis=1).max() < FEWEST_PATIENTS:
        raise InputError(
            f"nothing is left once levels and strata with under {FEWEST_PATIENTS} patients are dropped"
        )
    moments = yield from total_of(MomentQuery(study, terms, counts if same_sites else None))
    design = Design.of(terms, moments, study.covariates, counts.sites_lacking_gene == 0)
    return Census(study, counts, moments, design, notices + _grid_notices(study, counts), same_sites)


def known_counts(cells: Floats, covariate: Covariate) -> Floats:
    """The patients at each level, or with a known value of a number."""
    known = cells[~np.isnan(cells)]
    if isinstance(covariate, Categorical):
        return np.bincount(known.astype(int), minlength=len(covariate.levels)).astype(np.float64)
    return np.array([len(known)], dtype=np.float64)


def _merged(study: Study, ending: Floats) -> Floats:
    return merge_sparse(np.array(study.outcome.edges), ending, FEWEST_PATIENTS)


def _common_terms(study: Study, counts: Counts) -> tuple[list[Term], list[str]]:
    terms: list[Term] = []
    notices = []
    too_few = f"fewer than {FEWEST_PATIENTS} patients"
    strata = study.strata
    for position, (column, covariate) in enumerate(study.covariates.items()):
        common = np.flatnonzero(counts.known[position] >= FEWEST_PATIENTS).tolist()
        if position in strata:
            continue
        if isinstance(covariate, Numeric):
            terms += [Number(covariate=position)] if common else []
            notices += [] if common else [f"{column!r} is left out of the model: it is known for {too_few}."]
            continue
        terms += [Indicator(covariate=position, level=code) for code in common[1:]]
        if len(common) < 2:
            notices.append(f"{column!r} is left out of the model: all levels but one have {too_few}.")
        elif rare := [level for code, level in enumerate(covariate.levels) if code not in common]:
            notices.append(
                f"In {column!r}, {too_few} have {' or '.join(map(repr, rare))}. "
                f"They are counted with the reference level, {covariate.levels[common[0]]!r}."
            )
    return terms, notices


def _gene_notices(study: Study, counts: Counts) -> list[str]:
    dropped = [study.genes[at] for at in np.flatnonzero(counts.sites_lacking_gene)]
    if not dropped:
        return []
    if len(dropped) == len(study.genes):
        raise InputError(f"no gene is shared by all sites: some site lacks each of {some_of(dropped)}")
    return [f"Left out, since some site lacks them: {some_of(dropped)}. dropped-genes.csv lists them."]


def _horizon_notices(study: Study, counts: Counts) -> list[str]:
    if not study.classifies:
        return []
    if not counts.life_table.at_end[study.outcome.horizon_edge - 1]:
        raise InputError("no patient is followed to outcome.horizon, so a logistic model cannot be fitted")
    return [
        f"{counts.lost_before_horizon:,.0f} training patients were censored before the horizon. "
        "They do not count as events; the others are weighted for them."
    ]


def _grid_notices(study: Study, counts: Counts) -> list[str]:
    notices = []
    public = len(study.outcome.edges) - 1
    merged = len(_merged(study, counts.ending.sum(axis=0))) - 1
    if merged < public and not study.classifies:
        notices.append(
            f"The model's time grid went from {public} intervals to {merged}, "
            f"so that follow-up ends for at least {FEWEST_PATIENTS} patients in each."
        )
    if any(0 < ending.sum() < FEWEST_PATIENTS for ending in counts.ending):
        notices.append(
            f"Strata with fewer than {FEWEST_PATIENTS} patients predict with the others' mean baseline."
        )
    return notices
