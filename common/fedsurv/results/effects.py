"""The tables of a fitted model's effects: coefficients, their covariance, contrasts and tests."""

import itertools
from dataclasses import asdict

import numpy as np
import pandas as pd
from scipy.linalg import null_space

from fedsurv.analyses.fitting import Fit
from fedsurv.arrays import Floats
from fedsurv.design.terms import InPeriod, Spline, Term, parts_of
from fedsurv.models.hazards import OF_COMPETING
from fedsurv.models.model import Model
from fedsurv.stats.cox_tests import CoxInference
from fedsurv.stats.splines import straight_line
from fedsurv.stats.wald import ChiSquare, Coefficients, Intervals
from fedsurv.study import ExactCox, Numeric, Study
from fedsurv.study.columns import labels_of

ALL_TERMS = "All terms"
Test = tuple[str, str, str, ChiSquare | None]  # its name, what it is of, and that with labels


def is_labelled(study: Study) -> bool:
    return any(
        own.label or (isinstance(own, Numeric) and (own.unit or own.per != 1))
        for own in study.covariates.values()
    )


def reported(model: Model, coefficients: Coefficients) -> Coefficients:
    """For the change in each covariate that is its ``per``."""
    return coefficients.scaled(model.design.per(model.study.covariates))


def coefficients(fit: Fit, *, competing: bool = False) -> pd.DataFrame:
    """With Wald intervals and tests, where the fit has standard errors."""
    model = fit.model
    covariates = model.study.covariates
    inference = fit.competing if competing else fit.inference
    table = model.coefficients(OF_COMPETING * competing) if inference or not competing else None
    if table is None:
        return pd.DataFrame()
    per = np.array([term.per(covariates) for term in model.design.terms])
    intervals = None
    further = {}
    if inference:
        table.loc[inference.aliased, "coef"] = np.nan
    if inference and inference.coefficients and inference.model_based and inference.robust:
        intervals = reported(model, inference.coefficients).intervals()
        further["model_se"] = reported(model, inference.model_based).intervals().se
        further["robust_se"] = reported(model, inference.robust).intervals().se
        if inference.coefficients.imputations > 1:
            further["missing_share"] = inference.coefficients.missing_share
    if fit.unshrunk:
        intervals = Intervals.of(fit.unshrunk.coef * per, fit.unshrunk.se * per)
        further["model_coef"] = table.coef.to_numpy()
        table["coef"] = intervals.estimate
    table = _with_ratios(table, intervals, "odds_ratio" if model.study.classifies else "hazard_ratio").assign(
        **further
    )
    if inference:
        table.loc[inference.separated, "hazard_ratio"] = np.nan
    if is_labelled(model.study):
        table["label"] = pd.Series(
            term.text(covariates, labels_of(covariates)) for term in model.design.terms
        )
        table["per"] = pd.Series(per)
    return table


def covariance(fit: Fit, *, competing: bool = False) -> pd.DataFrame:
    inference = fit.competing if competing else fit.inference
    if not (inference and inference.coefficients and inference.coefficients.valid.any()):
        return pd.DataFrame()
    own = reported(fit.model, inference.coefficients)
    names = fit.model.design.names(fit.model.study.covariates)
    table = pd.DataFrame(np.where(np.outer(own.valid, own.valid), own.covariance, np.nan), columns=names)
    table.insert(0, "term", names, allow_duplicates=True)
    return table


def contrasts(fit: Fit) -> pd.DataFrame:
    method = fit.model.study.method
    if not (isinstance(method, ExactCox) and method.contrasts and fit.inference):
        return pd.DataFrame()
    terms = coefficients(fit).set_index("term").coef
    weights = pd.DataFrame(list(method.contrasts.values())).fillna(0)
    known = ~weights.drop(columns=terms.dropna().index, errors="ignore").any(axis=1).to_numpy()
    matrix = weights.reindex(columns=terms.index, fill_value=0).to_numpy() * known[:, None]
    table = pd.DataFrame(
        {"contrast": list(method.contrasts), "coef": np.where(known, matrix @ terms.fillna(0), np.nan)}
    )
    own = fit.inference.coefficients
    intervals = reported(fit.model, own).combined(matrix).intervals() if own else None
    table = _with_ratios(table, intervals, "hazard_ratio")
    table.loc[matrix[:, fit.inference.separated].any(axis=1), "hazard_ratio"] = np.nan
    return table


