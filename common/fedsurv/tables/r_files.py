"""R's own files: a data frame or a matrix, from saveRDS or save.

The library parses the file, and its tree is read here. Its converter would drop a date's class and a
duration's unit, and stops at a function saved beside the table.
"""

import warnings
import zoneinfo
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedsurv.errors import InputError
from fedsurv.tables.grid import ROW_NAMES, Grid, best_fitting, check_size, matches
from fedsurv.tables.typed import calendar_days, durations, labels_by_text, moments
from fedsurv.tables.unpacking import unpack

_SECONDS_PER_UNIT = {"secs": 1, "mins": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}
_VECTORS = ("LGL", "INT", "REAL", "STR")
_BEGINNINGS = (b"X\n", b"A\n", b"A\r\n", b"B\n", b"RDX", b"RDA", b"RDB")


@dataclass(frozen=True)
class _Object:
    node: Any
    encoding: str  # of the strings that name none

    @property
    def kind(self) -> str:
        return str(self.node.info.type.name)

    @cached_property
    def attributes(self) -> dict[str, "_Object"]:
        return dict(_Object(self.node.attributes, self.encoding).pairs())

    @property
    def elements(self) -> list["_Object"]:
        return [_Object(node, self.encoding) for node in self.node.value]

    def pairs(self) -> Iterator[tuple[str, "_Object"]]:
        node = self.node
        while node is not None and node.info.type.name == "LIST":
            symbol = node.tag.referenced_object or node.tag
            value, node = node.value
            yield symbol.value.value.decode(errors="replace"), _Object(value, self.encoding)

    def attribute(self, name: str) -> list[Any]:
        return list(self.attributes[name].vector().to_pylist()) if name in self.attributes else []

    def vector(self) -> Any:
        from rdata.conversion import convert_char

        if self.kind != "STR":
            cells = self.node.value
            return pa.array(
                np.ma.getdata(cells), mask=np.ma.getmaskarray(cells) | np.isnan(np.ma.getdata(cells))
            )
        texts = (convert_char(node, default_encoding=self.encoding) for node in self.node.value)
        return pa.array(
            [text.decode(errors="replace") if isinstance(text, bytes) else text for text in texts],
            pa.string(),
        )


def read_r_file(path: Path, names: set[str], chosen: str | None) -> Grid:
    from rdata.parser import parse_data

    content = unpack(path)
    if not content.startswith(_BEGINNINGS):
        raise ValueError("neither saveRDS nor save wrote it")
    with warnings.catch_warnings(action="ignore"):  # about the file's ending, or a string's encoding
        try:
            parsed = parse_data(content)
        except NotImplementedError as error:
            raise InputError(
                f"{path} holds an R object of a kind that cannot be read ({error}). "
                "Save the table alone with saveRDS, and without any column of that kind"
            ) from error
        del content
        root = _Object(parsed.object, parsed.extra.encoding or "utf-8")
        if root.kind == "LIST":
            objects = dict(each for name, saved in root.pairs() for each in _tables(name, saved))
        else:
            objects = {chosen or path.stem: root} if _header(root) else dict(_tables("", root))
        headers = {name: header for name, each in objects.items() if (header := _header(each))}
        if not headers:
            raise InputError(f"{path} holds no data frame, nor a matrix with column names")
        fits = {name: matches(header, names) for name, header in headers.items()}
        name = best_fitting(path, "data frame", fits, chosen)
        return _grid(path, objects[name], headers[name], ROW_NAMES in names)


def _tables(name: str, saved: _Object) -> Iterator[tuple[str, _Object]]:
    """The object, or the members of a plain list under names such as ``trial$patients``."""
    if saved.kind != "VEC" or "class" in saved.attributes:
        yield name, saved
        return
    own_names = saved.attribute("names")
    for position, member in enumerate(saved.elements):
        own = (own_names[position] if own_names else "") or str(position + 1)
        yield f"{name}${own}" if name else own, member


def _header(table: _Object) -> list[str]:
    if table.kind == "VEC" and "data.frame" in table.attribute("class"):
        return [name or "" for name in table.attribute("names")]
    if table.kind in _VECTORS and len(table.attribute("dim")) == 2 and "dimnames" in table.attributes:
        names = table.attributes["dimnames"].elements[1]
        return [name or "" for name in names.vector().to_pylist()] if names.kind == "STR" else []
    return []


