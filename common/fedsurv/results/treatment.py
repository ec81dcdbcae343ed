"""The tables of a treatment's effect, and of its arms."""

import numpy as np
import pandas as pd
from scipy.special import expit

from fedsurv.analyses.fitting import Fit
from fedsurv.analyses.sample import Sample
from fedsurv.analyses.treatment import Treatment
from fedsurv.analyses.treatment.arms import ARMS, unweighted_curves
from fedsurv.analyses.treatment.curves import AdjustedCurves
from fedsurv.arrays import Floats
from fedsurv.design.knots import quantiles
from fedsurv.design.terms import Indicator, InPeriod, timeless
from fedsurv.design.time_grid import TimeGrid
from fedsurv.privacy.small_numbers import joined_intervals, rounded, rounded_to
from fedsurv.results.cohort_table import WITHHELD, mean_and_sd
from fedsurv.results.effects import coefficients
from fedsurv.stats.incidence import log_log_interval
from fedsurv.stats.life_table import TIED_SHARE
from fedsurv.stats.propensity import LOG_ODDS_EDGES
from fedsurv.stats.response import EVENT
from fedsurv.stats.timegrid import interval_of
from fedsurv.stats.wald import Intervals
from fedsurv.study import Categorical, Numeric, Study
from fedsurv.study.columns import label_of


def treatment_tables(fit: Fit) -> dict[str, pd.DataFrame]:
    if not (treatment := fit.treatment):
        return {}
    names = arm_names(fit.model.study)
    tables = {"effects": _effects(fit, treatment.curves), "balance": _balance(treatment)}
    if treatment.scores is not None:
        tables["overlap"] = _overlap(treatment, treatment.scores, names)
    if curves := treatment.curves:
        drawn = _curves(curves, names, fit.model.study)
        tables["adjusted-curves"] = drawn[drawn.pop("shown")].reset_index(drop=True)
        tables["arms"] = _arms(curves, names, drawn, treatment.arms.sample)
    return tables


def arm_names(study: Study) -> list[str]:
    assert study.treatment is not None
    return [Indicator(covariate=study.treatment, level=arm).value(study.covariates) for arm in ARMS]


def _rows(intervals: Intervals, places: slice, **first: object) -> pd.DataFrame:
    rows = pd.DataFrame(first | {name: own[places] for name, own in vars(intervals).items()})
    certain = rows.se < 1e-12  # as before any event
    rows = rows.mask(certain, rows.assign(se=0.0, lower=rows.estimate, upper=rows.estimate, p=np.nan), axis=0)
    return rows.sort_values("time", ignore_index=True)


def _effects(fit: Fit, curves: AdjustedCurves | None) -> pd.DataFrame:
    """A hazard ratio's ``se`` is that of its logarithm, and its ``time`` the end of its period."""
    study = fit.model.study
    design = fit.model.design
    own = [(at, design.terms[at]) for at in design.places_of(study.treatment)]
    frames = []
    # Beside an interaction there is no one hazard ratio.
    if all(isinstance(timeless(term), Indicator) for _, term in own):
        rows = coefficients(fit).iloc[[at for at, _ in own]]
        ends = [
            (term.stop or study.outcome.max_time) if isinstance(term, InPeriod) else np.nan for _, term in own
        ]
        ratios = Intervals(
            *rows[["hazard_ratio", "se", "hazard_ratio_lower", "hazard_ratio_upper", "p"]].to_numpy().T
        )
        frames.append(_rows(ratios, slice(None), measure="hazard_ratio", time=ends))
    if curves:
        count = len(curves.horizons)
        lost = curves.difference
        gained = Intervals(-lost.estimate, lost.se, -lost.upper, -lost.lower, lost.p)
        frames.append(_rows(lost, slice(count), measure="risk_difference", time=curves.horizons))
        frames.append(_rows(gained, slice(count, None), measure="rmst_difference", time=curves.horizons))
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def _curves(curves: AdjustedCurves, names: list[str], study: Study) -> pd.DataFrame:
    count = len(curves.horizons)
    frames = []
    for name, times, shown, own in zip(names, curves.times, curves.shown, curves.by_arm, strict=True):
        risk, se = own.estimate[: len(times)], own.se[: len(times)]
        lower, upper = log_log_interval(1 - risk, se)
        columns = {"survival": 1 - risk, "se": se.round(12), "lower": lower, "upper": upper}
        if study.outcome.competing_values:
            columns = {"incidence": risk, "se": se.round(12), "lower": 1 - upper, "upper": 1 - lower}
        # Where most of those left have the event within one interval, its sums say too little about when.
        shown = shown & (2 * (1 - risk) >= np.append(1, 1 - risk[:-1]))
        shown |= np.isin(times, np.compress(own.estimate[len(times) :][:count] >= 0, curves.horizons))
        # The first cell is the instant of time zero.
        frame = pd.DataFrame(
            {"level": name, "time": np.where(times > 2e-9 * times[-1], times, 0), **columns, "shown": shown}
        )
        frames.append(frame.drop_duplicates("time", keep="last"))
    return pd.concat(frames, ignore_index=True)


