"""Knowing a patient again in another run, and counting those who differ."""

import functools
import hashlib
import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.protocol.history import PAIRS, VIEWS, Key, Part, Trait
from fedsurv.protocol.site import Rows
from fedsurv.stats.censoring import failed_and_lost
from fedsurv.study import Categorical, Study
from fedsurv.study.columns import DAYS_PER_UNIT
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.intake import Intake
from fedsurv_client.home.digests import Digests, outcome_digests, patient_digests, row_digests, rows_apart

UNKNOWN = np.uint64(0)
BUCKETS = 1019  # a prime, so that every bit of a value counts


def identities(study: Study, intake: Intake, key: bytes) -> Digests:
    """(rows, keys). Frozen rows hold neither the id nor the recorded follow-up."""
    ids = np.full(len(intake.cohort), UNKNOWN)
    if intake.ids is not None:
        ids = row_digests(np.array([_as_number(each) for each in intake.ids])[:, None], key)
    follow_up = _value_digests(_in_days(study, intake.follow_up), key)
    return np.column_stack(
        [ids, follow_up, _by_covariates(study, intake.cohort, tuple(study.covariates), key)]
    )


@dataclass(frozen=True)
class Patients:
    """Keyed hashes, with a column for each frozen row. A key that a study lacks is ``UNKNOWN`` throughout."""

    keys: Digests  # (keys, rows)
    traits: Digests  # (traits, rows)

    @staticmethod
    def of(
        study: Study, rows: Rows, cohort: Cohort, events: Floats, covariates: tuple[str, ...], key: bytes
    ) -> "Patients":
        """``cohort`` is all of ``rows``, and ``events`` each one's number of them.

        ``covariates`` may be those of an earlier study.
        """
        keys = np.full((len(Key), len(cohort)), UNKNOWN)
        if rows.identities is not None:
            keys[:] = rows.identities.T
        if rows.identities is None or covariates != tuple(study.covariates):
            keys[Key.COVARIATES] = _by_covariates(study, cohort, covariates, key)
        failed, lost = failed_and_lost(cohort.response, study.outcome.horizon)
        traits = {
            Trait.PRESENCE: np.zeros(len(cohort)),
            Trait.EVENT: events,
            Trait.STATUS_AT_HORIZON: failed + 2 * lost,
            Trait.FITTED_OUTCOME: failed if study.classifies else cohort.response.cause,
            Trait.ENTRY: _in_days(study, np.maximum(cohort.response.entered, 0)),
        }
        return Patients(
            keys,
            np.array([_value_digests(np.asarray(traits[trait], dtype=np.float64), key) for trait in Trait]),
        )

    def apart(self, parts: Bools, earlier: "Patients", parts_then: Bools, most: int) -> Floats:
        """In the shape VIEWS, up to ``most``. Both ``parts`` are (parts, rows)."""

        same_traits = np.array_equal(self.traits, earlier.traits)

        @functools.cache  # without held-out rows, most pairs are one
        def by_view(now: bytes, then: bytes) -> Floats:
            rows, rows_then = np.frombuffer(now, dtype=bool), np.frombuffer(then, dtype=bool)
            counts = np.full(VIEWS[1:], most, dtype=np.float64)
            for key in self._shared_keys(earlier):
                if now == then and same_traits and np.array_equal(self.keys[key], earlier.keys[key]):
                    counts[key] = 0
                    continue
                for trait in Trait:
                    counts[key, trait] = rows_apart(
                        (self.keys[key] + self.traits[trait])[rows],
                        (earlier.keys[key] + earlier.traits[trait])[rows_then],
                        most,
                    )
                    if counts[key, Trait.PRESENCE] == most:
                        break
            return counts

        return np.array([by_view(parts[now].tobytes(), parts_then[then].tobytes()) for now, then in PAIRS])

    def with_event(self, key: bytes) -> Bools:
        return np.asarray(self.traits[Trait.EVENT] != _value_digests(np.zeros(1), key))

    def groups_apart(self, groups: Bools, earlier: "Patients", groups_then: Bools, most: int) -> Floats:
        """(groups, groups then, keys), up to ``most``."""
        counts = np.full((len(groups), len(groups_then), len(Key)), float(most))
        near = np.argwhere(abs(groups.sum(axis=1)[:, None] - groups_then.sum(axis=1)) < most)
        for key, (now, then) in itertools.product(self._shared_keys(earlier), near):
            counts[now, then, key] = rows_apart(
                self.keys[key, groups[now]], earlier.keys[key, groups_then[then]], most
            )
        return counts

    def overlap(self, rows: Bools, earlier: "Patients", rows_then: Bools) -> bool:
        """Whether at least half of the smaller set seems to be in the other."""
        smaller, larger = sorted([rows.sum(), rows_then.sum()])
        return any(
            larger - rows_apart(self.keys[key, rows], earlier.keys[key, rows_then], larger) >= smaller / 2
            for key in self._shared_keys(earlier)
        )

    def _shared_keys(self, earlier: "Patients") -> list[Key]:
        return [key for key in Key if self.keys[key].any() and earlier.keys[key].any()]


