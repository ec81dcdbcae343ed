"""Figures that set synthetic patients beside the real ones."""

import numpy as np
from matplotlib.axes import Axes

from fedsurv.arrays import Floats
from fedsurv.design.terms import all_terms
from fedsurv.report.canvas import BLUE, FAINT, ORANGE, Picture, figure, image, short
from fedsurv.results.illustrations import Profile
from fedsurv.study import Categorical, Covariate, Study

COLOURS = {"Real": "black", "Uploaded": ORANGE, "Redrawn": BLUE, "Synthetic": BLUE}
MAX_PANELS = 24
PANELS_PER_ROW = 4


def fidelity_figures(study: Study, profiles: dict[str, Profile]) -> dict[str, Picture]:
    return {"marginals": _marginals(study, profiles), "outcomes": _outcomes(study, profiles)}


def _marginals(study: Study, profiles: dict[str, Profile]) -> Picture:
    shown = list(study.covariates.items())[:MAX_PANELS]
    rows = -(-len(shown) // PANELS_PER_ROW)
    with figure(0.4 + 1.5 * rows) as drawn:
        for position, (column, covariate) in enumerate(shown):
            axes = drawn.add_subplot(rows, PANELS_PER_ROW, position + 1, title=short(column, 24))
            _marginal(
                axes, covariate, {label: profile.shares[position] for label, profile in profiles.items()}
            )
        drawn.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(profiles))
        return image(drawn)


def _marginal(axes: Axes, covariate: Covariate, by_cohort: dict[str, Floats]) -> None:
    for number, (label, shares) in enumerate(by_cohort.items()):
        if isinstance(covariate, Categorical):
            places = np.arange(len(shares))
            width = 0.8 / len(by_cohort)
            axes.bar(places - 0.4 + (number + 0.5) * width, shares, width, color=COLOURS[label], label=label)
            names = [short(str(level), 9) for level in covariate.levels]
            axes.set_xticks(places, names, rotation=90 if len("".join(names)) > 16 else 0)
        else:
            edges = np.linspace(*covariate.typical_range, len(shares) + 1)
            axes.stairs(shares, edges, color=COLOURS[label], label=label)


def _outcomes(study: Study, profiles: dict[str, Profile]) -> Picture:
    shown = all_terms(study.covariates)[: 2 * MAX_PANELS]
    with figure(max(3.0, 0.8 + 0.17 * len(shown))) as drawn:
        curves, effects = drawn.subplots(1, 2)
        for (label, profile), marker in zip(profiles.items(), "|os", strict=False):
            colour = COLOURS[label]
            curves.step(
                profile.survival.time, profile.survival.survival, where="post", color=colour, label=label
            )
            if profile.effects is not None:
                size = 10 if label == "Real" else 4
                effects.plot(
                    profile.effects[: len(shown)], range(len(shown)), marker, color=colour, markersize=size
                )
        curves.set(xlabel=f"Time ({study.outcome.unit})", ylabel="Event-free", xlim=(0, None), ylim=(0, 1.02))
        curves.legend()
        effects.axvline(0, color="#cccccc", zorder=0)
        effects.set_yticks(range(len(shown)), [short(term.name(study.covariates)) for term in shown])
        effects.set(xlabel="Log hazard ratio", ylim=(len(shown) - 0.5, -0.5))
        effects.grid(axis="y", color=FAINT)
        return image(drawn)