def model_tests(model: Model, inference: CoxInference) -> list[Test]:
    study = model.study
    terms = model.design.terms
    columns, labels = list(study.covariates), labels_of(study.covariates)
    effects = {term.effect(columns): term.effect(labels) for term in terms}
    tests: list[Test] = [
        ("Likelihood ratio", ALL_TERMS, ALL_TERMS, inference.likelihood_ratio),
        ("Wald", ALL_TERMS, ALL_TERMS, inference.wald),
    ]
    if own := inference.coefficients:
        per_unit = own.scaled(1 / np.array(model.design.scale))
        identity = np.eye(len(terms))

        def add(test: str, of: str, label: str, rows: Floats) -> None:
            # Without a term that has no finite estimate, it would test something else.
            if len(rows) and not rows[:, inference.separated].any():
                tests.append((test, of, label, per_unit.combined(rows).test()))

        effect = np.array([term.effect(columns) for term in terms])
        for name, label in effects.items():
            chosen = [term for term, its in zip(terms, effect, strict=True) if its == name]
            if len(chosen) > 1 or len(parts_of(chosen[0])) > 1:
                add("Joint", name, label, identity[effect == name])
            add("Equal in all periods", name, label, _period_differences(terms, chosen))
        for at in study.inputs:
            involved = model.design.places_of(at)
            if len(set(effect[involved])) > 1:
                add("All its terms", columns[at], labels[at], identity[involved])
            add("Non-linearity", columns[at], labels[at], _curvature(terms, at))
    if proportionality := inference.proportionality:
        tests += [
            ("Proportional hazards", name, effects[name], test)
            for name, test in proportionality.by_effect.items()
        ]
        tests.append(("Proportional hazards", ALL_TERMS, ALL_TERMS, proportionality.overall))
    return tests


def tests_table(tests: list[Test], study: Study) -> pd.DataFrame:
    rows = [
        {"test": name, "of": of, **asdict(test), "label": label}
        for name, of, label, test in tests
        if test and test.df
    ]
    return pd.DataFrame(rows).drop(columns=[] if is_labelled(study) or not rows else ["label"])


def _with_ratios(table: pd.DataFrame, intervals: Intervals | None, ratio: str) -> pd.DataFrame:
    with np.errstate(over="ignore"):
        table[ratio] = np.exp(table.coef)
        if not intervals:
            return table
        return table.assign(
            se=intervals.se,
            lower=intervals.lower,
            upper=intervals.upper,
            hazard_ratio_lower=np.exp(intervals.lower),
            hazard_ratio_upper=np.exp(intervals.upper),
            p=intervals.p,
        )


def _period_differences(terms: list[Term], chosen: list[Term]) -> Floats:
    """(differences, terms)"""
    identity = np.eye(len(terms))
    pairs = itertools.combinations((term for term in chosen if isinstance(term, InPeriod)), 2)
    following = [
        (first, second) for first, second in pairs if first.term == second.term and first.stop == second.start
    ]
    return np.array(
        [identity[terms.index(first)] - identity[terms.index(second)] for first, second in following]
    )


def _curvature(terms: list[Term], covariate: int) -> Floats:
    """The combinations (any, terms) that are zero if each spline of the covariate is a straight line.

    That includes its interactions, as in Harrell's ``anova.rms``.
    """
    blocks: dict[object, list[int]] = {}
    knots = {}
    for place, term in enumerate(terms):
        for spline in parts_of(term):
            if isinstance(spline, Spline) and spline.covariate == covariate:
                others = tuple(part for part in parts_of(term) if part != spline)
                key = spline.quantity, spline.knots, others, isinstance(term, InPeriod) and term.stop
                blocks.setdefault(key, []).append(place)
                knots[place] = spline.knots
    rows = [np.zeros((0, len(terms)))]
    for places in blocks.values():
        rows.append(null_space(straight_line(knots[places[0]])[None]).T @ np.eye(len(terms))[places])
    return np.concatenate(rows)
