"""Tables as they are really saved: each gives the clean cohort, or a message that names the cause."""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from consortium import method
from fedsurv.errors import InputError
from fedsurv.study import load_study
from fedsurv.tables.expression import Source
from fedsurv.tables.intake import read_cohort
from fedsurv.tables.mapping import ColumnMapping, Mapping
from processes import cli
from support import cohort_of, patients, study_with, succeed

STUDY = method("cox")
CLEAN = patients(60).assign(note="Größe ±1 €")
DATED = STUDY.replace('time = "days"', 'start = "seen"\nend = "last"')


def text(change=str, encoding="utf-8", frame=CLEAN, **options):
    return ".csv", lambda path: path.write_bytes(
        change(frame.to_csv(index=False, **options)).encode(encoding)
    )


def workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["age is in years"]}).to_excel(book, sheet_name="Notes")
        CLEAN.to_excel(book, sheet_name="Patients", index=False, startrow=3, startcol=1)


def labelled(write):
    labels = {"stage": {1: "I", 2: "II", 3: "III"}, "status": {0: "alive", 1: "dead"}}
    coded = CLEAN.assign(**{c: CLEAN[c].map({v: k for k, v in names.items()}) for c, names in labels.items()})
    return lambda path: write(coded, str(path), variable_value_labels=labels)


FORMS = {
    "tabs": text(sep="\t"),
    "semicolons and decimal commas": text(sep=";", decimal=","),
    "quoted decimal commas": text(decimal=","),
    "BOM and CRLF": text(encoding="utf-8-sig", lineterminator="\r\n"),
    "Windows-1252": text(encoding="cp1252", sep=";", decimal=","),
    "UTF-16": text(encoding="utf-16", sep="\t"),
    "title rows": text(lambda csv: f'Export of "age" data, 2026\n\n{csv}'),
    "separator line": text(lambda csv: f"sep=;\n{csv}", sep=";"),
    "empty rows": text(lambda csv: csv.replace("\n", "\n\n , ,\n,,,,,,\n   \n", 3) + ",,,,,,\n"),
    "column order": text(frame=CLEAN.iloc[:, ::-1]),
    "case and spaces": text(lambda csv: csv.upper().replace(",", " ,\u00a0")),
    "1.0 for 1": text(frame=CLEAN.astype({"treated": float})),
    "thousands": text(frame=CLEAN.assign(days=CLEAN.days.map("{:,.1f}".format))),
    "thousands set apart by spaces": text(
        frame=CLEAN.assign(days=CLEAN.days.map("{:_.0f}".format).str.replace("_", "\u202f"))
    ),
    "xlsx": (".xlsx", workbook),
    "Parquet": (
        ".parquet",
        lambda path: CLEAN.astype({"marker": "float32", "stage": "category"}).to_parquet(path),
    ),
    "SPSS": (".sav", labelled(pyreadstat.write_sav)),
    "Stata": (".dta", labelled(pyreadstat.write_dta)),
    "Stata floats": (
        ".dta",
        lambda path: CLEAN.drop(columns="note").astype({"marker": "float32"}).to_stata(path),
    ),
    "SAS": (".xpt", lambda path: pyreadstat.write_xport(CLEAN, str(path))),
}


def assert_clean(intake):
    np.testing.assert_allclose(intake.cohort.matrix, cohort_of(study_with(), CLEAN).matrix, rtol=1e-12)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_cohort(form, tmp_path):
    suffix, write = FORMS[form]
    write(tmp_path / f"table{suffix}")
    assert_clean(read_cohort(study_with(), Source(tmp_path / f"table{suffix}")))


