"""Curves over time, and those of an effect."""

import itertools
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from fedsurv.report.canvas import GREY, PALETTE, Picture, figure, image, ratio_axis, short
from fedsurv.study import Outcome

LARGEST_DRAWN_STEP = 0.02  # its height times its share of the axis
PANELS_PER_ROW = 3


def steps(
    curves: pd.DataFrame, at_risk: pd.DataFrame | None, outcome: Outcome, title: str, *, tied: bool
) -> Picture:
    """By level, of ``survival`` or of ``incidence``. The numbers at risk stand under the ticks."""
    levels = curves.level.unique().tolist()
    value = "incidence" if "incidence" in curves else "survival"
    table_height = 0 if at_risk is None else 0.2 * len(levels)
    with figure(2.8 + table_height + 0.3 * bool(table_height)) as drawn:
        grid = (
            drawn.add_gridspec(2, height_ratios=[2.4, table_height])
            if table_height
            else drawn.add_gridspec(1)
        )
        axes = drawn.add_subplot(grid[0])
        colours = dict(zip(levels, itertools.cycle(PALETTE)))
        marks = {
            short(level, 22): Line2D([], [], color=colours[level]) for level in levels if len(levels) > 1
        }
        for level, colour in colours.items():
            own = curves[curves.level == level]
            if "cause" in own:
                if len(levels) == 1:
                    _draw_steps(axes, own[own.cause == "competing"], value, GREY, outcome, tied)
                    marks = {
                        "Event of interest": Line2D([], [], color=colour),
                        "Competing event": Line2D([], [], color=GREY),
                    }
                own = own[own.cause == "event"]
            _draw_steps(axes, own, value, colour, outcome, tied)
        top = 1.02 if value == "survival" else min(1.02, max(axes.get_ylim()[1], 0.01))
        axes.set(
            ylim=(0, top),
            xlim=(-0.04 * outcome.max_time, 1.03 * outcome.max_time),
            xlabel=f"Time ({outcome.unit})",
        )
        axes.set_ylabel("Event-free" if value == "survival" else "Cumulative incidence")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        if marks:
            axes.legend(
                list(marks.values()), list(marks), title=short(title, 22), loc=(1.01, 0), alignment="left"
            )
        if at_risk is not None:
            _draw_at_risk(drawn.add_subplot(grid[1], sharex=axes), at_risk, colours)
        return image(drawn)


def ratio_panels(
    panels: dict[str, pd.DataFrame], across: str, name: str, axis_label: str | None = None
) -> Picture:
    """``panels`` are by their label. Each has ``ratio`` with its bounds, perhaps by ``level``."""
    columns = min(len(panels), PANELS_PER_ROW)
    rows = -(-len(panels) // columns)
    with figure(2.6 * rows) as drawn:
        for place, (label, panel) in enumerate(panels.items(), start=1):
            axes = drawn.add_subplot(rows, max(columns, 2), place, yscale="log", ylabel=name)
            axes.axhline(1, color=GREY, linewidth=0.8)
            levels = panel.groupby("level", sort=False) if "level" in panel else [("", panel)]
            for (level, own), colour in zip(levels, itertools.cycle(PALETTE)):
                axes.plot(own[across], own.ratio, color=colour, label=short(str(level), 22))
                axes.fill_between(own[across], own.lower, own.upper, color=colour, alpha=0.15, linewidth=0)
            low, high = np.clip(axes.get_ylim(), [0.01, 1.4], [0.7, 100])
            axes.set(
                ylim=(low, high),
                xlabel=axis_label or short(label, 40),
                title=short(label, 40) if axis_label else "",
            )
            ratio_axis(axes.yaxis, low, high)
            if len(levels) > 1:
                axes.legend(fontsize=8)
        return image(drawn)


def _draw_steps(
    axes: Axes, points: pd.DataFrame, value: str, colour: str, outcome: Outcome, tied: bool
) -> None:
    """Unless times are ``tied``, the events between two points are spread out, so their step is midway.

    A step would mislead across a long interval with a large change, so a dotted line crosses that.
    """
    where: Literal["post", "mid"] = "post" if tied else "mid"
    length = points.time.diff() / outcome.max_time
    unknown = (length > 0.1) & (points[value].diff().abs() * length > LARGEST_DRAWN_STEP)
    for _, run in points.groupby(unknown.cumsum()):
        axes.step(run.time, run[value], where=where, color=colour, linewidth=1.2, marker=".", markersize=3)
        axes.fill_between(run.time, run.lower, run.upper, step=where, color=colour, alpha=0.15, linewidth=0)
    for end in np.flatnonzero(unknown):
        ends = points.iloc[end - 1 : end + 1]
        axes.plot(ends.time, ends[value], ".:", color=colour, linewidth=1)
        axes.vlines(ends.time, ends.lower, ends.upper, color=colour, alpha=0.5, linewidth=1)


def _draw_at_risk(table: Axes, at_risk: pd.DataFrame, colours: dict[str, str]) -> None:
    for row, (level, colour) in enumerate(colours.items()):
        for point in at_risk[at_risk.level == level].to_dict("records"):
            rough = pd.isna(point["at_risk"]) and point["about_at_risk"] > 0
            text = f"{'≈' * rough}{point['about_at_risk']}"
            table.text(
                point["time"], row, text, color=colour, ha="center", va="center", size=8, in_layout=False
            )
    table.set_xticks(at_risk.time.unique())
    table.set_title("At risk", loc="left", size=8)
    table.set_yticks(range(len(colours)), [short(level, 14) for level in colours])
    table.set_ylim(len(colours) - 0.5, -0.5)
    table.tick_params(length=0, labelbottom=False)
    table.spines[:].set_visible(False)
