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

from fedsurv.arrays import Bools, Floats, Ints, Weights, pack, shapes_of, unpack
from fedsurv.design.design import Design
from fedsurv.design.terms import has_level, stratum_of
from fedsurv.errors import InputError, some_of
from fedsurv.files import write_atomically
from fedsurv.models import learner_for
from fedsurv.models.base import BASELINE, CurveLearner, ProportionalLearner
from fedsurv.schema import Schema, read_json
from fedsurv.stats.curves import Curves, ProportionalCurves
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
class Model:
    study: Study
    design: Design
    edges: Floats
    weights: Weights

    def predict(self, frame: pd.DataFrame) -> Floats:
        """One risk per row; higher is worse. NaN for a rare level, or a missing value that is not imputed."""
        return self.predict_values(self.values_of(self._table(frame)), [])[0]

    def predict_survival(
        self, frame: pd.DataFrame, times: Sequence[float] | Floats, given: float | None = None
    ) -> Floats:
        """The chance of being event-free, if so at ``given``: a row per patient, a column per time."""
        return self.predict_values(self.values_of(self._table(frame)), times, given)[1]

    def values_of(self, table: Table) -> Floats:
        cells = Cells(table)
        values = cells.covariates(self.study.covariates)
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
    ) -> tuple[Floats, Floats]:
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
        curves = self.curves(values)
        survival = curves.survival(at) if given is None else curves.survival_given(at, given)
        unknown = np.isnan(values[:, self.study.required]).any(axis=1) | self.has_rare_level(values)
        if self.study.genes and self.study.missing == "drop":
            unknown |= np.isnan(values[:, len(self.study.covariates) :]).all(axis=1)
        return np.where(unknown, np.nan, curves.risk), np.where(unknown[:, None], np.nan, survival)

    def has_rare_level(self, values: Floats) -> Bools:
        """Whether each row has a level that the model has no estimate for."""
        return has_level(values, self.design.left_out)

    def predictable(self, cohort: Cohort) -> Cohort:
        return cohort[~self.has_rare_level(cohort.values)] if self.design.left_out else cohort

    def curves(self, values: Floats) -> Curves:
        return self.curves_of_features(self.design.matrix(values), stratum_of(self.study, values))

    def curves_of_features(self, features: Floats, stratum: Ints) -> Curves:
        learner = learner_for(self.study.method.model)
        if isinstance(learner, CurveLearner):
            return learner.curves(self.weights, features, self.edges)
        assert isinstance(learner, ProportionalLearner)
        log_risk = learner.log_risk(self.weights, features)
        return ProportionalCurves(log_risk, self.edges, self.weights[BASELINE], stratum)

    def coefficients(self) -> pd.DataFrame | None:
        """A linear model's log hazard or odds ratios, per unit of each covariate."""
        if "coef" not in self.weights:
            return None
        terms = self.design.names(self.study.covariates)
        coef, scale = self.weights["coef"][: len(terms)] / self.design.scale, self.design.scale
        if "interactions" in self.weights:
            # Multiplying out the centred products moves part of each into the main effects.
            products = self.weights["interactions"] / np.outer(scale, scale)
            pairs = np.nonzero(products)
            coef = np.concatenate([coef - (products + products.T) @ self.design.centre, products[pairs]])
            terms += [f"{terms[first]}:{terms[second]}" for first, second in zip(*pairs, strict=True)]
        return pd.DataFrame({"term": terms, "coef": coef})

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

    def _table(self, frame: pd.DataFrame) -> Table:
        header = list(map(str, frame.columns))
        positions, problems = find_columns("data frame", header, list(self.study.covariates), Mapping())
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