@pytest.mark.parametrize("form", ["Windows-1252", "xlsx"])
def test_check_simulate_and_predict_share_the_reader(form, tmp_path):
    (study := tmp_path / "study.toml").write_text(method("cox"))
    outputs = []
    for name, (suffix, write) in {"clean": text(), "other": FORMS[form]}.items():
        write(table := tmp_path / f"{name}{suffix}")
        cli("fedsurv", "simulate", study, table, "--sites", 2, "--out", tmp_path / name)
        cli("fedsurv", "predict", tmp_path / name / "model", table, "--out", tmp_path / name / "p.csv")
        summary = cli("fedsurv-site", "check", study, table).out.splitlines()[1:]
        outputs.append(
            [summary, *((tmp_path / name / file).read_text() for file in ("results.json", "p.csv"))]
        )
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_accented_names_and_levels_survive_each_encoding(read, encoding):
    frame = CLEAN.rename(columns={"age": "Âge"}).replace({"stage": {"II": "modéré"}})
    assert_clean(
        read(frame, STUDY.replace("\nage =", '\n"âge" =').replace('"II"', '"modéré"'), encoding=encoding)
    )


@pytest.mark.parametrize("level", ["@$x^$ 病期", "стадия", "≥ 2 µm", "Ⅱ期", "🙂"])
def test_utf_8_is_never_taken_for_another_encoding(read, level):
    assert_clean(read(CLEAN.replace({"stage": {"II": level}}), STUDY.replace('"II"', f'"{level}"')))


def test_spellings_of_missing_unless_declared_as_a_level(read):
    frame = CLEAN.astype(str)
    frame.loc[:7, "marker"] = ["", "NA", "n/a", "NULL", ".", "#N/A", "nan", "-"]
    frame.loc[10:11, "stage"] = ["None", "NA"]
    assert read(frame).tally.missing == [0, 8, 2, 0]
    assert read(frame, STUDY.replace('"III"]', '"III", "None", "NA"]')).tally.missing == [0, 8, 0, 0]


@pytest.mark.parametrize(("dead", "alive"), [(2, 1), ("Dead", "Alive"), (True, False), (0, 1)])
def test_event_codes_are_declared_and_never_guessed(read, dead, alive):
    frame = CLEAN.assign(status=[str(dead if each == "dead" else alive).upper() for each in CLEAN.status])
    assert_clean(read(frame, STUDY.replace('"dead"', json.dumps(dead)).replace('"alive"', json.dumps(alive))))
    with pytest.raises(InputError, match="event_values"):
        read(frame, STUDY.replace('"dead"', '"yes"' if dead == 0 else "1").replace('"alive"', "0"))


def dated(spelling, start="2011-03-25"):
    seen = pd.Series(pd.Timestamp(start), CLEAN.index)
    last = seen + pd.to_timedelta(CLEAN.days, "D")
    return CLEAN.drop(columns="days").assign(seen=seen.dt.strftime(spelling), last=last.dt.strftime(spelling))


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d",
        "%Y%m%d",
        "%d.%m.%Y",
        "%m/%d/%Y %H:%M",
        "%d%b%Y",
        "%B %d, %Y",
        "%d%b%Y:%H:%M:%S.000",
        "%d%b%Y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
    ],
)
def test_follow_up_as_two_dates(read, spelling):
    assert_clean(read(dated(spelling), DATED))


@pytest.mark.parametrize(
    ("suffix", "write"), [(".xlsx", "to_excel"), (".parquet", "to_parquet"), (".dta", "to_stata")]
)
def test_dates_in_typed_files(tmp_path, suffix, write):
    frame = dated("%Y-%m-%d").drop(columns="note").astype(dict.fromkeys(("seen", "last"), "datetime64[ns]"))
    getattr(frame, write)(tmp_path / f"t{suffix}")
    (tmp_path / "s.toml").write_text(DATED)
    assert_clean(read_cohort(load_study(tmp_path / "s.toml"), Source(tmp_path / f"t{suffix}")))


