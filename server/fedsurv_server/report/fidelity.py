"""Figures that set synthetic patients beside the real ones."""

import numpy as np
from matplotlib.axes import Axes

from fedsurv.arrays import Floats
from fedsurv.design.design import all_terms, expand, term_bounds
from fedsurv.models.central import fit_central
from fedsurv.stats.timegrid import kaplan_meier
from fedsurv.study import Categorical, Covariate, Study, Syndsurv
from fedsurv.tables.cohort import Cohort
from fedsurv_server.methods.base import Fitted
from fedsurv_server.report.canvas import BLUE, CURVE_POINTS, FAINT, ORANGE, figure, image, short

COLOURS = {"Real": "black", "Uploaded": ORANGE, "Redrawn": BLUE}
MAX_PANELS = 24
PANELS_PER_ROW = 4
BINS = 13


def fidelity_figures(fitted: Fitted, real: Cohort) -> dict[str, str]:
    cohorts = {"Real": real, "Uploaded": Cohort.join([upload.cohort for upload in fitted.uploads.values()])}
    if fitted.redrawn:
        cohorts["Redrawn"] = fitted.synthetic
    study = fitted.model.study
    return {"marginals": _marginals(study, cohorts), "outcomes": _outcomes(study, cohorts)}


def _marginals(study: Study, cohorts: dict[str, Cohort]) -> str:
    shown = list(study.covariates.items())[:MAX_PANELS]
    rows = -(-len(shown) // PANELS_PER_ROW)
    with figure(0.4 + 1.5 * rows) as drawn:
        for position, (column, covariate) in enumerate(shown):
            axes = drawn.add_subplot(rows, PANELS_PER_ROW, position + 1, title=short(column, 24))
            _marginal(
                axes, covariate, {label: cohort.values[:, position] for label, cohort in cohorts.items()}
            )
        drawn.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(cohorts))
        return image(drawn)


def _marginal(axes: Axes, covariate: Covariate, columns: dict[str, Floats]) -> None:
    for number, (label, cells) in enumerate(columns.items()):
        known = cells[~np.isnan(cells)]
        weights = np.ones(len(known)) / len(known) if len(known) else known
        if isinstance(covariate, Categorical):
            places, width = np.arange(len(covariate.levels)), 0.8 / len(columns)
            shares = np.bincount(known.astype(int), weights, len(places))
            axes.bar(places - 0.4 + (number + 0.5) * width, shares, width, color=COLOURS[label], label=label)
            names = [short(str(level), 9) for level in covariate.levels]
            axes.set_xticks(places, names, rotation=90 if len("".join(names)) > 16 else 0)
        else:
            bounds = covariate.typical_range
            shares, edges = np.histogram(known.clip(*bounds), BINS, bounds, weights=weights)
            axes.stairs(shares, edges, color=COLOURS[label], label=label)


def _outcomes(study: Study, cohorts: dict[str, Cohort]) -> str:
    assert isinstance(study.method, Syndsurv)
    cox = study.model_copy(update={"method": Syndsurv(name="syndsurv", ridge=study.method.ridge)})
    terms = all_terms(study.covariates)
    typical = np.ma.masked_invalid(
        expand(cohorts["Real"].values, terms).clip(*term_bounds(study.covariates, terms))
    )
    spread, shown = typical.std(axis=0).filled(0), terms[: 2 * MAX_PANELS]
    with figure(max(3.0, 0.8 + 0.17 * len(shown))) as drawn:
        curves, effects = drawn.subplots(1, 2)
        for (label, cohort), marker in zip(cohorts.items(), "|os", strict=False):
            times = np.linspace(0, cohort.time.max(), CURVE_POINTS)
            survival = kaplan_meier(cohort.time, cohort.event, times)
            curves.step(times, survival, where="post", color=COLOURS[label], label=label)
            if cohort.event.any():
                model = fit_central(cox, cohort, seed=0, clip=True).model
                per_spread = (model.weights["coef"] / model.encoder.scale * spread)[: len(shown)]
                size = 10 if label == "Real" else 4
                effects.plot(per_spread, range(len(shown)), marker, color=COLOURS[label], markersize=size)
        curves.set(xlabel=f"Time ({study.outcome.unit})", ylabel="Event-free", xlim=(0, None), ylim=(0, 1.02))
        curves.legend()
        effects.axvline(0, color="#cccccc", zorder=0)
        effects.set_yticks(range(len(shown)), [short(term.name(study.covariates)) for term in shown])
        effects.set(xlabel="Log hazard ratio", ylim=(len(shown) - 0.5, -0.5))
        effects.grid(axis="y", color=FAINT)
        return image(drawn)
