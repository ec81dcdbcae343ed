"""Hashes of a cohort's rows, which do not depend on their order or on how the table was saved."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from fedsurv.arrays import Floats
from fedsurv.tables.cohort import Cohort

Digests = NDArray[np.uint64]


def row_digests(rows: Floats, key: bytes = b"") -> Digests:
    # One spelling each for a missing value and for zero.
    rows = (np.nan_to_num(rows, nan=np.inf) + 0.0).astype("<f8", order="C")
    return np.frombuffer(
        b"".join(hashlib.blake2b(row.tobytes(), digest_size=8, key=key).digest() for row in rows), "<u8"
    )


def patient_digests(cohort: Cohort) -> Digests:
    """The same for any order of the covariates."""
    return row_digests(np.column_stack([np.sort(cohort.values, axis=1), cohort.time, cohort.event]))


def outcome_digests(cohort: Cohort) -> Digests:
    """The same for any choice of covariates."""
    return row_digests(np.column_stack([cohort.time, cohort.event]))


def combined(digests: Digests) -> str:
    return hashlib.sha256(np.sort(digests).tobytes()).hexdigest()


def rows_apart(first: Digests, second: Digests, most: int) -> int:
    """The patients added or removed, whichever is more, up to ``most``. A corrected row is one of each."""
    if abs(len(first) - len(second)) >= most:
        return most
    if (len(first), first.sum()) == (len(second), second.sum()):
        return 0
    row = np.unique(np.concatenate([first, second]), return_inverse=True)[1]
    change = np.bincount(row, np.repeat([1, -1], [len(first), len(second)]))
    return min(int(max(change[change > 0].sum(), -change[change < 0].sum())), most)
