"""Figures drawn from the report's tables."""

import pandas as pd
from matplotlib.ticker import MaxNLocator

from fedsurv.report.canvas import BLUE, GREY, Picture, figure, image, label_rows
from fedsurv.results.labels import MEASURE_LABELS

MAX_BARS = 30


def calibration(groups: pd.DataFrame) -> Picture:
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


def decision_curve(benefits: pd.DataFrame) -> Picture:
    with figure(3.6, width=3.8) as drawn:
        axes = drawn.subplots()
        axes.plot(benefits.threshold, benefits.model, "o-", color=BLUE, markersize=4, label="By the model")
        axes.plot(benefits.threshold, benefits.everyone, "--", color=GREY, linewidth=1, label="For everyone")
        axes.axhline(0, color="black", linewidth=0.8, label="For nobody")
        top = max(benefits.model.max(), 0.01)
        axes.set(
            xlabel="Risk from which to act",
            ylabel="Net benefit",
            xlim=(0, None),
            ylim=(-0.15 * top, 1.1 * top),
        )
        axes.legend()
        return image(drawn)


def by_site(validation: pd.DataFrame, summary: int) -> Picture:
    """The row at the place ``summary`` is of all sites."""
    shown = [
        each
        for each in ("c_index", "observed_over_expected", "calibration_slope", "brier")
        if each in set(validation.measure)
    ][:3]
    sites = validation[validation.measure == shown[0]].site.tolist()
    colours = [GREY] * len(sites)
    colours[summary] = BLUE
    with figure(0.8 + min(0.22 * len(sites), 9)) as drawn:
        for axes, measure in zip(drawn.subplots(1, len(shown), sharey=True), shown, strict=True):
            rows = validation[validation.measure == measure].reset_index()
            if measure in ("observed_over_expected", "calibration_slope"):
                axes.axvline(1, color=GREY, linewidth=0.8, linestyle="--")
            axes.hlines(rows.index, rows.lower, rows.upper, color=colours)
            axes.scatter(rows.value, rows.index, color=colours, s=16, zorder=3)
            axes.set_title(MEASURE_LABELS[measure])
            axes.xaxis.set_major_locator(MaxNLocator(4))
            label_rows(axes, sites)
        return image(drawn)


def importance(falls: pd.DataFrame) -> Picture:
    rows = falls.sort_values("importance", ascending=False).head(MAX_BARS)
    with figure(0.8 + 0.22 * len(rows)) as drawn:
        axes = drawn.subplots()
        axes.barh(range(len(rows)), rows.importance, 0.6, xerr=rows.sd, color=BLUE, ecolor=GREY)
        axes.set_xlabel("Fall in the C-index when shuffled")
        label_rows(axes, rows.get("label", rows.covariate).tolist())
        return image(drawn)
