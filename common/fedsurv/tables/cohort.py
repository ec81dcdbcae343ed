"""The validated patients of a study, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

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
    def patients(self) -> int:
        return self.response.count_patients(np.ones(len(self), dtype=bool))

    def by_patient(self) -> "Cohort":
        """One row each, with the values at entry and the time to the first event."""
        if self.response.patient is None:
            return self
        return Cohort(self.values[self.response.first_of_each()], self.response.by_patient())

    @cached_property
    def place_of_patient(self) -> Ints:
        """For each row, its patient's row in ``by_patient``."""
        patient = self.response.patient
        return np.arange(len(self)) if patient is None else np.unique(patient, return_inverse=True)[1]

    def any_row(self, rows: Bools) -> Bools:
        """For each patient, whether they have any of these rows."""
        return rows if self.response.patient is None else np.bincount(self.place_of_patient, rows) > 0

    def patients_by(self, cell: Ints, cells: int) -> Floats:
        """The patients who have a row in each cell. A row in none has -1."""
        known = cell[cell >= 0]
        if self.response.patient is not None:
            known = np.unique(self.place_of_patient[cell >= 0] * cells + known) % cells
        return np.bincount(known, minlength=cells).astype(np.float64)

    def until(self, end: float) -> "Cohort":
        started = self.response.entered < end
        cohort = self if started.all() else self[started]
        return Cohort(cohort.values, cohort.response.until(end))

    def within(self, study: Study) -> "Cohort":
        """The patients and the follow-up of that study's analysis."""
        condition = study.condition
        chosen = self[condition.holds(self.by_patient().values)[self.place_of_patient]] if condition else self
        return chosen.until(study.followed.max_time)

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
    def from_matrix(matrix: Floats, patient: Ints | None = None) -> "Cohort":
        stop, cause, entered = np.ascontiguousarray(matrix[:, -3:].T)
        start = entered if len(entered) and entered.min() >= 0 else None
        response = Response(start=start, stop=stop, cause=cause.astype(np.int8), patient=patient)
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
