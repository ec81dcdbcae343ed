"""The validated patients of a study, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.stats.response import Response
from fedsurv.study import Categorical, Study


@dataclass(frozen=True)
class Cohort:
    """``values`` has a column per covariate: the number, or the level's position, or NaN if missing.

    A column per gene follows, standardised within the patient's site.
    """

    values: Floats
    response: Response

    @staticmethod
    def of(values: Floats, time: Floats, event: Bools, entry: Floats | None = None) -> "Cohort":
        return Cohort(values, Response.of(time, event, entry))

    @staticmethod
    def join(cohorts: Sequence["Cohort"]) -> "Cohort":
        values = np.concatenate([cohort.values for cohort in cohorts])
        return Cohort(values, Response.join([cohort.response for cohort in cohorts]))

    def __len__(self) -> int:
        return len(self.response)

    def __getitem__(self, rows: Ints | Bools | slice) -> "Cohort":
        return Cohort(self.values[rows], self.response[rows])

    @property
    def time(self) -> Floats:
        return self.response.stop

    @property
    def event(self) -> Bools:
        return self.response.event

    @property
    def matrix(self) -> Floats:
        """As it is frozen and hashed in a site's home: the values, then time, cause and entry."""
        return np.column_stack([self.values, self.time, self.response.cause, self.response.entered])

    @staticmethod
    def from_matrix(matrix: Floats) -> "Cohort":
        stop, cause, entered = np.ascontiguousarray(matrix[:, -3:].T)
        start = entered if len(entered) and entered.min() >= 0 else None
        response = Response(start=start, stop=stop, cause=cause.astype(np.int8))
        return Cohort(np.ascontiguousarray(matrix[:, :-3]), response)

    def to_frame(self, study: Study) -> pd.DataFrame:
        """The rows under the study's own column names and codes."""
        frame = pd.DataFrame(self.values, columns=list(study.covariates))
        for column, covariate in study.covariates.items():
            if isinstance(covariate, Categorical):
                codes = frame[column].fillna(-1).astype(int)
                frame[column] = pd.Categorical.from_codes(codes, pd.Index(covariate.levels, dtype=object))
            elif covariate.integer:
                frame[column] = frame[column].round().astype("Int64")
        outcome = study.outcome
        event_codes = np.array([outcome.censored_values[0], outcome.event_values[0]], dtype=object)
        frame[outcome.time_name] = self.time
        frame[outcome.event] = event_codes[self.event.astype(int)]
        return frame
