"""Figures drawn from the report's tables."""

import pandas as pd
from matplotlib.ticker import MaxNLocator

from fedsurv.report.canvas import BLUE, GREY, Picture, figure, image, label_rows
from fedsurv.results.labels import MEASURE_LABELS
from fedsurv.results.tables import ALL_SITES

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


def by_site(validation: pd.DataFrame) -> Picture:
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


def importance(falls: pd.DataFrame) -> Picture:
    rows = falls.sort_values("importance", ascending=False).head(MAX_BARS)
    with figure(0.8 + 0.22 * len(rows)) as drawn:
        axes = drawn.subplots()
        axes.barh(range(len(rows)), rows.importance, 0.6, xerr=rows.sd, color=BLUE, ecolor=GREY)
        axes.set_xlabel("Fall in the C-index when shuffled")
        label_rows(axes, rows.get("label", rows.covariate).tolist())
        return image(drawn)
