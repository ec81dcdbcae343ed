"""Figures drawn from the report's tables."""

import itertools

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from fedsurv.report.canvas import BLUE, GREY, PALETTE, figure, image, label_rows, short
from fedsurv.results.labels import MEASURE_LABELS
from fedsurv.results.tables import ALL_SITES
from fedsurv.study import Outcome

MAX_FOREST_ROWS = 60
MAX_RISK_COLUMNS = 12
LARGEST_DRAWN_DROP = 0.2


def forest(coefficients: pd.DataFrame) -> str:
    label = "Odds ratio" if "odds_ratio" in coefficients else "Hazard ratio"
    rows = (
        coefficients.rename(columns={"odds_ratio": "hazard_ratio"})
        .head(MAX_FOREST_ROWS)
        .reset_index(drop=True)
    )
    drawable = rows[rows.se.notna()] if "se" in rows else rows
    # A hazard ratio per tiny unit can be astronomical.
    ratios = drawable.filter(like="hazard_ratio").clip(1e-6, 1e6)
    with figure(0.8 + 0.22 * len(rows)) as drawn:
        axes = drawn.subplots()
        axes.axvline(1, color=GREY, linewidth=0.8)
        axes.plot(ratios.hazard_ratio, ratios.index, "s", color=BLUE, markersize=4)
        if "se" in rows:
            axes.hlines(ratios.index, ratios.hazard_ratio_lower, ratios.hazard_ratio_upper, color=BLUE)
        axes.set(xscale="log", xlabel=label)
        low, high = axes.get_xlim()
        axes.set_xlim(min(low, 0.48), max(high, 2.1))
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 1000 else (1,)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        label_rows(axes, rows.term.tolist())
        return image(drawn)


def life_table_curves(curves: pd.DataFrame, outcome: Outcome) -> str:
    """For one covariate, with the numbers at risk below."""
    groups = curves.groupby("level", sort=False)
    with figure(3.0 + 0.2 * len(groups)) as drawn:
        axes, table = drawn.subplots(2, sharex=True, height_ratios=[2.4, 0.2 * len(groups)])
        for row, ((_, points), colour) in enumerate(zip(groups, itertools.cycle(PALETTE))):
            _draw_curve(axes, points, colour, outcome)
            shown = -np.inf
            for time, about, rough in zip(
                points.time, points.about_at_risk, points.at_risk.isna(), strict=True
            ):
                if time - shown >= outcome.max_time / MAX_RISK_COLUMNS:
                    at_risk = f"{'≈' * rough}{about}"
                    table.text(shown := time, row, at_risk, color=colour, ha="center", va="center", size=8)
        axes.set(ylabel="Event-free", ylim=(0, 1.02), xlabel=f"Time ({outcome.unit})")
        axes.set_xlim(-0.04 * outcome.max_time, 1.02 * outcome.max_time)
        axes.tick_params(labelbottom=True)
        if len(groups) > 1:
            labels = [short(level, 20) for level in curves.level.unique()]
            marks = [Line2D([], [], color=colour) for _, colour in zip(labels, itertools.cycle(PALETTE))]
            axes.legend(marks, labels, title=short(curves.covariate.iloc[0], 20), loc=(1.01, 0))
        table.set_title("At risk", loc="left", size=8)
        table.set_yticks(range(len(groups)), [short(level, 14) for level in curves.level.unique()])
        table.set_ylim(len(groups) - 0.5, -0.5)
        table.tick_params(length=0, labelbottom=False)
        table.spines[:].set_visible(False)
        return image(drawn)


def _draw_curve(axes: Axes, points: pd.DataFrame, colour: str, outcome: Outcome) -> None:
    """A straight line would mislead across a long interval with a large drop, so there is none."""
    unknown = (points.survival.diff() < -LARGEST_DRAWN_DROP) & (points.time.diff() > outcome.max_time / 10)
    for _, run in points.groupby(unknown.cumsum()):
        axes.plot(run.time, run.survival, ".-", markersize=4, color=colour)
        axes.fill_between(run.time, run.lower, run.upper, color=colour, alpha=0.15, linewidth=0)
    alone = points[unknown | unknown.shift(-1, fill_value=False)]
    axes.vlines(alone.time, alone.lower, alone.upper, color=colour, alpha=0.5, linewidth=1)


def calibration(groups: pd.DataFrame) -> str:
    with figure(3.6, width=3.8) as drawn:
        axes = drawn.subplots()
        top = min(1.0, 1.1 * max(groups.upper.max(), groups.predicted.max()))
        axes.plot([0, top], [0, top], color=GREY, linewidth=0.8, linestyle="--")
        axes.vlines(groups.predicted, groups.lower, groups.upper, color=BLUE)
        axes.plot(groups.predicted, groups.observed, "o", color=BLUE, markersize=4, clip_on=False)
        axes.set(
            xlabel="Predicted risk", ylabel="Observed risk", xlim=(0, top), ylim=(0, top), aspect="equal"
        )
        return image(drawn)


def by_site(validation: pd.DataFrame) -> str:
    shown = ("c_index", "brier", "observed_over_expected")
    sites = validation[validation.measure == shown[0]].site.tolist()
    with figure(0.8 + 0.22 * len(sites)) as drawn:
        for axes, measure in zip(drawn.subplots(1, len(shown), sharey=True), shown, strict=True):
            rows = validation[validation.measure == measure].reset_index()
            colours = [BLUE if site == ALL_SITES else GREY for site in sites]
            axes.hlines(rows.index, rows.lower, rows.upper, color=colours)
            axes.scatter(rows.value, rows.index, color=colours, s=16, zorder=3)
            axes.set_title(MEASURE_LABELS[measure])
            axes.xaxis.set_major_locator(MaxNLocator(4))
            label_rows(axes, sites)
        return image(drawn)


def importance(falls: pd.DataFrame) -> str:
    rows = falls.sort_values("importance", ascending=False).head(MAX_FOREST_ROWS // 2)
    with figure(0.8 + 0.22 * len(rows)) as drawn:
        axes = drawn.subplots()
        axes.barh(range(len(rows)), rows.importance, 0.6, xerr=rows.sd, color=BLUE, ecolor=GREY)
        axes.set_xlabel("Fall in the C-index when shuffled")
        label_rows(axes, rows.covariate.tolist())
        return image(drawn)
