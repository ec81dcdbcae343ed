"""The style of the report's figures, and their forms: files, and SVG in a data address for the page."""

import base64
import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

# Okabe and Ito's colours, which stay apart for colour-blind readers.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9")
BLUE, ORANGE, GREEN, RED = PALETTE[:4]
GREY, FAINT = "#666666", "#e6e6e6"


@contextmanager
def figure(height: float, width: float = 8) -> Iterator[Figure]:
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(
            {
                "axes.spines.right": False,
                "axes.spines.top": False,
                "axes.titlesize": 9,
                "font.size": 9,
                "legend.frameon": False,
                "svg.fonttype": "none",  # the browser has fonts for every script
                "svg.hashsalt": "fedsurv",
                "text.parse_math": False,  # a column's name may have dollar signs
            }
        )
        yield Figure(figsize=(width, height), layout="constrained")


@dataclass(frozen=True)
class Picture:
    svg: bytes
    pdf: bytes

    def __str__(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg).decode()


def image(drawn: Figure) -> Picture:
    svg, pdf = io.BytesIO(), io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text
        if layout := drawn.get_layout_engine():
            layout.execute(drawn)
            drawn.set_layout_engine(None)  # or else each file would begin with a trial drawing
        drawn.savefig(svg, format="svg", metadata={"Date": None})
        drawn.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(svg.getvalue(), pdf.getvalue())


def ratio_axis(axis: Axis, low: float, high: float) -> None:
    """Round ticks for a logarithmic one."""
    ticks = {2.5: (1, 1.25, 1.5, 2, 6, 8), 6: (1, 1.5, 2, 3, 5, 7), 100: (1, 2, 5), math.inf: (1,)}
    subs = next(own for widest, own in ticks.items() if high / low < widest)
    axis.set_major_locator(LogLocator(subs=subs))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())


def short(name: str, width: int = 28) -> str:
    name = "".join(character if character.isprintable() else " " for character in name)
    return name if len(name) <= width else f"{name[: width // 2 - 1]}…{name[-(width // 2) :]}"


def label_rows(axes: Axes, labels: list[str]) -> None:
    axes.set_yticks(range(len(labels)), [short(label) for label in labels])
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.grid(axis="y", color=FAINT)
    axes.set_axisbelow(True)
