"""The numbers behind the figures that need patients' rows, which are synthetic or from a simulation."""

from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.fitting import Synthetic
from fedsurv.arrays import Floats
from fedsurv.design.terms import all_terms, expand, term_bounds
from fedsurv.models.central import fit_central
from fedsurv.models.model import Model
from fedsurv.privacy.small_numbers import is_small, joined_intervals, rounded
from fedsurv.results.results import Results
from fedsurv.stats.timegrid import sum_by_interval
from fedsurv.study import Categorical, Covariate, Study, Syndsurv
from fedsurv.tables.cohort import Cohort

CURVE_POINTS = 200
HISTOGRAM_BINS = 13
MOST_PREDICTED = 20_000  # patients, for a mean curve


@dataclass(frozen=True)
class Curve:
    time: Floats
    survival: Floats


@dataclass(frozen=True)
class RiskGroup:
    third: int  # 0 has the lowest risk
    patients: int  # about
    observed: Curve
    predicted: Curve


@dataclass(frozen=True)
class Profile:
    """Of one cohort, to be set beside another's."""

    shares: list[Floats]  # by covariate: at each level, or in equal bins of its typical range
    survival: Curve
    effects: Floats | None  # a Cox model's, per standard deviation of each real term


@dataclass(frozen=True)
class Illustrations:
    risk_groups: list[RiskGroup]
    profiles: dict[str, Profile]  # of the real and the synthetic patients of a simulation


def illustrate(results: Results) -> Illustrations:
    fit = results.fit
    rows = None if results.analyses or fit.treatment else results.rows_at_hand
    profiles = {}
    if results.rehearsal and fit.synthetic:
        profiles = _profiles(fit.model.study, results.rehearsal.training_rows, fit.synthetic, results.floor)
    floor = 1 if results.kind_at_hand == "synthetic" else results.floor
    return Illustrations(_risk_groups(fit.model, rows, floor) if rows else [], profiles)


def _risk_groups(model: Model, cohort: Cohort, floor: int) -> list[RiskGroup]:
    risk = model.curves(cohort.values).risk
    thirds = np.searchsorted(np.quantile(risk, [1 / 3, 2 / 3]), risk)
    groups = []
    for third in np.unique(thirds):
        members = cohort[thirds == third]
        if len(members) < floor:
            continue
        # The last few patients would make the curve jump.
        observed = _kaplan_meier(members, float(np.quantile(members.time, 0.98, method="lower")), floor)
        times = (
            np.array([model.study.outcome.horizon])
            if model.study.classifies
            else np.linspace(0, observed.time[-1], CURVE_POINTS)
        )
        predicted = model.curves(members.values[:: 1 + len(members) // MOST_PREDICTED]).survival(times)
        groups.append(
            RiskGroup(
                int(third),
                round(rounded(len(members), floor)),
                observed,
                Curve(times, predicted.mean(axis=0)),
            )
        )
    return groups


def _profiles(study: Study, real: Cohort, synthetic: Synthetic, floor: int) -> dict[str, Profile]:
    cohorts = {"Real": real}
    if synthetic.uploads:
        cohorts["Uploaded"] = Cohort.join(list(synthetic.uploaded.values()))
    if synthetic.drawn:
        cohorts["Redrawn" if synthetic.uploads else "Synthetic"] = synthetic.rows
    cox = study.model_copy(
        update={"method": Syndsurv(name="syndsurv", ridge=study.method.penalties["ridge"])}
    )
    terms = all_terms(study.covariates)
    typical = np.ma.masked_invalid(expand(real.values, terms).clip(*term_bounds(study.covariates, terms)))
    sd = typical.std(axis=0).filled(0)

    def profile(cohort: Cohort, floor: int) -> Profile:
        effects = None
        if cohort.event.any():
            model = fit_central(cox, cohort, seed=0, clip=True).model
            effects = model.weights["coef"] / model.design.scale * sd
        shares = [
            _shares(cohort.values[:, at], each, floor) for at, each in enumerate(study.covariates.values())
        ]
        return Profile(shares, _kaplan_meier(cohort, cohort.time.max(), floor), effects)

    return {label: profile(cohort, floor if cohort is real else 1) for label, cohort in cohorts.items()}


def _kaplan_meier(cohort: Cohort, until: float, floor: int) -> Curve:
    """Up to a round time near ``until``, and only at times that no few events lie between."""
    times = np.linspace(0, float(f"{until:.2g}"), CURVE_POINTS)
    events = sum_by_interval(cohort.time, cohort.event & (cohort.time <= times[-1]), times)
    times = times[joined_intervals(events[None], floor)[: 1 if is_small(events.sum(), floor) else None]]
    return Curve(times, 1 - cohort.response.incidence(times))


def _shares(cells: Floats, covariate: Covariate, floor: int) -> Floats:
    known = cells[~np.isnan(cells)]
    if isinstance(covariate, Categorical):
        counts = np.bincount(known.astype(int), minlength=len(covariate.levels))
    else:
        bounds = covariate.typical_range
        counts = np.histogram(known.clip(*bounds), HISTOGRAM_BINS, bounds)[0]
    about: Floats = rounded(counts, floor)
    return about / max(about.sum(), 1)
