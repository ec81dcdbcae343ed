"""The files of registries, R, Excel, Stata, SPSS and SAS, with their own types."""

import bz2
import csv
import datetime
import gzip
import lzma
import struct
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

from consortium import method
from fedsurv.errors import InputError
from support import cohort_of, patients, study_with

STUDY = method("cox")
DATED = STUDY.replace('time = "days"', 'start = "seen"\nend = "last"')
CLEAN = patients(60)
CSV = CLEAN.to_csv(index=False).encode()
DAY = 86_400


def assert_clean(intake, frame=CLEAN):
    np.testing.assert_allclose(intake.cohort.matrix, cohort_of(study_with(), frame).matrix, rtol=1e-12)


@pytest.mark.parametrize(("ending", "module"), [("gz", gzip), ("GZ", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text(tmp_path, read_file, ending, module):
    (tmp_path / f"t.csv.{ending}").write_bytes(module.compress(CSV))
    assert_clean(read_file(f"t.csv.{ending}"))


def test_a_zip_archive_must_hold_one_table(tmp_path, read_file):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("export/t.csv", CSV)
        archive.writestr("__MACOSX/export/._t.csv", "")
    assert_clean(read_file("t.zip"))
    with zipfile.ZipFile(tmp_path / "t.zip", "a") as archive:
        archive.writestr("other.csv", CSV)
    with pytest.raises(InputError, match=r"must hold one file.*'other\.csv'"):
        read_file("t.zip")


@pytest.mark.parametrize("name", ["t.csv.gz", "t.rds"])
def test_a_file_that_unpacks_past_the_limit_is_refused_without_being_held(
    tmp_path, read_file, monkeypatch, name
):
    (tmp_path / name).write_bytes(gzip.compress(b"0" * 2**20) * 500)
    monkeypatch.setattr("fedsurv.tables.grid.MAX_BYTES", 100 * 2**20)
    tracemalloc.start()
    with pytest.raises(InputError, match="the limit is"):
        read_file(name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60 * 2**20


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv.gz", gzip.compress(CSV)[:200], "cut short"),
        ("t.csv", CLEAN.to_parquet(), "is a Parquet file. Give it the ending .parquet"),
        ("t.dta", CLEAN.to_parquet(), "is a Parquet file"),
        ("t.parquet", CLEAN.to_parquet()[:300], "cut short"),
        ("t.parquet.gz", gzip.compress(CLEAN.to_parquet()), "holds a Parquet file.*Unpack it"),
        ("t.xls", CLEAN.to_html().encode(), "is a web page"),
        ("t.json", CLEAN.to_json(orient="records").encode(), "is JSON"),
        ("t.pdf", b"%PDF-1.7\n", "is a PDF"),
        ("t.xpt", b"**COMPRESSED** " * 20, "PROC CPORT"),
        ("t.rds", CSV, "neither saveRDS nor save"),
        ("t.xlsx", CSV, "is no .xlsx file"),
        ("t.sav", b"", "is empty"),
        ("t.csv", CSV.decode().encode("utf-16-le"), "UTF-16 without a byte order mark"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_gets_its_true_cause(tmp_path, read_file, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_file(name)


# R


def write_table(frame, delimiter=" ", row_names=True, quote=True):
    """The text that R's write.table gives."""

    def spelt(cell):
        if isinstance(cell, str):
            return '"' + cell.replace('"', '\\"') + '"' if quote else cell
        return "NA" if pd.isna(cell) else str(cell)

    rows = [[str(name + 1)] * row_names + cells for name, *cells in frame.itertuples()]
    return "".join(delimiter.join(map(spelt, cells)) + "\n" for cells in [frame.columns, *rows])


@pytest.mark.parametrize("delimiter", [" ", "\t", ","])
@pytest.mark.parametrize("row_names", [True, False])
def test_write_table(tmp_path, read_file, delimiter, row_names):
    frame = CLEAN.assign(note="two words, or 3", gap=np.nan)
    if delimiter == " ":
        frame.insert(0, "taken", pd.Timestamp("2020-01-02 12:30"))
        frame["remark"] = "a remark\nof two lines with as many spaces in it as a row has, or even more"
    if delimiter == " " or row_names:
        frame.insert(0, "size", '5" wide')
    (tmp_path / "t.txt").write_text(write_table(frame, delimiter, row_names))
    assert_clean(read_file("t.txt"))


@pytest.mark.parametrize("delimiter", [" ", "\t"])
def test_write_table_without_quotes_and_with_row_names_as_ids(tmp_path, read_file, delimiter):
    (tmp_path / "t.txt").write_text(write_table(CLEAN, delimiter, quote=False))
    assert_clean(read_file("t.txt", STUDY.replace("[covariates]", 'id = "row.names"\n[covariates]')))


@pytest.mark.parametrize(
    ("delimiter", "endings"),
    [(",", [",5"] * 60), ("\t", ["\t"] * 60), ("\t", ["\t1", "\t"] * 30), ("\t", ["\t1"] + [""] * 59)],
)
def test_one_cell_too_many_is_not_taken_for_a_row_name(tmp_path, read_file, delimiter, endings):
    header, *rows = CLEAN.to_csv(sep=delimiter, index_label="id").splitlines()
    (tmp_path / "t.txt").write_text("\n".join([header, *map(str.__add__, rows, endings)]))
    with pytest.raises(InputError, match="row 2: it has 8 cells"):
        read_file("t.txt")


def integers(*values):
    return struct.pack(f">{len(values)}i", *values)


def r_string(text):
    return integers(9, -1) if text is None else integers(0x8009, len(text.encode())) + text.encode()


def r_pairs(pairs):
    return b"".join(integers(0x402, 1) + r_string(name) + value for name, value in pairs.items()) + integers(
        254
    )


def r_vector(cells, classes=(), **attributes):
    """A vector as R serialises it ("R Internals", 1.8). A list of bytes is a list of such objects."""
    cells = list(cells)
    if classes:
        attributes["class"] = r_vector(classes)
    if isinstance(cells[-1], bytes):
        kind, body = 19, b"".join(cells)
    elif isinstance(cells[-1], str):
        kind, body = 16, b"".join(map(r_string, cells))
    elif isinstance(cells[-1], float):
        kind, body = 14, struct.pack(f">{len(cells)}d", *cells)
    else:
        kind, body = 13, integers(*(-(2**31) if cell is None else cell for cell in cells))
    flags = kind | 0x100 * bool(classes) | 0x200 * bool(attributes)
    return integers(flags, len(cells)) + body + (r_pairs(attributes) if attributes else b"")


def r_frame(frame=CLEAN, **special):
    columns = {name: r_vector(frame[name].tolist()) for name in frame} | special
    attributes = {"names": r_vector(columns), "row.names": r_vector([None, -len(frame)])}
    return r_vector(columns.values(), ["tbl_df", "tbl", "data.frame"], **attributes)


def r_file(content):
    start = b"X\n" + integers(2, 0x40202, 0x20300)
    return b"RDX2\n" + start + r_pairs(content) if isinstance(content, dict) else start + content


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_rds_with_factors_gaps_and_columns_that_are_no_vectors(tmp_path, read_file, compress):
    codes = [None, *CLEAN.stage.map({"III": 1, "I": 2, "II": 3})[1:].tolist()]
    frame = r_frame(
        stage=r_vector(codes, ["ordered", "factor"], levels=r_vector(["III", "I", "II"])),
        treated=r_vector([0, None, *CLEAN.treated[2:].tolist()]),
        status=r_vector(["dead", "dead", None, *CLEAN.status[3:]]),
        outcome=r_vector([1.0] * 120, ["Surv"], dim=r_vector([60, 2])),
        nested=r_vector([r_vector([1])] * 60),
    )
    (tmp_path / "t.rds").write_bytes(compress(r_file(frame)))
    assert_clean(read_file("t.rds"), CLEAN[3:])


def test_rda_gives_the_data_frame_that_fits(tmp_path, read_file):
    objects = {"seed": r_vector([1]), "notes": r_frame(CLEAN[["age"]]), "trial": r_frame()}
    (tmp_path / "t.RData").write_bytes(r_file(objects))
    assert_clean(read_file("t.RData"))
    (tmp_path / "t.rda").write_bytes(r_file(objects | {"pilot": r_frame(CLEAN[:30])}))
    with pytest.raises(InputError, match=r"'trial', 'pilot' all fit.*`sheet`"):
        read_file("t.rda")
    assert_clean(read_file("t.rda", mapping='sheet = "pilot"'), CLEAN[:30])
    (tmp_path / "t.rds").write_bytes(r_file(r_vector([1])))
    with pytest.raises(InputError, match="holds no data frame"):
        read_file("t.rds")


def test_dates_durations_and_labels_of_r(tmp_path, read_file):
    frame = r_frame(
        seen=r_vector([15_000] * 60, ["IDate", "Date"]),
        last=r_vector((15_000 + CLEAN.days) * DAY, ["POSIXct", "POSIXt"]),
        days=r_vector(CLEAN.days / 7, ["difftime"], units=r_vector(["weeks"])),
        status=r_vector(
            (CLEAN.status == "dead") + 1.0,
            ["haven_labelled"],
            labels=r_vector([1.0, 2.0], names=r_vector(["alive", "dead"])),
        ),
    )
    (tmp_path / "t.rds").write_bytes(r_file(frame))
    assert_clean(read_file("t.rds"))
    assert_clean(read_file("t.rds", DATED))


def test_years_that_r_still_calls_days_are_refused(tmp_path, read_file):
    years = r_vector(CLEAN.days / 365.25, ["difftime"], units=r_vector(["days"]))
    (tmp_path / "t.rds").write_bytes(r_file(r_frame(days=years)))
    with pytest.raises(InputError, match=r"far short.*`columns\.days\.factor`"):
        read_file("t.rds")
    corrected = read_file("t.rds", mapping="columns.days.factor = 365.25")
    np.testing.assert_allclose(corrected.cohort.time, CLEAN.days.clip(upper=3000))


# Expression


GENES = pd.DataFrame(
    np.random.default_rng(0).normal(8, 1, (3, 60)).round(3),
    ["100_at", "101_at", "102_at"],
    [f"GSM{number}" for number in range(60)],
)
WITH_GENES = method("fedavg").replace("[covariates]", 'id = "id"\n[covariates]') + (
    '\n[expression]\ngenes = ["100_at", "101_at", "102_at"]\nlog2 = false\n'
)


def series_matrix():
    accessions = "\t".join(f'"{name}"' for name in GENES)
    table = GENES.to_csv(sep="\t", index_label="ID_REF", quoting=csv.QUOTE_NONNUMERIC)
    summary = '!Series_summary\t"Tumours of 5" or more"\n' * 150
    description = f"{summary}\n!Sample_geo_accession\t{accessions}\n"
    return f"{description}!series_matrix_table_begin\n{table}!series_matrix_table_end\n"


def r_matrix():
    names = r_vector([r_vector(GENES.index), r_vector(GENES.columns)])
    return r_file(r_vector(GENES.to_numpy().ravel("F"), dim=r_vector(GENES.shape), dimnames=names))


MATRICES = {
    "series.txt": series_matrix().encode(),
    "series.txt.gz": gzip.compress(series_matrix().replace("\n", "\r\n").encode()),
    "from_r.txt": GENES.to_csv(sep="\t", index_label=False).encode(),
    "matrix.rds": r_matrix(),
}


@pytest.mark.parametrize("name", MATRICES)
def test_each_form_of_matrix(tmp_path, read_file, name):
    CLEAN.assign(id=GENES.columns).to_csv(tmp_path / "t.csv")
    (tmp_path / name).write_bytes(MATRICES[name])
    genes = read_file("t.csv", WITH_GENES, matrix=name).cohort.values[:, -3:]
    np.testing.assert_allclose(genes, (GENES.T - GENES.T.mean()) / GENES.T.std(ddof=0))


def test_faults_of_a_series_matrix_are_named(tmp_path, read_file):
    CLEAN.assign(id=GENES.columns).to_csv(tmp_path / "t.csv")
    whole = series_matrix()
    for text, message in {
        whole[:-100]: "cut short",
        whole.replace(f'"101_at"\t{GENES.iloc[1, 0]}', '"101_at"\tx'): "row 156, column 'GSM0'",
        whole.partition('"100_at"')[0] + "!series_matrix_table_end": "without values",
    }.items():
        (tmp_path / "m.txt").write_text(text)
        with pytest.raises(InputError, match=message):
            read_file("t.csv", WITH_GENES, matrix="m.txt")
    (tmp_path / "m.txt").write_text(whole)
    with pytest.raises(InputError, match="Give it as --matrix"):
        read_file("m.txt")


def test_genes_are_folded_too(read):
    genes = GENES.T.rename_axis("id").reset_index()
    clinical = CLEAN.assign(id=GENES.columns)
    folded = read(pd.concat([clinical, genes]), WITH_GENES, 'repeated_ids = "fold"')
    np.testing.assert_array_equal(folded.cohort.matrix, read(clinical.merge(genes), WITH_GENES).cohort.matrix)
    with pytest.raises(InputError, match="gene '100_at': it disagrees"):
        read(
            pd.concat([clinical, genes, genes[:1].assign(**{"100_at": 1})]),
            WITH_GENES,
            'repeated_ids = "fold"',
        )


# Excel


def xls(rows, merged):
    """A workbook of one sheet in Excel 97's records, as the one stream of a compound file."""

    def record(kind, body=b""):
        return struct.pack("<HH", kind, len(body)) + body

    def cell(row, column, value):
        place = struct.pack("<HHH", row, column, 0)
        if isinstance(value, str):
            return record(0x204, place + struct.pack("<HB", len(value), 0) + value.encode("latin-1"))
        return record(0x203, place + struct.pack("<d", value))

    def section(kind, body):
        return record(0x809, struct.pack("<HH12x", 0x600, kind)) + body + record(0x0A)

    def book(offset):
        return section(5, record(0x85, struct.pack("<IHBB", offset, 0, 1, 0) + b"S"))

    def entry(name, kind, child, start, size):
        links = struct.pack("<HBBiii36xiQ", 2 * len(name) + 2, kind, 1, -1, -1, child, start, size)
        return name.encode("utf-16-le").ljust(64, b"\0") + links

    cells = [
        cell(r, c, value) for r, row in enumerate(rows) for c, value in enumerate(row) if value is not None
    ]
    ranges = record(
        0xE5, struct.pack("<H", len(merged)) + b"".join(struct.pack("<4H", *each) for each in merged)
    )
    stream = (book(len(book(0))) + section(0x10, b"".join(cells) + ranges)).ljust(512 * 126, b"\0")
    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack(
        "<16x5H6x10i", 0x3E, 3, 0xFFFE, 9, 6, 0, 1, 1, 0, 4096, -2, 0, -2, 0, 0
    )
    chains = struct.pack("<128i", -3, -2, *range(3, 128), -2)
    directory = entry("Root Entry", 5, 1, -2, 0) + entry("Workbook", 2, -1, 2, len(stream))
    return header.ljust(512, b"\xff") + chains + directory.ljust(512, b"\0") + stream


def save_xlsx(path, rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for top, bottom, left, right in merged:
        book.active.merge_cells(None, top + 1, left + 1, bottom + 1, right + 1)
    book.save(path)


@pytest.mark.parametrize("name", ["t.xlsx", "t.xls"])
@pytest.mark.parametrize("second_header", [[None] * 4 + ["days", "status"], [None] * 6 + ["a", "b"]])
def test_merged_cells_hold_their_value_on_each_row(tmp_path, read_file, name, second_header):
    frame = CLEAN.sort_values("stage").reset_index(drop=True)
    rows = [["Export"], list(frame), second_header, *frame.to_numpy().tolist()]
    merged = [(0, 0, 0, 5), *((1, 2, column, column) for column in range(second_header.count(None)))]
    if "days" in second_header:
        rows[1][4:] = ["Outcome", None]
        merged.append((1, 1, 4, 5))
    for own in frame.groupby("stage").groups.values():
        merged.append((own[0] + 3, own[-1] + 3, 2, 2))
        for position in own[1:]:
            rows[position + 3][2] = None
    if name == "t.xls":
        (tmp_path / name).write_bytes(xls(rows, merged))
    else:
        save_xlsx(tmp_path / name, rows, merged)
    intake = read_file(name)
    assert_clean(intake, frame)
    assert intake.kept.all()


def test_text_under_the_ending_xls(tmp_path, read_file):
    CLEAN.to_csv(tmp_path / "t.xls", sep="\t")
    assert_clean(read_file("t.xls"))


@pytest.mark.parametrize("mapping", ["", 'decimal = ","'])
def test_a_stored_number_is_not_subject_to_a_decimal_mark(tmp_path, read_file, mapping):
    frame = CLEAN.assign(days=[412.5, *[1.234] * 59])
    frame.to_parquet(tmp_path / "t.parquet")
    save_xlsx(
        tmp_path / "t.xlsx", [list(frame), *frame.astype(object).replace(412.5, "412,5").to_numpy().tolist()]
    )
    for name in ("t.parquet", "t.xlsx"):
        assert_clean(read_file(name, method("syndsurv"), mapping), frame)


# Dates and durations


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("mapping", ["", 'time_unit = "months"\ndecimal = ","'])
def test_a_parquet_duration_has_its_own_unit(tmp_path, read_file, unit, mapping):
    frame = CLEAN.assign(days=[1.125, *CLEAN.days[1:]])
    frame.assign(days=pd.to_timedelta(frame.days, "D").dt.as_unit(unit)).to_parquet(tmp_path / "t.parquet")
    assert_clean(read_file("t.parquet", mapping=mapping), frame)


def test_durations_in_a_workbook_in_text_and_in_a_frame(tmp_path, read_file, read):
    frame = CLEAN.assign(days=CLEAN.days + 0.5)
    typed = frame.assign(days=pd.to_timedelta(frame.days, "D"))
    rows = [[*row[:4], datetime.timedelta(row[4]), row[5]] for row in frame.to_numpy().tolist()]
    save_xlsx(tmp_path / "t.xlsx", [list(frame), *rows])
    assert_clean(read_file("t.xlsx"), frame)
    assert_clean(read(typed), frame)
    np.testing.assert_array_equal(cohort_of(study_with(), typed).time, frame.days.clip(upper=3000))
    in_hours = STUDY.replace('unit = "days"', 'unit = "hours"')
    assert_clean(read(typed, in_hours), frame.assign(days=frame.days * 24))


def test_a_duration_as_a_covariate_needs_its_unit(tmp_path, read_file):
    CLEAN.assign(age=pd.to_timedelta(CLEAN.age * 100, "D")).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match=r"is a duration.*`columns\.age\.factor`"):
        read_file("t.parquet")
    assert_clean(read_file("t.parquet", mapping="columns.age.factor = 0.01"))


WRITERS = {"t.dta": pyreadstat.write_dta, "t.sav": pyreadstat.write_sav, "t.xpt": pyreadstat.write_xport}


@pytest.mark.parametrize(
    ("name", "display", "per_day"),
    [
        *(("t.dta", display, 1) for display in ("%td", "%tdDD/NN/CCYY", "%-tdnn/dd/YY", "%dM_d,_CY")),
        *(("t.dta", display, DAY * 1000) for display in ("%tc", "%tcDDmonCCYY_HH:MM")),
        *(("t.xpt", display, 1) for display in ("DATE9.", "DDMMYY10.", "E8601DA10.", "WORDDATE18.")),
        *(("t.xpt", display, DAY) for display in ("DATETIME22.3", "E8601DT19.", "DTDATE9.")),
        *(("t.sav", display, DAY) for display in ("EDATE10", "ADATE12", "DATETIME22.1")),
    ],
)
def test_dates_in_any_display_format(tmp_path, read_file, name, display, per_day):
    origin = datetime.date(1582, 10, 14) if name == "t.sav" else datetime.date(1960, 1, 1)
    last = ((datetime.date(2011, 3, 25) - origin).days + CLEAN.days) * per_day
    frame = CLEAN.assign(seen="2011-03-25", last=last)
    WRITERS[name](frame, str(tmp_path / name), variable_format={"last": display})
    assert_clean(read_file(name, DATED))


@pytest.mark.parametrize(
    ("display", "periods", "date"),
    [
        ("%tm", 615, "2011-04-01"),
        ("%tq", 205, "2011-04-01"),
        ("%th", 103, "2011-07-01"),
        ("%tw", 2654, "2011-01-15"),
    ],
)
def test_a_period_of_stata_is_its_first_day(tmp_path, read_file, display, periods, date):
    last = (pd.Timestamp(date) + pd.to_timedelta(CLEAN.days, "D")).astype(str)
    pyreadstat.write_dta(
        CLEAN.assign(seen=periods, last=last), str(tmp_path / "t.dta"), variable_format={"seen": display}
    )
    assert_clean(read_file("t.dta", DATED))


@pytest.mark.parametrize(
    ("name", "display", "per_day"),
    [
        ("t.sav", "DTIME14", DAY),
        ("t.sav", "TIME8", DAY),
        ("t.xpt", "TIME12.", DAY),
        ("t.dta", "%tcHH:MM:SS", DAY * 1000),
    ],
)
def test_a_duration_of_over_a_day_does_not_wrap_round(tmp_path, read_file, name, display, per_day):
    WRITERS[name](
        CLEAN.assign(days=CLEAN.days * per_day), str(tmp_path / name), variable_format={"days": display}
    )
    assert_clean(read_file(name))


def test_stata_dates_stored_as_float_or_out_of_range(tmp_path, read_file):
    numbers = {"seen": 18_000, "last": 18_000 + CLEAN.days, "unused": [np.nan, 3e30] * 30}
    path = tmp_path / "t.dta"
    CLEAN.assign(**numbers).astype(dict.fromkeys(numbers, "float32")).to_stata(path, write_index=False)
    assert path.read_bytes().count(b"%9.0g") >= 3
    path.write_bytes(b"%td\0\0".join(path.read_bytes().rsplit(b"%9.0g", 3)))
    assert_clean(read_file("t.dta"))
    assert_clean(read_file("t.dta", DATED))


def test_a_patient_merged_over_several_rows_does_not_count_twice(tmp_path, read_file):
    frame = CLEAN.assign(id=range(60), drug="first")
    rows = [list(frame), *frame.to_numpy().tolist()]
    rows.insert(4, [None] * (frame.shape[1] - 1) + ["second"])
    save_xlsx(tmp_path / "t.xlsx", rows, [(3, 4, column, column) for column in range(frame.shape[1] - 1)])
    with pytest.raises(InputError, match="row 5: it is merged with the row above"):
        read_file("t.xlsx")
    with_id = STUDY.replace("[covariates]", 'id = "id"\n[covariates]')
    assert_clean(read_file("t.xlsx", with_id, 'repeated_ids = "first"'))
    assert len(read_file("t.xlsx", mapping='repeated_rows = "keep"').cohort) == 61


def test_patients_who_share_a_merged_outcome_are_each_read(tmp_path, read_file):
    meant = CLEAN.assign(status="dead")
    save_xlsx(tmp_path / "t.xlsx", [list(meant), *meant.to_numpy().tolist()], [(1, 60, 5, 5)])
    assert_clean(read_file("t.xlsx"), meant)


@pytest.mark.parametrize("declared", [{"na_values": [9998.0, 9999.0]}, {"na_range": [9000.0, np.inf]}])
def test_r_keeps_what_spss_declares_as_missing(tmp_path, read_file, declared):
    attributes = {name: r_vector(values) for name, values in declared.items()}
    days = r_vector([9998.0, 9999.0, *CLEAN.days[2:]], ["haven_labelled_spss"], **attributes)
    (tmp_path / "t.rds").write_bytes(r_file(r_frame(days=days)))
    assert_clean(read_file("t.rds"), CLEAN[2:])


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/St_Johns", "UTC"])
@pytest.mark.parametrize("name", ["t.rds", "t.parquet", "t.csv"])
def test_a_moment_beside_a_plain_date_counts_by_its_own_clock(tmp_path, read_file, name, zone):
    meant = CLEAN.assign(days=CLEAN.days.round().where(CLEAN.index > 0, 0))
    last = pd.to_datetime(15_000 + meant.days, unit="D").dt.tz_localize(zone)
    frame = meant.assign(seen=datetime.date(2011, 1, 26), last=last)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv")
    moments = r_vector([each.timestamp() for each in last], ["POSIXct"], tzone=r_vector([zone]))
    (tmp_path / "t.rds").write_bytes(r_file(r_frame(seen=r_vector([15_000] * 60, ["Date"]), last=moments)))
    assert_clean(read_file(name, DATED), meant)


def test_two_moments_with_zones_give_the_time_that_passed(read):
    frame = CLEAN.assign(seen="2020-03-28T12:00+01:00", last="2020-03-29T13:00+02:00")
    np.testing.assert_allclose(read(frame, DATED).cohort.time, 1)


def test_dates_from_strptime(tmp_path, read_file):
    parts = [[0.0] * 60, [0] * 60, [12] * 60, [26] * 60, [0] * 60, [None, *[111] * 59]]
    seen = r_vector(map(r_vector, parts), ["POSIXlt", "POSIXt"])
    last = r_vector((15_000.5 + CLEAN.days) * DAY, ["POSIXct"])
    (tmp_path / "t.rds").write_bytes(r_file(r_frame(seen=seen, last=last)))
    assert_clean(read_file("t.rds", DATED), CLEAN[1:])


def test_a_data_frame_within_a_list(tmp_path, read_file):
    members = r_vector([r_vector([1]), r_frame(), r_frame(CLEAN[:30])], names=r_vector(["n", "all", "pilot"]))
    (tmp_path / "t.rds").write_bytes(r_file(members))
    assert_clean(read_file("t.rds", mapping='sheet = "all"'))
    (tmp_path / "t.rda").write_bytes(r_file({"trial": members}))
    with pytest.raises(InputError, match=r"'trial\$all', 'trial\$pilot' all fit"):
        read_file("t.rda")
    assert_clean(read_file("t.rda", mapping='sheet = "trial$pilot"'), CLEAN[:30])


def test_row_numbers_of_r_can_be_the_id(tmp_path, read_file):
    (tmp_path / "t.rds").write_bytes(r_file(r_frame()))
    assert_clean(read_file("t.rds", STUDY.replace("[covariates]", 'id = "row.names"\n[covariates]')))


def test_an_r_object_that_cannot_be_read_is_not_called_damage(tmp_path, read_file):
    (tmp_path / "t.rda").write_bytes(r_file({"trial": r_frame(), "key": integers(24, 1) + b"a"}))
    with pytest.raises(InputError, match=r"of a kind that cannot be read.*Save the table alone"):
        read_file("t.rda")


@pytest.mark.parametrize("first", [0, 1])
def test_row_numbers_before_the_genes_are_no_genes(tmp_path, read_file, first):
    study = WITH_GENES.replace('"100_at", "101_at", "102_at"', '"1", "2", "3"')
    CLEAN.assign(id=GENES.columns).to_csv(tmp_path / "t.csv")
    matrix = GENES.set_axis(pd.Index([3, 1, 2], name="gene"))
    matrix.to_csv(tmp_path / "plain.csv")
    matrix.reset_index().set_axis(range(first, first + 3)).to_csv(tmp_path / "numbered.csv")
    plain, numbered = (read_file("t.csv", study, matrix=name) for name in ("plain.csv", "numbered.csv"))
    np.testing.assert_array_equal(numbered.cohort.values, plain.cohort.values)


def test_a_transport_file_that_is_cut_short_is_refused(tmp_path, read_file):
    pyreadstat.write_xport(CLEAN, str(path := tmp_path / "t.xpt"))
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match="cut short"):
        read_file("t.xpt")


def test_a_transport_file_in_windows_1252(tmp_path, read_file):
    frame = CLEAN.replace({"status": {"dead": "décédé"}})
    pyreadstat.write_xport(frame, str(path := tmp_path / "t.xpt"))
    study = STUDY.replace('"dead"', '"décédé"')
    assert_clean(read_file("t.xpt", study))
    path.write_bytes(path.read_bytes().replace("décédé".encode(), "décédé   ".encode("cp1252")))
    assert_clean(read_file("t.xpt", study))
