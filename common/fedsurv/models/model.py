"""A fitted model with its own preprocessing: prediction from a raw table, saving and loading."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeInt
from safetensors import SafetensorError

from fedsurv.arrays import Bools, Floats, Weights, blocks, pack, shapes_of, unpack
from fedsurv.design.design import Design
from fedsurv.design.terms import has_level, stratum_of
from fedsurv.errors import InputError, some_of
from fedsurv.files import write_atomically
from fedsurv.models import learner_of
from fedsurv.models.base import BASELINE, CurveLearner, ProportionalLearner
from fedsurv.models.hazards import COVARIANCE, OF_COMPETING, Hazards
from fedsurv.schema import Schema, read_json
from fedsurv.stats.curves import Curves, GridCurves, ProportionalCurves
from fedsurv.stats.incidence import log_log_interval
from fedsurv.study import Study
from fedsurv.tables.cells import Cells
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.expression import SMALLEST_BATCH, mostly_blank, standardise, with_genes
from fedsurv.tables.mapping import Mapping
from fedsurv.tables.table import Table, find_columns

DESCRIPTION_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"


class Description(Schema):
    format: Literal[1]
    study: Study
    design: Design = Field(alias="encoder")
    edges: list[float]
    weights_sha256: str
    shapes: dict[str, tuple[NonNegativeInt, ...]]

    @property
    def hash(self) -> str:
        return self.digest()

    def with_weights(self, weights: Weights) -> "Model":
        if _digest(weights) != self.weights_sha256:
            raise ValueError("the weights are not those of the model")
        return Model(self.study, self.design, np.array(self.edges), weights)


@dataclass(frozen=True)
class Predictions:
    """With a row per patient, and but for ``risk`` a column per time."""

    risk: Floats
    survival: Floats  # free of any event
    incidence: Floats | None  # of the event of interest, under competing risks


@dataclass(frozen=True)
class Model:
    study: Study
    design: Design
    edges: Floats
    weights: Weights

    def predict(self, frame: pd.DataFrame) -> Floats:
        """One risk per row; higher is worse. NaN for a rare level, or a missing value that is not imputed."""
        return self.predict_values(self.values_of(self._table(frame)), []).risk

    def predict_survival(
        self, frame: pd.DataFrame, times: Sequence[float] | Floats, given: float | None = None
    ) -> Floats:
        """The chance of being event-free, if so at ``given``: a row per patient, a column per time."""
        return self.predict_values(self.values_of(self._table(frame)), times, given).survival

    def predict_incidence(
        self, frame: pd.DataFrame, times: Sequence[float] | Floats, given: float | None = None
    ) -> Floats:
        """The chance of the event of interest by each time, in that shape."""
        predicted = self.predict_values(self.values_of(self._table(frame)), times, given)
        return 1 - predicted.survival if predicted.incidence is None else predicted.incidence

    def predict_intervals(
        self, frame: pd.DataFrame, times: Sequence[float], given: float | None = None
    ) -> dict[str, tuple[Floats, Floats]]:
        return self.intervals(self.values_of(self._table(frame)), times, given)

    @cached_property
    def inputs(self) -> list[str]:
        """The covariates that it predicts from."""
        return [list(self.study.covariates)[at] for at in self.study.inputs]

    def values_of(self, table: Table) -> Floats:
        cells = Cells(table)
        values = np.full((len(table.frame), len(self.study.covariates)), np.nan)
        values[:, self.study.inputs] = cells.covariates(
            {each: self.study.covariates[each] for each in self.inputs}
        )
        cells.raise_problems()
        if table.genes is None:
            return values
        batch = np.zeros(len(values), dtype=np.int64)
        usable = ~mostly_blank(table.genes, batch)
        if usable.sum() < SMALLEST_BATCH:
            raise InputError(
                f"{table.source} has {usable.sum()} samples. Genes are standardised within the new cohort "
                f"to remove its batch effect, which needs at least {SMALLEST_BATCH} from one platform"
            )
        genes = np.full_like(table.genes, np.nan)
        genes[usable] = standardise(table.genes[usable], batch[usable])
        used = self.weights["coef"][len(self.design.terms) :] != 0
        absent = used & np.isnan(genes[usable.argmax(), self.design.kept_genes])
        if absent.any():
            lacking = [self.genes[position] for position in np.flatnonzero(absent)]
            raise InputError(
                f"{table.source} lacks {absent.sum():,} genes that the model uses: {some_of(lacking)}"
            )
        return np.hstack([values, genes])

    @cached_property
    def genes(self) -> list[str]:
        """Those that all sites had."""
        return [self.study.genes[position] for position in self.design.kept_genes]

    def predict_values(
        self, values: Floats, times: Sequence[float] | Floats, given: float | None = None
    ) -> Predictions:
        at = np.array(times, dtype=np.float64, ndmin=1)
        outcome = self.study.outcome
        if given is not None and self.study.classifies:
            raise InputError("a logistic model predicts only from time zero")
        if given is not None and (at < given).any():
            raise InputError(f"survival from {given:g} is for later times, and {at.min():g} is earlier")
        for time in at if given is None else [given, *at]:
            if self.study.classifies and time != outcome.horizon:
                raise InputError(
                    f"a logistic model predicts only at its horizon, {outcome.horizon:g} {outcome.unit}"
                )
            if not 0 <= time <= outcome.max_time:
                raise InputError(
                    f"the model predicts from 0 to {outcome.max_time:g} {outcome.unit}, not at {time:g}"
                )
        curves = self.curves(values, np.append(at, given or 0))
        required = sorted(set(self.study.required).intersection(self.study.inputs))
        unknown = np.isnan(values[:, required]).any(axis=1) | self.has_rare_level(values)
        if self.study.genes and self.study.missing == "drop":
            unknown |= np.isnan(values[:, len(self.study.covariates) :]).all(axis=1)
        known = np.where(unknown, np.nan, 1)[:, None]
        event_free = curves.event_free
        survival = event_free.survival(at) if given is None else event_free.survival_given(at, given)
        incidence = None
        if self.study.outcome.competing_values:
            since = curves if given is None else curves.given(np.full(len(values), given))
            incidence = known * (1 - since.survival(at))
        return Predictions(known[:, 0] * self._risk(values, curves), known * survival, incidence)

    def intervals(
        self, values: Floats, times: Sequence[float], given: float | None = None
    ) -> dict[str, tuple[Floats, Floats]]:
        """The lower and upper 95% bounds of the ``survival`` and the ``incidence``, on the log-log scale."""
        if COVARIANCE not in self.weights:
            raise InputError(
                "this model has no intervals. They need the cox method of fedsurv 0.2 or later, without a "
                'ridge, repeated events, separation, or values filled in under missing = "impute"'
            )
        errors = np.zeros((2, len(values), len(times)))
        for rows in blocks(len(values)):
            hazards = self.hazards(values[rows], np.append(times, given or 0))
            errors[:, rows] = np.stack([hazards.errors(time, given) for time in times], axis=-1)
        predicted = self.predict_values(values, times, given)
        spared = predicted.survival if predicted.incidence is None else 1 - predicted.incidence
        lower, upper = log_log_interval(spared, errors[1])
        return {
            "survival": log_log_interval(predicted.survival, errors[0]),
            "incidence": (1 - upper, 1 - lower),
        }

    def has_rare_level(self, values: Floats) -> Bools:
        """Whether each row has a level that the model has no estimate for."""
        return has_level(values, self.design.left_out)

    def predictable(self, cohort: Cohort) -> Cohort:
        """One row for each patient of the kind that it was fitted to, followed for as long."""
        cohort = cohort.within(self.study).by_patient()
        return cohort[~self.has_rare_level(cohort.values)] if self.design.left_out else cohort

    def curves(
        self, values: Floats, times: Floats | None = None, *, features: Floats | None = None
    ) -> Curves:
        """``times`` are those at which they will be read, and ``features`` the design matrix, if known."""
        if self.design.splits or OF_COMPETING + BASELINE in self.weights:
            return self.hazards(values, np.zeros(0) if times is None else times).curves()
        if features is None:
            features = self.design.matrix(values)
        learner = learner_of(self.study)
        if isinstance(learner, CurveLearner):
            return learner.curves(self.weights, features, self.edges)
        assert isinstance(learner, ProportionalLearner)
        log_risk = learner.log_risk(self.weights, features)
        return ProportionalCurves(
            log_risk, self.edges, self.weights[BASELINE], stratum_of(self.study, values)
        )

    def coefficients(self, cause: str = "") -> pd.DataFrame | None:
        """A linear model's log hazard or odds ratios, for a change of ``per`` in each covariate."""
        if "coef" not in self.weights:
            return None
        terms = self.design.names(self.study.covariates)
        per = np.array([term.per(self.study.covariates) for term in self.design.terms])
        scale = self.design.scale
        coef = self.weights[cause + "coef"][: len(terms)] / scale
        if "interactions" in self.weights:
            # Multiplying out the centred products moves part of each into the main effects.
            products = self.weights["interactions"] / np.outer(scale, scale)
            pairs = np.nonzero(products)
            coef = np.concatenate([coef - (products + products.T) @ self.design.centre, products[pairs]])
            per = np.append(per, per[pairs[0]] * per[pairs[1]])
            terms += [f"{terms[first]}:{terms[second]}" for first, second in zip(*pairs, strict=True)]
        return pd.DataFrame({"term": terms, "coef": coef * per})

    @property
    def description(self) -> Description:
        return Description(
            format=1,
            study=self.study,
            encoder=self.design,
            edges=self.edges.tolist(),
            weights_sha256=_digest(self.weights),
            shapes=dict(sorted(shapes_of(self.weights).items())),
        )

    def save(self, folder: Path) -> None:
        write_atomically(folder / WEIGHTS_FILE, pack(self.weights))
        write_atomically(folder / DESCRIPTION_FILE, self.description.model_dump_json(indent=2))

    @staticmethod
    def load(folder: Path) -> "Model":
        for name in (DESCRIPTION_FILE, WEIGHTS_FILE):
            if not (folder / name).is_file():
                raise InputError(f"{folder} has no {name}; give the 'model' folder of a finished run")
        description = read_json(folder / DESCRIPTION_FILE, Description)
        try:
            return description.with_weights(unpack((folder / WEIGHTS_FILE).read_bytes()))
        except (ValueError, SafetensorError) as error:
            raise InputError(f"{folder / WEIGHTS_FILE} is damaged or belongs to another model") from error

    def _risk(self, values: Floats, curves: Curves) -> Floats:
        """It must not depend on the times that are asked for."""
        has_more_edges = isinstance(curves, GridCurves) and BASELINE in self.weights
        return (self.curves(values) if has_more_edges else curves).risk

    def hazards(self, values: Floats, times: Floats) -> Hazards:
        stratum = stratum_of(self.study, values)
        subdistribution = self.study.method.subdistribution
        return Hazards.of(
            self.design, self.weights, self.edges, values, stratum, times, subdistribution=subdistribution
        )

    def _table(self, frame: pd.DataFrame) -> Table:
        if not isinstance(frame, pd.DataFrame):
            raise TypeError(f"frame must be a DataFrame with a row per patient, not {type(frame).__name__}")
        header = list(map(str, frame.columns))
        positions, problems = find_columns("data frame", header, self.inputs, Mapping())
        if problems:
            raise InputError("\n".join(problems))
        table = Table("data frame", frame.iloc[:, list(positions.values())].set_axis(list(positions), axis=1))
        return with_genes(self.study, table, frame) if self.study.expression else table


def _digest(weights: Weights) -> str:
    """Of the numbers and not of the file, whose layout is the library's to change."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(f"{name}{weights[name].shape}".encode() + weights[name].astype("<f8").tobytes())
    return digest.hexdigest()
