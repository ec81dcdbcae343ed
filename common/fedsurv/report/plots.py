"""Figures of training, and those that need patients' rows, real or synthetic."""

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fedsurv.report.canvas import BLUE, FAINT, GREY, ORANGE, RED, Picture, figure, image
from fedsurv.results.illustrations import RiskGroup
from fedsurv.results.labels import METRIC_LABELS
from fedsurv.results.results import Estimate
from fedsurv.study import Study

RISK_GROUPS = {"Lowest third": BLUE, "Middle third": ORANGE, "Highest third": RED}


def arms(metrics: dict[str, dict[str, Estimate]]) -> Picture:
    shown = {"c_index": "higher", "td_auc": "higher", "ibs": "lower"}
    if "auc" in metrics["federated"]:
        shown = {"auc": "higher", "accuracy": "higher", "brier": "lower"}
    with figure(0.9 + 0.28 * len(metrics)) as drawn:
        for axes, (metric, better) in zip(
            drawn.subplots(1, len(shown), sharey=True), shown.items(), strict=True
        ):
            for row, (arm, estimates) in enumerate(metrics.items()):
                estimate, colour = estimates[metric], BLUE if arm == "federated" else GREY
                if not np.isnan(estimate.mean):
                    axes.errorbar(estimate.mean, row, xerr=np.nan_to_num(estimate.se), fmt="o", color=colour)
            low, high = axes.get_xlim()
            # Never so narrow that a difference in the fourth decimal looks large.
            half = max(0.6 * (high - low), 0.015)
            axes.set(xlim=((low + high) / 2 - half, (low + high) / 2 + half), ylim=(len(metrics) - 0.5, -0.5))
            axes.set_title(f"{METRIC_LABELS[metric]} ({better} is better)")
            axes.set_yticks(range(len(metrics)), [arm.capitalize() for arm in metrics])
            axes.xaxis.set_major_locator(MaxNLocator(4, prune="both"))
            axes.grid(axis="y", color=FAINT)
        return image(drawn)


def risk_groups(groups: list[RiskGroup], study: Study) -> Picture:
    with figure(3.6) as drawn:
        axes = drawn.subplots()
        for group in groups:
            label, colour = list(RISK_GROUPS.items())[group.third]
            label = f"{label} (n ≈ {group.patients:,})"
            axes.step(group.observed.time, group.observed.survival, where="post", color=colour, label=label)
            style = "x" if study.classifies else "--"
            axes.plot(group.predicted.time, group.predicted.survival, style, color=colour, linewidth=1)
        styles = [
            Line2D([], [], color=GREY, label="Observed"),
            Line2D(
                [],
                [],
                color=GREY,
                linestyle="--",
                marker="x" * study.classifies,
                linewidth=1,
                label="Mean prediction",
            ),
        ]
        drawn.legend(handles=[*axes.get_legend_handles_labels()[0], *styles], loc="outside right upper")
        axes.set(
            xlabel=f"Time ({study.outcome.unit})", ylabel="Without the event", xlim=(0, None), ylim=(0, 1.02)
        )
        return image(drawn)


def training_curve(losses: list[float], step: str) -> Picture:
    with figure(2.4) as drawn:
        axes = drawn.subplots()
        axes.plot(losses, color=BLUE, marker="." if len(losses) < 100 else None)
        axes.set(xlabel=step, ylabel="Loss per patient")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.ticklabel_format(useOffset=False)
        return image(drawn)
