"""A panel per cohort: the C-index against some setting, between the pooled and isolated bounds."""

from pathlib import Path

import pandas as pd

from fedsurv.report.canvas import BLUE, GREEN, GREY, ORANGE, figure

BOUNDS = {"pooled": "--", "isolated": ":"}


def plot_curves(results: pd.DataFrame, setting: str, label: str, path: Path) -> None:
    with figure(2.7) as drawn:
        cohorts = results.groupby("cohort", sort=False)
        for axes, (cohort, rows) in zip(drawn.subplots(1, len(cohorts)), cohorts, strict=True):
            colours = iter((BLUE, ORANGE, GREEN))
            for arm, scores in rows.groupby("arm", sort=False):
                if arm in BOUNDS:
                    axes.axhline(scores.c_index.mean(), color=GREY, linestyle=BOUNDS[arm], label=arm)
                else:
                    points = scores.groupby(setting).c_index.agg(["mean", "sem"])
                    axes.errorbar(
                        points.index,
                        points["mean"],
                        points["sem"],
                        color=next(colours),
                        marker=".",
                        label=arm,
                    )
            axes.set(title=cohort, xscale="log", xlabel=label)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.set_xticks(rows[setting].dropna().unique())
            axes.minorticks_off()
            axes.tick_params(axis="x", labelsize=7, labelrotation=45)
        drawn.axes[0].set_ylabel("C-index")
        drawn.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5)
        path.parent.mkdir(parents=True, exist_ok=True)
        drawn.savefig(path, dpi=130)
