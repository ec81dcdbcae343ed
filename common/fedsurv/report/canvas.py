"""The style of the report's figures, and their form in the page: SVG in a data address."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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


def image(drawn: Figure) -> str:
    svg = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text
        drawn.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def short(name: str, width: int = 28) -> str:
    name = "".join(character if character.isprintable() else " " for character in name)
    return name if len(name) <= width else f"{name[: width // 2 - 1]}…{name[-(width // 2) :]}"


def label_rows(axes: Axes, labels: list[str]) -> None:
    axes.set_yticks(range(len(labels)), [short(label) for label in labels])
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.grid(axis="y", color=FAINT)
    axes.set_axisbelow(True)
