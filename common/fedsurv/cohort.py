"""The validated patients of a study, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.spans import Prefixes, Spans
from fedsurv.study import Categorical, Study


@dataclass(frozen=True)
class Cohort:
    """``values`` has a column per covariate: the number, or the level's position, or NaN if missing.

    A column per gene follows, standardised within the patient's site.
    """

    values: Floats
    time: Floats
    event: Bools
    entry: Floats | None = None  # a patient is at risk only after this time

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Ints | Bools | slice) -> "Cohort":
        entry = None if self.entry is None else self.entry[rows]
        return Cohort(self.values[rows], self.time[rows], self.event[rows], entry)

    @staticmethod
    def join(cohorts: Sequence["Cohort"]) -> "Cohort":
        return Cohort.from_matrix(np.concatenate([cohort.matrix for cohort in cohorts]))

    @property
    def entered(self) -> Floats:
        """Without delayed entry a patient is at risk from before zero, so that an event at zero counts."""
        return np.full(len(self), -1.0) if self.entry is None else self.entry

    @property
    def matrix(self) -> Floats:
        return np.column_stack([self.values, self.time, self.event, self.entered])

    @staticmethod
    def from_matrix(matrix: Floats) -> "Cohort":
        time, event, entered = np.ascontiguousarray(matrix[:, -3:].T)
        entry = entered if len(entered) and entered.min() >= 0 else None
        return Cohort(np.ascontiguousarray(matrix[:, :-3]), time, event > 0, entry)

    @property
    def outcomes(self) -> "Cohort":
        """Without the covariates, so that picking rows copies little."""
        return replace(self, values=self.values[:, :0])

    def at_risk(self, weights: Floats, times: Floats) -> Floats:
        """The sum of ``weights``, which has a row per patient, over those at risk at each sorted time."""
        return self.spans(times).sum_covering(weights)

    def spans(self, times: Floats) -> Prefixes | Spans:
        """For each patient, the range of the sorted ``times`` at which they are at risk."""
        stop = np.searchsorted(times, self.time, "right")
        if self.entry is None:
            return Prefixes(stop, len(times))
        return Spans(np.searchsorted(times, self.entry, "right"), stop, len(times))

    def folds(self, count: int, seed: int) -> Ints:
        """A fold for each row, with the events spread evenly."""
        order = np.lexsort((np.random.default_rng(seed).random(len(self)), ~self.event))
        return np.argsort(order) % count

    def nelson_aalen(self) -> Floats:
        """The cumulative hazard of the whole cohort, at each patient's own time."""
        times = np.sort(self.time[self.event])
        hazard = np.cumsum(1 / self.at_risk(np.ones(len(self)), times))
        return np.append(0.0, hazard)[np.searchsorted(times, self.time, side="right")]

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
