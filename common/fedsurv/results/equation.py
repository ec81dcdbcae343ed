"""A linear model written out, for the report and for the calculator."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedsurv.analyses.assessment.groups import axis_ticks
from fedsurv.design.terms import Band, InPeriod, Number, Part, Spline, Transformed, parts_of
from fedsurv.models.base import BASELINE
from fedsurv.models.hazards import OF_COMPETING
from fedsurv.models.model import Model
from fedsurv.stats.curves import between_edges
from fedsurv.stats.splines import cubic_pieces
from fedsurv.study import Categorical
from fedsurv.study.columns import label_of, labels_of
from fedsurv.study.models import MODELS

MOST_TERMS = 100  # in the report
MOST_STRATA = 12


@dataclass(frozen=True)
class Equation:
    """The linear predictor is the intercept plus the sum over terms of coef (term - centre)."""

    terms: list[tuple[str, str, list[str]]]  # each with its centre, and its coefficient for each cause
    knots: dict[str, tuple[float, ...]]
    intercept: float | None
    times: list[float]
    baselines: dict[str, list[float]]  # the cumulative hazard at those, by stratum and cause

    @staticmethod
    def of(model: Model) -> "Equation | None":
        study = model.study
        design = model.design
        if not is_written_out(model) or len(design.terms) > MOST_TERMS or study.stratum_count > MOST_STRATA:
            return None
        labels = labels_of(study.covariates)
        causes = _causes(model)
        coef = np.array([model.weights[cause + "coef"] / design.scale for cause in causes]).T.tolist()
        names = [term.text(study.covariates, labels) for term in design.terms]
        splines = (part for term in design.terms for part in parts_of(term) if isinstance(part, Spline))
        times = np.union1d(axis_ticks(study.outcome)[1:], [*study.outcome.all_horizons, *design.splits])
        baselines = {}
        for cause in causes if BASELINE in model.weights else ():
            hazards = between_edges(model.weights[cause + BASELINE], model.edges, times).tolist()
            for stratum, own in zip(_strata(model), hazards, strict=True):
                event = ("Competing event" if cause else "Event of interest") * (len(causes) > 1)
                baselines[", ".join(filter(None, [event, stratum])) or "All patients"] = own
        return Equation(
            list(map(_written, names, design.centre, design.scale, coef)),
            {spline.effect(labels): spline.knots for spline in splines},
            float(model.weights["intercept"].item()) if "intercept" in model.weights else None,
            times.tolist(),
            baselines,
        )


def _written(name: str, centre: float, scale: float, coef: list[float]) -> tuple[str, str, list[str]]:
    """With more digits where a term's part in the linear predictor is large, as when terms cancel."""

    def digits(size: float, fewest: int) -> int:
        return max(fewest, 4 + math.ceil(math.log10(max(map(abs, coef)) * size + 1e-9)))

    return name, f"{centre:.{digits(abs(centre), 6)}g}", [f"{own:#.{digits(scale, 4)}g}" for own in coef]


def is_written_out(model: Model) -> bool:
    return MODELS[model.study.method.model].linear and not model.genes


def calculator_model(model: Model) -> dict[str, Any]:
    """All that the calculator's script needs, as plain values."""
    study = model.study
    design = model.design
    covariates = list(study.covariates.values())
    required = study.required

    def field(at: int) -> dict[str, Any]:
        own = covariates[at]
        about = {
            "at": at,
            "label": label_of(study.covariates, at, with_unit=True),
            "required": at in required,
        }
        if isinstance(own, Categorical):
            levels = enumerate(map(str, own.levels))
            return about | {"levels": [each for each in levels if each[0] not in design.left_out.get(at, ())]}
        return about | {"range": own.range, "integer": own.integer}

    terms = [
        {
            "parts": [_part(part) for part in parts_of(term)],
            "period": (term.start, term.stop) if isinstance(term, InPeriod) else (None, None),
            "centre": design.centre[place],
            "scale": design.scale[place],
            "clip": design.clip and (design.clip[0][place], design.clip[1][place]),
        }
        for place, term in enumerate(design.terms)
    ]
    causes = [
        {
            name: own.tolist()
            for name in ("coef", "intercept", BASELINE)
            if (own := model.weights.get(cause + name)) is not None
        }
        for cause in _causes(model)
    ]
    return {
        "fields": [field(at) for at in study.inputs],
        "strata": list(study.strata.items()),
        "terms": terms,
        "causes": causes,
        "edges": model.edges.tolist(),
        "splits": design.splits,
        "subdistribution": study.method.subdistribution,
        "horizon": study.outcome.horizon,
        "end": study.outcome.max_time,
    }


def _causes(model: Model) -> list[str]:
    return [cause for cause in ("", OF_COMPETING) if cause + "coef" in model.weights]


def _strata(model: Model) -> list[str]:
    names = [""]
    for at in model.study.strata:
        own = list(model.study.covariates.values())[at]
        assert isinstance(own, Categorical)
        label = label_of(model.study.covariates, at)
        names = [f"{name}, {label} {level}".removeprefix(", ") for name in names for level in own.levels]
    return names


def _part(part: Part) -> dict[str, Any]:
    at = {"at": part.covariate}
    if isinstance(part, Number):
        return at
    if isinstance(part, Band):
        return at | {"band": (part.low, part.high, part.right)}
    if isinstance(part, Transformed):
        return at | {"quantity": part.quantity.model_dump()}
    if isinstance(part, Spline):
        pieces = cubic_pieces(part.knots, part.index).tolist()
        return at | {"quantity": part.quantity.model_dump(), "knots": part.knots, "pieces": pieces}
    return at | {"levels": part.codes}