WHOLE = CLEAN.assign(marker=CLEAN.marker.round()).astype({"age": int, "marker": int, "days": int})
WITH_ID = STUDY.replace("[covariates]", 'id = "id"\n[covariates]')
AMBIGUOUS = {
    "date order": (
        dated("%Y").assign(seen="03/04/2020", last="05/04/2020"),
        DATED,
        {},
        'date_order = "dmy"',
        2,
    ),
    "end before start": (
        dated("%Y").assign(seen="2020-01-09", last=["2020-01-19", "2020-01-01"] * 30),
        DATED,
        {},
        'end_before_start = "missing"\naccept_loss = ["last"]',
        10,
    ),
    "comma": (WHOLE.assign(days="1,234"), STUDY, {}, 'decimal = "."', 1234),
    "point among semicolons": (WHOLE.assign(days="1.234"), STUDY, {"sep": ";"}, 'decimal = ","', 1234),
    "below a limit": (WHOLE.assign(days="<0.5"), STUDY, {}, 'columns.days.codes = { "<0.5" = 0.25 }', 0.25),
    "repeated column": (
        pd.concat([WHOLE, WHOLE[["days"]] * 0 + 7], axis=1),
        STUDY,
        {},
        "columns.days.occurrence = 2",
        7,
    ),
    "repeated id": (WHOLE.assign(id="A7", days=range(60)), WITH_ID, {}, 'repeated_ids = "last"', 59),
}


@pytest.mark.parametrize("case", AMBIGUOUS)
def test_an_ambiguous_file_names_the_setting_that_resolves_it(read, case):
    frame, study, options, mapping, days = AMBIGUOUS[case]
    with pytest.raises(InputError, match=f"t.csv, row .*`{mapping.split()[0]}"):
        read(frame, study, **options)
    assert set(read(frame, study, mapping, **options).cohort.time) == {days}


def test_thousands_points_are_not_read_as_decimals_beside_decimal_commas(read):
    assert_clean(
        read(CLEAN.assign(days=CLEAN.days.map("{:,.0f}".format).str.replace(",", ".")), sep=";", decimal=",")
    )


def meanings(cells, european):
    """The lists of numbers that a writer with one decimal mark could have spelt as ``cells``."""
    found = set()
    for point, group in (".,", ",."):
        values = []
        for cell in cells:
            whole, _, fraction = cell.partition(point)
            digits = whole.replace(group, "")
            if not (digits + fraction).isdigit() or whole not in (
                digits,
                f"{int(digits):,}".replace(",", group),
            ):
                break
            values.append(float(f"{digits}.{fraction}"))
        else:
            found.add(tuple(values))
        # Where commas separate the cells and none holds one, points are decimal points.
        if not european and not any("," in cell for cell in cells):
            break
    return found


@settings(max_examples=150)
@given(
    st.lists(st.integers(0, 9_999) | st.integers(100_000, 2_999_000), min_size=1, max_size=4),
    st.integers(0, 3),
    st.booleans(),
    st.booleans(),
)
@example([1_234_000], 0, True, False)
@example([1_234_000], 0, True, True)
@example([1_234], 3, False, True)
@example([1_234], 3, False, False)
@example([1_234, 500], 3, False, True)
def test_a_number_is_read_right_or_refused(tmp_path_factory, thousandths, decimals, grouped, european):
    values = np.round(np.array(thousandths) / 1000, decimals).tolist()
    path = tmp_path_factory.mktemp("numbers") / "t.csv"
    cells = [format(value, f"{',' * grouped}.{decimals}f") for value in values]
    cells = [cell.translate(str.maketrans(".,", ",.")) for cell in cells] if european else cells
    WHOLE[: len(cells)].assign(days=cells).to_csv(path, index=False, sep=";" if european else ",")
    if len(meanings(cells, european)) == 1:
        assert read_cohort(study_with(), Source(path)).cohort.time.tolist() == pytest.approx(values)
    else:
        with pytest.raises(InputError, match="is ambiguous"):
            read_cohort(study_with(), Source(path))


MAPPING = """\
time_unit = "weeks"
columns.age = { name = "Alter (Monate)", factor = 0.5, missing = ["-99"] }
columns.status.codes = { "1" = "alive", "2" = "dead" }
"""


def test_a_mapping_translates_names_codes_and_units_and_is_part_of_the_approval(read, consortium):
    own = CLEAN.assign(days=CLEAN.days / 7, age=CLEAN.age * 2, status=(CLEAN.status == "dead") + 1.0)
    own = pd.concat([own, own[:1].assign(age=-99)]).rename(columns={"age": "Alter (Monate)"})
    assert_clean(read(own, mapping=MAPPING))
    with pytest.raises(InputError, match="has no 'Age'"):
        read(own, mapping=MAPPING.replace("columns.age", "columns.Age"))

    own.to_csv(consortium.tables["site0"], index=False)
    study = consortium.new_file(method("cox"))
    assert "Alter" in consortium.approve_at("site0", study, "--mapping", consortium.new_file(MAPPING)).out
    assert consortium.log("site0")[-1]["study_hash"] == load_study(study).hash