def _arms(curves: AdjustedCurves, names: list[str], drawn: pd.DataFrame, sample: Sample) -> pd.DataFrame:
    count = len(curves.horizons)
    frames = []
    for name, own in zip(names, curves.by_arm, strict=True):
        risk = _rows(own, slice(-2 * count, -count), arm=name, measure="risk", time=curves.horizons)
        lower, upper = log_log_interval(1 - risk.estimate.to_numpy(), risk.se.to_numpy())
        lost = _rows(own, slice(-count, None), arm=name, measure="rmst", time=curves.horizons)
        frames += [
            risk.assign(lower=1 - upper, upper=1 - lower),
            lost.assign(
                estimate=lost.time - lost.estimate, lower=lost.time - lost.upper, upper=lost.time - lost.lower
            ),
        ]
        if not sample.study.outcome.competing_values:
            curve = drawn[drawn.level == name]
            median = {
                key: _half_way(curve.time.to_numpy(), curve[column].to_numpy(), sample.grid)
                for key, column in _MEDIAN.items()
            }
            frames.append(pd.DataFrame([{"arm": name, "measure": "median", **median}]))
    return pd.concat(frames, ignore_index=True).drop(columns="p")


_MEDIAN = {"estimate": "survival", "lower": "lower", "upper": "upper"}


def _half_way(times: Floats, survival: Floats, grid: TimeGrid) -> float:
    """When a curve or its band falls to a half (Brookmeyer and Crowley 1982), or NaN.

    Between two points it falls as the cohort's does between its own, so at once where many events are tied.
    """
    clock = grid.overall
    for end in np.flatnonzero(survival <= 0.5)[:1]:
        around = [end, max(end - 1, 0)]
        hazard = np.interp(
            0.5, survival[around], np.interp(times[around], clock.edges, clock.cumulative_hazard)
        )
        cell = interval_of(np.array([hazard]), clock.cumulative_hazard)[0]
        if clock.table.events[cell] >= grid.floor and clock.order.censored_share > TIED_SHARE:
            return float(clock.edges[cell + 1]) * bool(cell)
        return float(np.interp(hazard, clock.cumulative_hazard[grid.cuts], grid.edges))
    return np.nan


def _overlap(treatment: Treatment, scores: Floats, names: list[str]) -> pd.DataFrame:
    floor = treatment.arms.sample.floor
    frames = []
    for name, counts in zip(names, scores, strict=True):
        filled = np.flatnonzero(counts)
        # Its ends are whole log odds, since the last bin with a patient would give that one's.
        first, last = filled[0] // 4 * 4, (filled[-1] // 4 + 1) * 4
        edges = first + joined_intervals(counts[None, first:last], 2 * floor)
        patients = rounded(np.add.reduceat(counts[:last], edges[:-1]), floor).astype(int)
        bounds = expit(LOG_ODDS_EDGES[edges])
        frames.append(
            pd.DataFrame({"arm": name, "from": bounds[:-1], "to": bounds[1:], "about_patients": patients})
        )
    return pd.concat(frames, ignore_index=True)


