"""Forest plots, with the numbers beside them."""

import math

import numpy as np
from matplotlib.axes import Axes

from fedsurv.report.canvas import BLUE, GREY, Picture, figure, image, ratio_axis, short
from fedsurv.report.filling import p_value
from fedsurv.results.forest import Row

MAX_FOREST_ROWS = 45  # which fit on a page
WIDEST = 50  # an interval is cut off at this ratio, and at its inverse
RATIO_WIDTH = 22  # in characters; longer text would run into the p-value
TEXT_SIZE = 8.5
ROW_HEIGHT = 0.2
AXIS_HEIGHT = 0.45


def forest(rows: list[Row], name: str) -> Picture:
    rows = rows[:MAX_FOREST_ROWS]
    has_counts = any(row.counts for row in rows)
    has_intervals = any(row.ratio and row.ratio.lower >= 0 for row in rows)
    height = AXIS_HEIGHT + ROW_HEIGHT * (len(rows) + 1.5)
    with figure(height) as drawn:
        drawn.set_layout_engine(None)
        bottom = AXIS_HEIGHT / height
        page = drawn.add_axes((0.005, bottom, 0.99, 1 - bottom), frameon=False, xticks=[], yticks=[])
        axes = drawn.add_axes((0.46, bottom, 0.26, 1 - bottom), sharey=page, xscale="log", xlabel=name)
        page.set_ylim(len(rows) - 0.4, -1.7)
        page.axhline(-0.5, color=GREY, linewidth=0.6)
        counts = "Events / patients" * has_counts
        _line(
            page,
            -1.1,
            "",
            counts,
            "Ratio (95% interval)" if has_intervals else "Ratio",
            "p" * any(row.ratio is not None and row.ratio.p >= 0 for row in rows),
            bold=True,
        )
        for place, row in enumerate(rows):
            width = 30 if row.counts else 50
            label = short(row.label, width if row.ratio else 80)
            p = p_value(row.ratio.p) if row.ratio and row.ratio.p >= 0 else ""
            _line(
                page,
                place,
                label,
                row.counts,
                str(row.ratio or row.note),
                p,
                bold=row.is_summary,
                indent=0.02 * row.indented,
            )
        _marks(axes, rows)
        return image(drawn)


def _line(
    page: Axes, place: float, label: str, counts: str, ratio: str, p: str, *, bold: bool, indent: float = 0
) -> None:
    for across, text, side, size in (
        (indent, label, "left", TEXT_SIZE),
        (0.44, counts, "right", TEXT_SIZE),
        (0.745, ratio, "left", TEXT_SIZE * RATIO_WIDTH / max(len(ratio), RATIO_WIDTH)),
        (1, p, "right", TEXT_SIZE),
    ):
        if text:
            page.text(
                across, place, text, ha=side, va="center", weight="bold" if bold else "normal", size=size
            )


def _marks(axes: Axes, rows: list[Row]) -> None:
    ratios = [
        (row.ratio.value, row.ratio.lower, row.ratio.upper) if row.ratio else (math.nan,) * 3 for row in rows
    ]
    value, lower, upper = np.array(ratios).T
    has_intervals = not np.isnan(lower).all()
    value[has_intervals & np.isnan(lower)] = np.nan
    low = max(np.nanmin([0.7, *value, *lower]) / 1.1, 1 / WIDEST)
    high = min(np.nanmax([1.4, *value, *upper]) * 1.1, WIDEST)
    places = np.arange(len(rows))
    summary = np.array([row.is_summary for row in rows])
    axes.vlines(1, -0.5, len(rows), color=GREY, linewidth=0.8)
    axes.hlines(places, lower.clip(low, high), upper.clip(low, high), color=BLUE, linewidth=1.2)
    axes.plot(value[~summary], places[~summary], "s", color=BLUE, markersize=4)
    axes.plot(value[summary], places[summary], "D", color="black", markersize=5)
    references = [place for place, row in enumerate(rows) if row.note.startswith("1 ")]
    axes.plot(np.ones(len(references)), references, "s", color=GREY, markerfacecolor="white", markersize=4)
    for end, beyond, marker in (
        (low, np.fmin(lower, value) < low, "<"),
        (high, np.fmax(upper, value) > high, ">"),
    ):
        axes.plot(np.full(beyond.sum(), end), places[beyond], marker, color=BLUE, markersize=4, clip_on=False)
    axes.set(xlim=(low, high), facecolor="none")
    axes.spines["left"].set_visible(False)
    ratio_axis(axes.xaxis, low, high)
