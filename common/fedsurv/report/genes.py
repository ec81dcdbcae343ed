"""The plot of an expression study's genes."""

import pandas as pd

from fedsurv.report.canvas import BLUE, RED, Picture, figure, image, label_rows

TOP_GENES = 10


def top_genes(genes: pd.DataFrame) -> Picture:
    rows = genes.head(TOP_GENES)
    with figure(0.8 + 0.22 * len(rows)) as drawn:
        axes = drawn.subplots()
        axes.barh(range(len(rows)), rows.coef, 0.6, color=[RED if coef > 0 else BLUE for coef in rows.coef])
        axes.set_xlabel("Coefficient per standard deviation (positive is higher risk)")
        label_rows(axes, rows.gene.tolist())
        return image(drawn)
