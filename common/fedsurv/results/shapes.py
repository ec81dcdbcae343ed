"""Effects that are curves: of a number's value, and of time."""

import numpy as np
import pandas as pd

from fedsurv.analyses.sample import Sample
from fedsurv.arrays import Floats
from fedsurv.design.terms import (
    Indicator,
    InPeriod,
    Merged,
    Number,
    Spline,
    Term,
    Transformed,
    parts_of,
)
from fedsurv.privacy.small_numbers import rounded_to
from fedsurv.results.forest import reading_of, term_label
from fedsurv.results.results import Results
from fedsurv.stats.life_table import Z_95
from fedsurv.stats.wald import Coefficients
from fedsurv.study import Categorical
from fedsurv.study.columns import label_of

POINTS = 60
MOST_LEVELS = 6
MOST_OVER_TIME = 6
SIGNIFICANT = 0.05


def curved_effects(results: Results) -> pd.DataFrame:
    """Against about the mean, with other numbers at about theirs and other factors at their reference."""
    model = results.fit.model
    design = model.design
    inference = results.fit.inference
    if not (results.sample and "coef" in model.weights) or model.genes or results.finished.plan.model:
        return pd.DataFrame()
    nothing = np.zeros((design.width,) * 2)
    estimates = (inference and inference.coefficients) or Coefficients(
        model.weights["coef"], nothing, nothing
    )
    usual, spread = _usual_patient(results.sample)
    frames = []
    parts = [
        part for term in design.terms for part in parts_of(term) if isinstance(part, Spline | Transformed)
    ]
    for at in dict.fromkeys(part.covariate for part in parts):
        if len({part for term in design.terms for part in parts_of(term) if part.covariate == at}) == 1:
            continue  # its one ratio says all
        grid = np.linspace(*Number(covariate=at).bounds(model.study.covariates).typical_range, 100_001)
        inside = abs(grid - usual[at]) <= 2 * spread[at]
        for spline in (part for part in parts if isinstance(part, Spline) and part.covariate == at):
            inside = spline.quantity.of(grid).clip(spline.knots[0], spline.knots[-1]) == spline.quantity.of(
                grid
            )
        if not inside.any():
            continue
        values = np.linspace(grid[inside][0], grid[inside][-1], POINTS)
        reference = np.clip(usual[at], values[0], values[-1])
        for level, patient in _by_partner(results.sample, design.terms, at, usual).items():
            rows = np.tile(patient, (POINTS + 1, 1))
            rows[:, at] = np.append(values, reference)
            features = design.by_period(rows)[0]
            own = estimates.combined(features[:-1] - features[-1]).intervals()
            column = list(model.study.covariates)[at]
            about = {"covariate": column, "level": level, "value": values, "reference": reference}
            frames.append(pd.DataFrame(about | _ratios(own.estimate, own.lower, own.upper)))
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def effects_over_time(results: Results) -> pd.DataFrame:
    """Where the test rejects proportional hazards: the line that it tests for, one Newton step from none."""
    inference = results.fit.inference
    sample = results.sample
    if not (sample and inference and inference.coefficients and (trend := inference.proportionality)):
        return pd.DataFrame()
    model = results.fit.model
    study = model.study
    edges = sample.grid.model_edges
    times = np.linspace(0, edges[-1], POINTS)
    failed = np.interp(times, edges, sample.grid.overall.failed_before(edges).round(2))
    fitted = inference.coefficients.scaled(np.divide(sample.design.scale, model.design.scale))
    frames = []
    columns = list(study.covariates)
    for place, term in enumerate(model.design.terms):
        test = trend.by_effect.get(term.effect(columns))
        if not (test and test.p < SIGNIFICANT and fitted.valid[place]) or isinstance(term, InPeriod):
            continue
        if isinstance(term, Spline) and not term.index:
            label, contrast = _across_spline(sample, term)
            direction = fitted.coef * [
                each.effect(columns) == term.effect(columns) for each in model.design.terms
            ]
        elif not any(isinstance(part, Spline) for part in parts_of(term)):
            per = reading_of(results.fit, place)
            direction = np.eye(len(fitted.coef))[place]
            label, contrast = term_label(study, term, per), direction * per / sample.design.scale
        else:
            continue
        slope, variance, centre = trend.trend(direction)
        later = (failed - centre) * (contrast @ direction)
        line = contrast @ fitted.coef + slope * later
        margin = Z_95 * np.sqrt(contrast @ fitted.covariance @ contrast + later**2 * variance)
        about = {"term": term.name(study.covariates), "label": label, "time": times}
        frames.append(pd.DataFrame(about | _ratios(line, line - margin, line + margin)))
    return pd.concat(frames[:MOST_OVER_TIME], ignore_index=True) if frames else pd.DataFrame()


def _across_spline(sample: Sample, spline: Spline) -> tuple[str, Floats]:
    """A spline's effect is drawn from about the mean to a standard deviation above it."""
    usual, spread = _usual_patient(sample)
    at = spline.covariate
    rows = np.tile(usual, (2, 1))
    rows[1, at] = min(usual[at] + spread[at], Number(covariate=at).bounds(sample.study.covariates).range[1])
    own = [
        isinstance(term, Spline) and term.knots == spline.knots and term.covariate == at
        for term in sample.design.terms
    ]
    label = f"{label_of(sample.study.covariates, at)} {rows[1, at]:g} against {rows[0, at]:g}"
    return label, np.diff(sample.design.matrix(rows), axis=0)[0] * own


def _ratios(estimate: Floats, lower: Floats, upper: Floats) -> dict[str, Floats]:
    bounded = np.exp(np.clip([estimate, lower, upper], -50, 50))
    return dict(zip(("ratio", "lower", "upper"), bounded, strict=True))


def _usual_patient(sample: Sample) -> tuple[Floats, Floats]:
    """Their values, and each number's standard deviation. Both are rounded."""
    census = sample.census
    covariates = census.study.covariates
    usual, spread = np.zeros((2, len(covariates)))
    for term, mean, sd in zip(
        census.terms, *census.moments.mean_and_sd(covariates, census.terms), strict=True
    ):
        if isinstance(term, Number) and sd:
            usual[term.covariate], spread[term.covariate] = rounded_to(mean, sd / 4), rounded_to(sd, sd / 4)
    for at, own in enumerate(covariates.values()):
        if isinstance(own, Categorical):
            usual[at] = min(set(range(len(own.levels))).difference(sample.design.left_out.get(at, ())))
    return usual, spread


def _by_partner(sample: Sample, terms: list[Term], covariate: int, usual: Floats) -> dict[str, Floats]:
    """The usual patient at each level of the first factor that the covariate interacts with."""
    covariates = sample.study.covariates
    together = (
        parts_of(term) for term in terms if any(part.covariate == covariate for part in parts_of(term))
    )
    for part in (part for parts in together for part in parts if isinstance(part, Indicator | Merged)):
        own = list(covariates.values())[part.covariate]
        assert isinstance(own, Categorical)
        codes = sorted(set(range(len(own.levels))).difference(sample.design.left_out.get(part.covariate, ())))
        return {
            term_label(sample.study, Indicator(covariate=part.covariate, level=code)): np.where(
                np.arange(len(usual)) == part.covariate, code, usual
            )
            for code in codes[:MOST_LEVELS]
        }
    return {"": usual}
