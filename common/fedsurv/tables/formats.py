"""Each kind of file as a grid of cells. The names that a study asks for show where its header is."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fedsurv.errors import InputError
from fedsurv.tables.delimited import decode, read_delimited
from fedsurv.tables.grid import Grid, check_size
from fedsurv.tables.names import plain
from fedsurv.tables.r_files import read_r_file
from fedsurv.tables.statistics_files import KINDS, read_statistics_file
from fedsurv.tables.unpacking import COMPRESSED, unpack
from fedsurv.tables.workbooks import read_workbook

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls")
R_FILES = (".rds", ".rda", ".rdata")

_OFFICE = rb"PK\x03\x04|\xd0\xcf\x11\xe0"
_EXPORT = "Export the table as CSV"
# How files begin, only to say why one cannot be read: what it is, the endings for that, and other advice.
_BEGINNINGS: dict[bytes, tuple[str, tuple[str, ...], str]] = {
    rb"PK\x03\x04.{26}mimetypeapplication/vnd.oasis": ("an OpenDocument file", (), _EXPORT),
    rb"PK\x03\x04": ("an Excel workbook or a zip archive", (".xlsx", ".xlsm", ".xlsb", ".zip"), ""),
    rb"\xd0\xcf\x11\xe0": ("an Excel workbook or another Office file", (".xls",), ""),
    rb"PAR1[\x00-\x1f]": ("a Parquet file", (".parquet",), ""),
    rb"\$FL[23]@": ("an SPSS file", (".sav", ".zsav"), ""),
    rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\x00": ("a Stata file", (".dta",), ""),
    rb"\x00{12}\xc2\xea\x81\x60": ("a SAS file", (".sas7bdat",), ""),
    rb"HEADER RECORD\*{7}": ("a SAS transport file", (".xpt",), ""),
    rb"\*\*COMPRESSED\*\*": ("a file of SAS's PROC CPORT", (), _EXPORT),
    rb"(RDX[23]\n)?X\n\x00\x00": ("an R file", R_FILES, ""),
    rb"%PDF-": ("a PDF document", (), _EXPORT),
    rb"SQLite format 3\x00|\x00\x01\x00\x00Standard (Jet|ACE)": ("a database", (), _EXPORT),
    rb"ARROW1\x00": ("an Arrow or Feather file", (), _EXPORT),
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[ \x00]": ("a 7z, rar or tar archive", (), "Unpack it"),
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|table|meta|\?xml)": ("a web page or XML", (), _EXPORT),
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"': ("JSON", (), _EXPORT),
}


def read_grid(path: Path, wanted: Iterable[str], sheet: str | None = None) -> Grid:
    names = {plain(name) for name in wanted}
    suffix = path.suffix.lower()
    beginning = b""
    try:
        check_size(path, bytes_=path.stat().st_size)
        with path.open("rb") as file:
            beginning = file.read(512)
        if not beginning:
            raise InputError(f"{path} is empty")
        # Many systems export text under the ending .xls, so that Excel opens it.
        if suffix in WORKBOOKS and (suffix != ".xls" or re.match(_OFFICE, beginning)):
            return read_workbook(path, names, sheet)
        if suffix == ".parquet":
            return _read_parquet(path)
        if suffix in KINDS:
            return read_statistics_file(path, KINDS[suffix])
        if suffix in R_FILES:
            return read_r_file(path, names, sheet)
        return read_delimited(path, _text(path), names)
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"{path} does not fit in this machine's memory") from None
    except Exception as error:  # each library has its own kinds
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"{path}: {error.strerror}") from error
        _refuse_another_kind(path, beginning, suffix)
        reason = str(error) or type(error).__name__
        raise InputError(
            f"{path} is damaged or cut short, or is no {suffix or 'text'} file ({reason})"
        ) from error


def _text(path: Path) -> str:
    content = unpack(path)
    _refuse_another_kind(path, content[:512], "")
    return decode(path, content)


def _refuse_another_kind(path: Path, beginning: bytes, suffix: str) -> None:
    for pattern, (kind, endings, advice) in _BEGINNINGS.items():
        if re.match(pattern, beginning, re.DOTALL):
            if suffix in endings:
                return
            if not suffix and path.suffix.lower() in COMPRESSED:
                raise InputError(f"{path} holds {kind}, and only text is read while compressed. Unpack it")
            advice = advice or f"Give it the ending {' or '.join(endings)}"
            raise InputError(f"{path} is {kind}. {advice}")


def grid_of_frame(name: Path, frame: pd.DataFrame) -> Grid:
    """A named index counts as a column. Rows are numbered from one."""
    check_size(name, rows=len(frame), columns=frame.shape[1])
    frame = frame.reset_index(level=[each for each in frame.index.names if each and each not in frame])

    def typed(cells: "pd.Series[Any]") -> Any:
        # Intervals and periods, and numbers among text, are taken as pandas shows them.
        with suppress(pa.ArrowException):
            own = pa.chunked_array([pa.array(cells)])
            if not isinstance(getattr(own.type, "value_type", own.type), pa.ExtensionType):
                return own
        return pa.chunked_array([pa.array(cells.astype(object).astype("string"), pa.string())])

    columns = [typed(cells) for _, cells in frame.items()]
    return Grid(list(map(str, frame.columns)), 0, columns, 1 + np.arange(len(frame)))


def _read_parquet(path: Path) -> Grid:
    from pyarrow import parquet

    with path.open("rb") as opened, parquet.ParquetFile(opened) as file:
        check_size(path, rows=file.metadata.num_rows, columns=file.metadata.num_columns)
        table = file.read()
    return Grid(table.column_names, 0, table.columns, 1 + np.arange(len(table)))
