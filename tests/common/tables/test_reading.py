"""Tables as they are really saved: each gives the clean cohort, or a message that names the cause."""

import json
import tomllib

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from consortium import method
from fedsurv.errors import InputError
from fedsurv.study import load_study
from fedsurv.tables.expression import Source
from fedsurv.tables.intake import read_cohort
from processes import cli
from support import STUDY, cohort_of, patients, study_with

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


@pytest.fixture
def read(tmp_path):
    def run(frame, study=STUDY, mapping="", **options):
        (tmp_path / "s.toml").write_text(study)
        (tmp_path / "m.toml").write_text(mapping)
        frame.to_csv(tmp_path / "t.csv", index=False, **options)
        return read_cohort(
            load_study(tmp_path / "s.toml"), Source(tmp_path / "t.csv", mapping=tmp_path / "m.toml")
        )

    return run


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
        'end_before_start = "missing"',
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


@given(
    st.lists(st.integers(0, 300_000), min_size=1, max_size=4), st.integers(0, 3), st.booleans(), st.booleans()
)
def test_a_number_is_read_right_or_refused(tmp_path_factory, hundredths, decimals, grouped, european):
    values = np.round(np.array(hundredths) / 100, decimals)
    path = tmp_path_factory.mktemp("numbers") / "t.csv"
    cells = [format(value, f"{',' * grouped}.{decimals}f") for value in values]
    cells = [cell.translate(str.maketrans(".,", ",.")) for cell in cells] if european else cells
    WHOLE[: len(cells)].assign(days=cells).to_csv(path, index=False, sep=";" if european else ",")
    try:
        outcome = read_cohort(study_with(), Source(path)).cohort.time.tolist()
    except InputError as error:
        outcome = "ambiguous" in str(error)
    assert outcome is True or outcome == pytest.approx(values.tolist())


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


def test_init_drafts_a_study_that_shows_no_single_patient(table_file, tmp_path):
    frame = patients(300).assign(PatientID=range(300), code=range(7000, 7300), born="1950-01-02")
    frame.loc[:2, "stage"] = "RARE"
    drafts = []
    for oldest in (97, 103):
        frame.loc[0, "age"] = oldest
        frame.to_csv(table_file, index=False)
        drafts.append(
            cli("fedsurv", "init", table_file, "--time", "days", "--event", "status", "--unit", "days").out
        )
    assert drafts[0] == drafts[1]
    assert "RARE" not in drafts[0]
    assert list(tomllib.loads(drafts[0])["covariates"]) == ["age", "marker", "stage", "treated"]

    (study := tmp_path / "draft.toml").write_text(drafts[0])
    assert "event_values" in cli("fedsurv-site", "check", study, table_file, status=2).err
    filled = (
        drafts[0]
        .replace("event_values = []", 'event_values = ["dead"]')
        .replace("d_values = []", 'd_values = ["alive"]')
    )
    study.write_text(filled.replace('"III"]', '"III", "RARE"]'))
    assert "300  Patients" in cli("fedsurv-site", "check", study, table_file).out