def test_check_lists_all_problems_at_once_with_suggestions(study_file, table_file):
    frame = CLEAN.astype(str).rename(columns={"marker": "markr"})
    frame.loc[2, "status"], frame.loc[4, "age"], frame.loc[6, "days"] = "deadd", "999", "soon"
    table_file.write_text("Title\n\n" + frame.to_csv(index=False))
    error = cli("fedsurv-site", "check", study_file, table_file, status=2).err
    for part in (
        "row 3, column 'marker'",
        "Is it 'markr'?",
        "row 6, column 'status'",
        "Is it 'dead'?",
        "row 8, column 'age'",
        "row 10, column 'days'",
    ):
        assert part in error


@pytest.mark.parametrize(("factor", "flagged"), [(1, False), (1 / 7, True), (1 / 365, True), (24, True)])
def test_check_flags_follow_up_in_the_wrong_unit(study_file, table_file, factor, flagged):
    CLEAN.assign(days=CLEAN.days * factor).to_csv(table_file, index=False)
    printed = cli("fedsurv-site", "check", study_file, table_file).out
    assert ("time_unit" in printed) == flagged
    assert "Median follow-up in days" in printed


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_COLUMNS"])
def test_a_table_past_a_limit_is_refused(monkeypatch, table_file, limit):
    monkeypatch.setattr(f"fedsurv.tables.grid.{limit}", 5)
    with pytest.raises(InputError, match="the limit is 5"):
        read_cohort(study_with(), Source(table_file))


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".sav", ".dta", ".sas7bdat", ".csv"])
def test_a_damaged_file_is_named(tmp_path, suffix):
    (tmp_path / f"t{suffix}").write_bytes(bytes(range(256)) * 9)
    with pytest.raises(InputError, match=f"t{suffix}"):
        read_cohort(study_with(), Source(tmp_path / f"t{suffix}"))


@pytest.mark.parametrize(
    ("change", "message", "mapping", "left_out"),
    [
        (
            {"status": CLEAN.status.replace("alive", "")},
            "may mean censored",
            '[columns.status]\ncodes = { "" = "alive" }',
            0,
        ),
        (
            {"status": CLEAN.status.replace("dead", "")},
            "may mean an event",
            '[columns.status]\nmissing = [""]',
            sum(CLEAN.status == "dead"),
        ),
        ({"days": [99999, *CLEAN.days[1:]]}, "over 100 years", '[columns.days]\nmissing = ["99999"]', 1),
        ({"marker": ["1,234", *CLEAN.marker[1:]]}, "'1,234' is ambiguous", 'decimal = "."', 0),
    ],
)
def test_a_doubtful_table_is_refused_until_a_mapping_settles_it(read, change, message, mapping, left_out):
    frame, study = CLEAN.assign(**change), STUDY.replace("[0, 60]", "[0, 2000]")
    with pytest.raises(InputError, match=message):
        read(frame, study)
    assert len(read(frame, study, mapping).cohort) == len(CLEAN) - left_out


def test_formulas_that_were_never_calculated_are_refused(tmp_path):
    CLEAN.assign(marker="=1+1").to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(InputError, match="never calculated"):
        read_cohort(study_with(), Source(tmp_path / "t.xlsx"))


@pytest.mark.parametrize(
    ("last", "days"),
    [
        ("25MAR2011:06:00:00.000", 0.25),
        ("3/25/2011 6:00 PM", 0.75),
        ("3/26/2011 12:00 AM", 1),
        ("2011-03-26T08:00:00+02:00", 1.25),
    ],
)
def test_a_time_of_day_counts(read, last, days):
    frame = dated("%Y")[:2].assign(seen=["2011-03-25T02:00:00+02:00", "2011-03-25 00:00:00"], last=last)
    assert read(frame, DATED).cohort.time.tolist() == pytest.approx([days, days])


