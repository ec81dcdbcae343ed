"""A comparison's figures."""

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from fedsurv.report.canvas import BLUE, GREY, ORANGE, Picture, figure, image, label_rows, short
from fedsurv.results.labels import SURVIVAL_LABELS
from fedsurv_server.comparison.trials import BETTER, REFERENCE

MAX_COVARIATES = 25


def sina(splits: pd.DataFrame, metric: str) -> Picture:
    """Each split is a point, scattered as widely as points are dense there, over a box plot."""
    by_model, random = splits.groupby("model", sort=False)[metric], np.random.default_rng(0)
    with figure(3.4) as drawn:
        axes = drawn.subplots()
        for place, (model, scores) in enumerate(by_model):
            if len(values := scores.dropna().to_numpy()):
                line = {"color": GREY}
                axes.boxplot(
                    values,
                    positions=[place],
                    widths=0.7,
                    showfliers=False,
                    medianprops={"color": "black"},
                    boxprops=line,
                    whiskerprops=line,
                    capprops=line,
                )
                density = np.exp(-(((values[:, None] - values) / (0.5 * values.std() + 1e-12)) ** 2) / 2).sum(
                    axis=1
                )
                across = place + 0.3 * density / density.max() * random.uniform(-1, 1, len(values))
                axes.plot(
                    across, values, ".", color=ORANGE if model == REFERENCE else BLUE, alpha=0.6, markersize=4
                )
        axes.set_xticks(range(len(by_model)), splits.model.unique(), rotation=30, ha="right")
        axes.set_ylabel(
            f"{SURVIVAL_LABELS[metric]} ({'higher' if BETTER[metric] > 0 else 'lower'} is better)"
        )
        return image(drawn)


def against_cox(differences: pd.DataFrame) -> Picture:
    with figure(0.9 + 0.24 * differences.model.nunique()) as drawn:
        for axes, (metric, sign) in zip(
            drawn.subplots(1, len(BETTER), sharey=True), BETTER.items(), strict=True
        ):
            rows = differences[differences.metric == metric].reset_index()
            axes.axvline(0, color=ORANGE)
            axes.hlines(rows.index, rows.lower, rows.upper, color=BLUE)
            axes.plot(rows.difference, rows.index, "o", color=BLUE, markersize=4)
            axes.set_title(
                f"{SURVIVAL_LABELS[metric]} minus Cox's ({'right' if sign > 0 else 'left'} is better)"
            )
            axes.xaxis.set_major_locator(MaxNLocator(5))
            label_rows(axes, rows.model.tolist())
        return image(drawn)


def importance_map(importance: pd.DataFrame) -> Picture:
    wide = importance.pivot(index="covariate", columns="model", values="importance")[
        importance.model.unique()
    ]
    wide = wide.loc[wide.mean(axis=1).sort_values(ascending=False).index[:MAX_COVARIATES]].fillna(0)
    with figure(1.0 + 0.26 * len(wide)) as drawn:
        axes, top = drawn.subplots(), max(wide.to_numpy().max(), 1e-3)
        axes.pcolormesh(range(wide.shape[1]), range(len(wide)), wide, cmap="Blues", vmin=0, vmax=top)
        for (row, column), fall in np.ndenumerate(wide.to_numpy()):
            colour = "white" if fall > 0.6 * top else "black"
            axes.text(column, row, f"{fall:z.3f}", ha="center", va="center", size=8, color=colour)
        axes.set_xticks(range(wide.shape[1]), wide.columns, rotation=30, ha="right")
        axes.set_yticks(range(len(wide)), [short(name) for name in wide.index])
        axes.invert_yaxis()
        axes.spines[:].set_visible(False)
        return image(drawn)