def _balance(treatment: Treatment) -> pd.DataFrame:
    """Both differences are in units of the arms' pooled standard deviation without weights."""
    arms = treatment.arms
    sample = arms.sample
    study = sample.study
    sums = treatment.balance.sums
    patients = sums.patients[:, :1]
    of_row = np.array([at for at, _ in arms.levels])
    # A subgroup's counts could be subtracted from everyone's.
    about = "≈" * sample.subset.is_narrowed
    counts = rounded(sums.levels[:, 0], sample.floor) if about else sums.levels[:, 0]
    shares = np.stack(
        [counts / (counts @ np.equal.outer(of_row, of_row)), sums.levels[:, 1] / sums.patients[:, 1:]], axis=1
    )
    means, variances = treatment.balance.means_and_variances()
    rows = [
        _row("Patients", "", [f"{own:,.0f}" for own in patients[:, 0]]),
        _row("Events", "", _events(treatment)),
    ]
    if treatment.scores is not None:
        effective = sums.patients[:, 1] ** 2 / sums.squared_weights[:, 1]  # Kish (1965)
        cells = [f"≈{rounded_to(own, max(own / 50, 1)):,.0f}" for own in effective]
        rows.append(_row("Effective patients after weighting", "", cells))
    with_rows = {study.treatment, *(term.covariate for term in arms.numbers), *(at for at, _ in arms.levels)}
    for at, (column, covariate) in enumerate(study.covariates.items()):
        label = label_of(study.covariates, at, with_unit=True)
        if at not in with_rows:
            rows.append(_row(label, "", [WITHHELD] * 2))
        for place in (place for place, term in enumerate(arms.numbers) if term.covariate == at):
            mean, variance = means[..., place], variances[:, 0, place]
            cells = list(map(mean_and_sd, mean[:, 0], np.sqrt(variance)))
            rows.append(_row(f"{label}, mean (SD)", column, cells) | _differences(mean, variance))
            assert isinstance(covariate, Numeric)
            if not about and min(arms.counts[arm].spread[at][0] for arm in ARMS) >= 4 * sample.floor:
                quartiles = (
                    quantiles(arms.counts[arm].cells[at], covariate, [0.5, 0.25, 0.75]) for arm in ARMS
                )
                rows.append(
                    _row(
                        f"{label}, median (quartiles)",
                        "",
                        ["{:g} ({:g} to {:g})".format(*own) for own in quartiles],
                    )
                )
        for place in (place for place, (own, _) in enumerate(arms.levels) if own == at):
            assert isinstance(covariate, Categorical)
            level = " or ".join(
                [*map(str, covariate.levels), "missing"][cell] for cell in arms.levels[place][1]
            )
            share = shares[..., place]
            cells = [
                f"{about}{count:,.0f} ({own:.0%})"
                for count, own in zip(counts[:, place], share[:, 0], strict=True)
            ]
            variance = share[:, 0] * (1 - share[:, 0])
            rows.append(_row(f"{label}: {level}", f"{column}={level}", cells) | _differences(share, variance))
    table = pd.DataFrame(rows)
    return table if treatment.scores is not None else table.drop(columns="smd_after", errors="ignore")


def _row(characteristic: str, term: str, cells: list[str]) -> dict[str, object]:
    return {"characteristic": characteristic, "term": term, "control": cells[0], "treated": cells[1]}


def _differences(means: Floats, variances: Floats) -> dict[str, object]:
    """From (arms, 2) and (arms,)."""
    before, after = (means[1] - means[0]) / (np.sqrt(variances.mean()) or np.nan)
    return {"smd_before": before, "smd_after": after}


def _events(treatment: Treatment) -> list[str]:
    """Exact only where the arms' curves give them too."""
    sample = treatment.arms.sample
    census = sample.census
    ends = [own.cuts[-1] for own in unweighted_curves(sample).values()]
    exact = ends == [census.grid.cuts[-1]] * 2 and not (
        sample.subset.is_narrowed or census.counts.has_competing
    )
    events = [own.events[EVENT].sum() for own in treatment.arms.counts.values()]
    return [
        f"{own:,.0f}" if exact else f"≈{max(rounded(own, sample.floor), sample.floor * bool(own)):,.0f}"
        for own in events
    ]