@pytest.mark.parametrize("last", ["today", "now", "25MAR2011:25:00:00", "25MAR11"])
def test_what_only_resembles_a_date_is_refused(read, last):
    with pytest.raises(InputError, match="is not a date"):
        read(dated("%Y-%m-%d").assign(last=last), DATED)


def test_a_quote_that_runs_into_the_next_row_is_refused(tmp_path):
    rows = ["age,note,marker,stage,treated,days,status", '50,"5 inch,1,I,0,9,dead', '60,"x",2,II,1,7,alive']
    (tmp_path / "t.csv").write_text("\n".join(rows))
    with pytest.raises(InputError, match="row 2: a quote is not closed"):
        read_cohort(study_with(), Source(tmp_path / "t.csv"))


def test_a_mapping_stored_by_the_first_release_keeps_its_hash():
    column = '{"name":"Alter","occurrence":null,"codes":{},"missing":[],"factor":1.0}'
    stored = f'{{"format":1,"sheet":null,"repeated_ids":"last","columns":{{"age":{column}}}}}'
    expected = hashlib.sha256(b'{"repeated_ids":"last","columns":{"age":{"name":"Alter"}}}').hexdigest()
    assert Mapping.model_validate_json(stored).digest() == expected


def test_every_key_of_a_column_is_documented():
    page = (Path(__file__).parents[3] / "docs/tables.md").read_text()
    assert not [key for key in ColumnMapping.model_fields if f"`columns.NAME.{key}`" not in page]


def test_accents_work_in_an_ascii_locale(tmp_path):
    table = tmp_path / "Zürich.csv"
    CLEAN.rename(columns={"days": "Überleben"}).to_csv(table, index=False)
    study = tmp_path / "study.toml"
    study.write_text(STUDY.replace("trial", "Ruë").replace('time = "days"', 'time = "Überleben"'))
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "Ruë" in succeed("fedsurv-site", "check", study, table, env=ascii_only).stdout
    draft = succeed("fedsurv", "init", table, "--time", "Überleben", "--event", "status", env=ascii_only)
    assert 'name = "Zürich"' in draft.stdout
    assert 'time = "Überleben"' in draft.stdout
    request = tmp_path / "request.json"
    succeed("fedsurv-site", "init", tmp_path / "home", "--name", "Zürich", "--out", request, env=ascii_only)
    assert '"name": "Zürich"' in request.read_text()
    federation, invitation = tmp_path / "federation", tmp_path / "invitation.json"
    cli("fedsurv", "federation", "init", federation)
    cli("fedsurv", "federation", "enrol", federation, request)
    succeed("fedsurv", "federation", "invite", federation, "Zürich", "--out", invitation, env=ascii_only)
    assert '"name": "Zürich"' in invitation.read_text()


def test_dates_in_both_orders_are_said_to_conflict(read):
    with pytest.raises(InputError, match="some have the day first and some the month"):
        read(dated("%Y").assign(seen="18/05/2015", last="07/27/2018"), DATED)


def test_a_workbooks_error_cell_is_named_as_in_a_text_file(tmp_path):
    frame, table = CLEAN.astype({"marker": object}), tmp_path / "t.xlsx"
    frame.loc[3, "marker"] = "#N/A"
    frame.to_excel(table, index=False)
    assert len(read_cohort(study_with(), Source(table)).cohort) == len(CLEAN) - 1
    frame.loc[3, "marker"] = "#DIV/0!"
    frame.to_excel(table, index=False)
    with pytest.raises(InputError, match="row 5, column 'marker': '#DIV/0!' is not a number"):
        read_cohort(study_with(), Source(table))


def test_an_unclosed_quote_in_an_unused_column_loses_no_row_silently(read, tmp_path):
    assert_clean(read(CLEAN.assign(note='two\nlines, "quoted"')))
    (tmp_path / "t.csv").write_text(CLEAN.to_csv(index=False).replace("Größe", '"5 inch', 2))
    with pytest.raises(InputError, match="row 2: a quote is not closed"):
        read_cohort(study_with(), Source(tmp_path / "t.csv"))