def _grid(path: Path, table: _Object, header: list[str], asks_row_names: bool) -> Grid:
    labels = {}
    if table.kind == "VEC":
        row_names = table.attributes["row.names"]
        numbers = row_names.vector()
        # R stores the row names 1 to n as NA and n.
        is_compact = len(numbers) == 2 and numbers.null_count
        height = abs(numbers[1].as_py()) if is_compact else len(numbers)
        if asks_row_names and row_names.kind != "STR" and ROW_NAMES not in header:
            header = [*header, ROW_NAMES]
            numbered = [pa.array(1 + np.arange(height)) if is_compact else numbers]
        else:
            numbered = []
        check_size(path, rows=height, columns=len(header))
        columns = [_column(each, height) for each in table.elements] + numbered
        for position, each in enumerate(table.elements):
            codes = each.attributes.get("labels")  # as the package haven keeps those of Stata and SPSS
            if codes and codes.kind in _VECTORS and codes.attribute("names"):
                labels[position] = labels_by_text(codes.vector(), codes.attribute("names"))
    else:
        row_names = table.attributes["dimnames"].elements[0]
        height = table.attribute("dim")[0]
        check_size(path, rows=height, columns=len(header))
        cells = table.vector()
        columns = [cells.slice(position * height, height) for position in range(len(header))]
    if row_names.kind == "STR":
        header = [ROW_NAMES, *header]
        columns = [row_names.vector(), *columns]
        labels = {position + 1: own for position, own in labels.items()}
    return Grid(header, 0, columns, 1 + np.arange(height), labels=labels)


def _column(column: _Object, height: int) -> Any:
    classes = column.attribute("class")
    if "POSIXlt" in classes and len(clock := _clock_times(column)) == height:
        return clock
    if column.kind not in _VECTORS or len(column.node.value) != height:
        # It stops only a study that uses it, with a message that shows this text.
        return pa.repeat(f"<an R {classes[0] if classes else 'list or matrix'}>", height)
    if "integer64" in classes:  # integers in the bits of doubles
        integers = np.ascontiguousarray(column.node.value, dtype=np.float64).view(np.int64)
        return pa.array(integers, mask=integers == np.iinfo(np.int64).min)
    cells = _without_declared_missing(column)
    if "factor" in classes:
        return column.attributes["levels"].vector().take(pc.subtract(cells, 1))
    if column.kind not in ("INT", "REAL"):
        return cells
    numbers = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    if "Date" in classes:
        return calendar_days(numbers)
    if "POSIXct" in classes:
        zone = next(iter(column.attribute("tzone")), None)
        return moments(numbers).cast(
            pa.timestamp("us", zone if zone in zoneinfo.available_timezones() else None)
        )
    if "difftime" in classes:
        return durations(numbers * _SECONDS_PER_UNIT[column.attribute("units")[0]])
    return cells


def _without_declared_missing(column: _Object) -> Any:
    """The package haven can keep the values that SPSS declares as missing, and then lists them."""
    cells = column.vector()
    tests = [pc.equal(cells, value) for value in column.attribute("na_values")]
    if bounds := column.attribute("na_range"):
        tests.append(pc.and_(pc.greater_equal(cells, bounds[0]), pc.less_equal(cells, bounds[1])))
    for declared in tests:
        cells = pc.if_else(declared, None, cells)
    return cells


def _clock_times(column: _Object) -> Any:
    """What strptime gives: a list of seconds, minutes, hours, days, months from zero and years from 1900."""
    parts = [each.vector().cast(pa.float64()).to_numpy(zero_copy_only=False) for each in column.elements[:6]]
    second, minute, hour, day, month, year = np.broadcast_arrays(*parts)
    date = pd.to_datetime(
        pd.DataFrame({"year": year + 1900, "month": month + 1, "day": day}), errors="coerce"
    )
    midnight = np.asarray((date - pd.Timestamp(0)) / pd.Timedelta(seconds=1), dtype=np.float64)
    return moments(midnight + 3600 * hour + 60 * minute + second)
