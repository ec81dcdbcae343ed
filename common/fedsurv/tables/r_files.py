"""R's own files: a data frame or a matrix, from saveRDS or save.

The library parses the file, and its tree is read here. Its converter would drop a date's class and a
duration's unit, and stops at a function saved beside the table.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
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
        parsed = parse_data(content)
        del content
        root = _Object(parsed.object, parsed.extra.encoding or "utf-8")
        objects = dict(root.pairs()) if root.kind == "LIST" else {chosen or path.stem: root}
        headers = {name: header for name, each in objects.items() if (header := _header(each))}
        if not headers:
            raise InputError(f"{path} holds no data frame, nor a matrix with column names")
        fits = {name: matches(header, names) for name, header in headers.items()}
        name = best_fitting(path, "data frame", fits, chosen)
        return _grid(path, objects[name], headers[name])


def _header(table: _Object) -> list[str]:
    if table.kind == "VEC" and "data.frame" in table.attribute("class"):
        return [name or "" for name in table.attribute("names")]
    if table.kind in _VECTORS and len(table.attribute("dim")) == 2 and "dimnames" in table.attributes:
        names = table.attributes["dimnames"].elements[1]
        return [name or "" for name in names.vector().to_pylist()] if names.kind == "STR" else []
    return []


def _grid(path: Path, table: _Object, header: list[str]) -> Grid:
    labels = {}
    if table.kind == "VEC":
        row_names = table.attributes["row.names"]
        numbers = row_names.vector()
        # R stores the row names 1 to n as NA and n.
        height = abs(numbers[1].as_py()) if len(numbers) == 2 and numbers.null_count else len(numbers)
        check_size(path, rows=height, columns=len(header))
        columns = [_column(each, height) for each in table.elements]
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
    if column.kind not in _VECTORS or len(column.node.value) != height:
        # It stops only a study that uses it, with a message that shows this text.
        return pa.repeat(f"<an R {classes[0] if classes else 'list or matrix'}>", height)
    if "integer64" in classes:  # integers in the bits of doubles
        integers = np.ascontiguousarray(column.node.value, dtype=np.float64).view(np.int64)
        return pa.array(integers, mask=integers == np.iinfo(np.int64).min)
    cells = column.vector()
    if "factor" in classes:
        return column.attributes["levels"].vector().take(pc.subtract(cells, 1))
    if column.kind not in ("INT", "REAL"):
        return cells
    numbers = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    if "Date" in classes:
        return calendar_days(numbers)
    if "POSIXct" in classes:
        return moments(numbers)
    if "difftime" in classes:
        return durations(numbers * _SECONDS_PER_UNIT[column.attribute("units")[0]])
    return cells
