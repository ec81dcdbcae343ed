"""A fitted model with its own preprocessing: prediction from a raw table, saving and loading."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from fedsurv.arrays import Floats, Shapes, Weights, pack, shapes_of, unpack
from fedsurv.cells import Cells
from fedsurv.curves import Curves, ProportionalCurves
from fedsurv.errors import InputError
from fedsurv.features import Encoder, stratum_of
from fedsurv.files import write_atomically
from fedsurv.models import learner_for
from fedsurv.models.base import BASELINE, CurveLearner, ProportionalLearner
from fedsurv.schema import Schema, read_json
from fedsurv.study import Study
from fedsurv.table import Table, find_columns

DESCRIPTION_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"


class Description(Schema):
    format: Literal[1]
    study: Study
    encoder: Encoder
    edges: list[float]
    weights_sha256: str

    @property
    def hash(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    @property
    def shapes(self) -> Shapes:
        learner = learner_for(self.study.method.model)
        shapes = shapes_of(learner.initial_weights(len(self.encoder.terms), np.array(self.edges), seed=0))
        if isinstance(learner, ProportionalLearner):
            shapes[BASELINE] = (self.study.stratum_count, len(self.edges))
        return shapes

    def with_weights(self, weights: Weights) -> "Model":
        return Model(self.study, self.encoder, np.array(self.edges), weights)


@dataclass(frozen=True)
class Model:
    study: Study
    encoder: Encoder
    edges: Floats
    weights: Weights

    def predict(self, frame: pd.DataFrame) -> Floats:
        """One risk per row; higher is worse. NaN for an incomplete row, unless the study imputes."""
        return self.predict_table(self._table(frame), [])[0]

    def predict_survival(self, frame: pd.DataFrame, times: Sequence[float] | Floats) -> Floats:
        """The chance of being event-free: a row per patient and a column per time."""
        return self.predict_table(self._table(frame), times)[1]

    def predict_table(self, table: Table, times: Sequence[float] | Floats) -> tuple[Floats, Floats]:
        at, outcome = np.array(times, dtype=np.float64, ndmin=1), self.study.outcome
        for time in at:
            if not 0 <= time <= outcome.max_time:
                raise InputError(
                    f"the model predicts from 0 to {outcome.max_time:g} {outcome.unit}, not at {time:g}"
                )
        cells = Cells(table)
        values = cells.covariates(self.study.covariates)
        cells.raise_problems()
        curves = self.curves(values)
        unknown = np.asarray(np.isnan(values[:, self.study.required]).any(axis=1))
        return np.where(unknown, np.nan, curves.risk), np.where(unknown[:, None], np.nan, curves.survival(at))

    def curves(self, values: Floats) -> Curves:
        learner, features = learner_for(self.study.method.model), self.encoder(values)
        if isinstance(learner, CurveLearner):
            return learner.curves(self.weights, features, self.edges)
        assert isinstance(learner, ProportionalLearner)
        log_risk = learner.log_risk(self.weights, features)
        return ProportionalCurves(
            log_risk, self.edges, self.weights[BASELINE], stratum_of(self.study, values)
        )

    def coefficients(self) -> pd.DataFrame | None:
        """A linear model's log hazard ratios, per unit of each covariate."""
        if "coef" not in self.weights:
            return None
        terms = [term.name(self.study.covariates) for term in self.encoder.terms]
        return pd.DataFrame({"term": terms, "coef": self.weights["coef"] / self.encoder.scale})

    @property
    def description(self) -> Description:
        return Description(
            format=1,
            study=self.study,
            encoder=self.encoder,
            edges=self.edges.tolist(),
            weights_sha256=hashlib.sha256(pack(self.weights)).hexdigest(),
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
        weights = (folder / WEIGHTS_FILE).read_bytes()
        if hashlib.sha256(weights).hexdigest() != description.weights_sha256:
            raise InputError(f"{folder / WEIGHTS_FILE} is damaged or belongs to another model")
        return description.with_weights(unpack(weights))

    def _table(self, frame: pd.DataFrame) -> Table:
        positions = find_columns("data frame", list(map(str, frame.columns)), list(self.study.covariates))
        return Table("data frame", frame.iloc[:, list(positions.values())].set_axis(list(positions), axis=1))
