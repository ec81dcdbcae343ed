"""Columns that have a type of their own, as text that keeps their meaning."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedsurv.arrays import Floats

SECONDS_PER_DAY = 86_400
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_LONGEST_SECONDS = 9e11  # about 28,000 years, which Arrow can still print


def as_text(column: Any) -> Any:
    """An Arrow array as strings. A duration is given in days, and says so."""
    if pa.types.is_duration(column.type):
        ticks = pc.cast(pc.cast(column, pa.int64()), pa.float64(), safe=False)
        days = pc.divide(ticks, float(SECONDS_PER_DAY * _TICKS_PER_SECOND[column.type.unit]))
        return pc.binary_join_element_wise(as_text(days), "days", " ")
    try:
        text = pc.cast(column, pa.string())
    except pa.ArrowException:
        return pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())
    if pa.types.is_float64(column.type) and (pc.max(column).as_py() or 0) >= 1e10:
        # Arrow would give a long id an exponent.
        whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))
        return pc.if_else(whole, as_text(pc.cast(column, pa.int64(), safe=False)), text)
    return text


def durations(seconds: Floats) -> Any:
    return _microseconds(seconds).cast(pa.duration("us"))


def moments(seconds: Floats) -> Any:
    """``seconds`` count from the start of 1970."""
    return _microseconds(seconds).cast(pa.timestamp("us"))


def calendar_days(days: Floats) -> Any:
    """``days`` count from the start of 1970."""
    return moments(np.floor(days) * SECONDS_PER_DAY).cast(pa.date32())


def _microseconds(seconds: Floats) -> Any:
    bounded = np.nan_to_num(seconds).clip(-_LONGEST_SECONDS, _LONGEST_SECONDS)
    return pa.array(np.round(bounded * 1e6).astype(np.int64), mask=np.isnan(seconds))


def labels_by_text(codes: Any, names: list[str]) -> dict[str, str]:
    """``codes`` have their column's type, so that they are spelt as its cells are."""
    pairs = zip(as_text(codes).to_pylist(), names, strict=True)
    return {code.strip(): name.strip() for code, name in pairs if code is not None}
