"""The figures of a treatment's effect."""

import numpy as np
import pandas as pd

from fedsurv.report.canvas import BLUE, GREY, ORANGE, Picture, figure, image, label_rows, short
from fedsurv.report.forest import MAX_FOREST_ROWS, forest
from fedsurv.results.forest import Ratio, Row
from fedsurv.results.headlines import BALANCED


def overlap_and_balance(overlap: pd.DataFrame, balance: pd.DataFrame) -> Picture:
    rows = (
        balance.dropna(subset="smd_before")
        if "smd_before" in balance
        else balance[:0].assign(smd_before=0, smd_after=0)
    )
    # Two levels have one difference.
    column = rows.term.str.partition("=")[0] if len(rows) else rows.term
    rows = rows[~(column.duplicated(keep="last") & (column.map(column.value_counts()) == 2))]
    rows = rows.sort_values("smd_before", key=abs, ascending=False).head(MAX_FOREST_ROWS // 2)
    with figure(max(2.8, 0.9 + 0.19 * len(rows))) as drawn:
        scores, differences = drawn.subplots(1, 2)
        for (arm, own), colour in zip(overlap.groupby("arm", sort=False), (BLUE, ORANGE), strict=True):
            edges = np.append(own["from"], own.to.iloc[-1])
            density = own.about_patients / np.diff(edges) / own.about_patients.sum()
            scores.stairs(density, edges, fill=True, alpha=0.45, color=colour, label=short(str(arm), 20))
        scores.set(xlabel="Propensity", ylabel="Density", xlim=(0, 1))
        scores.legend()
        places = range(len(rows))
        differences.axvline(BALANCED, color=GREY, linewidth=0.8, linestyle="--")
        differences.plot(
            rows.smd_before.abs(),
            places,
            "o",
            color=GREY,
            markerfacecolor="white",
            label="Before",
            clip_on=False,
        )
        differences.plot(
            rows.smd_after.abs(),
            places,
            "o",
            color="black",
            markersize=4,
            label="After weighting",
            clip_on=False,
        )
        differences.set(xlabel="Absolute standardised difference", xlim=(0, None))
        differences.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
        label_rows(differences, rows.characteristic.str.removesuffix(", mean (SD)").tolist() or [""])
        return image(drawn)


def by_site(effects: pd.DataFrame, name: str) -> Picture:
    """Of very many sites, those with the narrowest intervals."""
    records = effects.to_dict("records")
    pooled = (
        [Row(records.pop()["site"], Ratio.of(effects.iloc[-1].to_dict()), is_summary=True)]
        if len(records) > 1
        else []
    )
    widest = sorted(record["se"] for record in records)[: MAX_FOREST_ROWS - 1][-1]
    return forest([Row(own["site"], Ratio.of(own)) for own in records if own["se"] <= widest] + pooled, name)