def value_counts(study: Study, cohort: Cohort, analysed: Bools) -> Ints:
    """(covariates, BUCKETS): the patients whose value falls in each bucket, with no link between columns."""
    counts = np.zeros((len(study.covariates), BUCKETS), dtype=np.int64)
    for own, column in zip(counts, study.covariates, strict=True):
        bits = (np.fmin(_cells(study, cohort, column)[analysed], np.inf) + 0.0).view(np.uint64)
        own += np.bincount((bits % BUCKETS).astype(np.int64), minlength=BUCKETS)
    return counts


def apart_from_digests(
    study: Study, cohort: Cohort, parts: Bools, runs: list[list[Digests]], most: int
) -> Floats:
    """From the nearest run of fedsurv 0.1.0, which hashed each part's whole rows and then their outcomes."""
    whole, outcomes = patient_digests(cohort), outcome_digests(cohort)
    at_end = row_digests(np.array([[study.outcome.max_time, 0]]))
    counts = np.full(VIEWS, float(most))
    for run in runs:
        places = {Part.READ: 0, Part.TRAINING: 0, Part.ALL: len(run) - 2}
        places |= {Part.HELD_OUT: 2} if len(run) > 2 else {}
        for pair, (now, then) in enumerate(PAIRS):
            if then not in places:
                continue
            own = parts[now]
            whole_then, outcomes_then = run[places[then] : places[then] + 2]
            apart = [rows_apart(whole[own], whole_then, most), rows_apart(outcomes[own], outcomes_then, most)]
            # Another max_time changed every late patient's hash, but not the early events or the size.
            kept = np.isin(outcomes[own & cohort.event], outcomes_then)
            clipped_apart = (
                now == then == Part.ALL and at_end not in outcomes_then and 2 * kept.sum() >= len(kept)
            )
            apart.append(abs(own.sum() - len(outcomes_then)) if clipped_apart else most)
            counts[pair, :, Trait.PRESENCE] = np.minimum(counts[pair, :, Trait.PRESENCE], apart)
    return counts


def _by_covariates(study: Study, cohort: Cohort, covariates: tuple[str, ...], key: bytes) -> Digests:
    if not (covariates and set(covariates) <= set(study.covariates)):
        return np.full(len(cohort), UNKNOWN)
    return row_digests(np.column_stack([_cells(study, cohort, column) for column in covariates]), key)


def _cells(study: Study, cohort: Cohort, column: str) -> Floats:
    """The same for any order of the levels."""
    cells = cohort.values[:, list(study.covariates).index(column)]
    covariate = study.covariates[column]
    if not isinstance(covariate, Categorical):
        return cells
    numbers = [_as_number(level) if isinstance(level, str) else float(level) for level in covariate.levels]
    return np.array([*numbers, np.nan])[np.nan_to_num(cells, nan=-1).astype(np.int64)]


def _as_number(text: str) -> float:
    return float(int.from_bytes(hashlib.blake2b(text.encode(), digest_size=6).digest()))


def _in_days(study: Study, times: Floats) -> Floats:
    """Rounded, so that another unit gives the same."""
    return (times * DAYS_PER_UNIT[study.outcome.unit]).astype(np.float32).astype(np.float64)


def _value_digests(values: Floats, key: bytes) -> Digests:
    place, distinct = pd.factorize(values)
    return np.asarray(row_digests(distinct[:, None], key)[place])
