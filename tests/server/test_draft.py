"""``fedsurv init``: the draft fits its table, and shows no single patient."""

import tomllib

import pandas as pd
import pyreadstat
import pytest

from processes import cli
from support import patients

CLEAN = patients(300)


def init(table, *options):
    return cli("fedsurv", "init", table, "--time", "days", "--event", "status", *options).out


@pytest.fixture
def draft(table_file):
    def run(frame):
        frame.to_csv(table_file, index=False)
        return init(table_file, "--unit", "days")

    return run


def check(draft, table, status=0):
    filled = draft.replace("event_values = []", 'event_values = ["dead"]')
    (study := table.with_name("draft.toml")).write_text(
        filled.replace("d_values = []", 'd_values = ["alive"]')
    )
    return cli("fedsurv-site", "check", study, table, status=status)


def test_a_draft_shows_no_single_patient(draft, table_file, tmp_path):
    frame = CLEAN.assign(PatientID=range(300), code=range(7000, 7300), born="1950-01-02")
    frame.loc[:2, "stage"] = "RARE"
    text = draft(frame.assign(age=[97, *frame.age[1:]]))
    assert text == draft(frame.assign(age=[103, *frame.age[1:]]))
    assert "RARE" not in text
    assert list(tomllib.loads(text)["covariates"]) == ["age", "marker", "stage", "treated"]

    (study := tmp_path / "empty.toml").write_text(text)
    assert "event_values" in cli("fedsurv-site", "check", study, table_file, status=2).err
    assert "300  Patients" in check(text.replace('"III"]', '"III", "RARE"]'), table_file).out


@pytest.mark.parametrize("name", ["id", "PatientID", "record_id", "case_submitter_id", "USUBJID", "lab id"])
def test_the_id_is_drafted(draft, name):
    frame = CLEAN.assign(site_id=list(range(30)) * 10, **{name: [f"P{number}" for number in range(300)]})
    assert tomllib.loads(draft(frame))["outcome"]["id"] == name
    assert "id" not in tomllib.loads(draft(frame.drop(columns=name)))["outcome"]


def test_a_patients_many_rows_count_once(draft, table_file):
    frame = CLEAN.assign(patient_id=range(300), stage=["RARE", *CLEAN.stage[1:]], age=[104, *CLEAN.age[1:]])
    once = tomllib.loads(draft(frame.assign(sample_id=range(300))))
    text = draft(pd.concat([frame, *[frame[:1]] * 20]).assign(sample_id=range(320)))
    assert tomllib.loads(text) == once
    assert "is on an earlier row too" in check(text, table_file, status=2).err


@pytest.mark.parametrize("others", [["Single", "Both"], ["Single", "single"], [1, 2]])
def test_none_is_drafted_as_a_level(draft, table_file, others):
    text = draft(CLEAN.assign(chemo=["None", "None", *others] * 75))
    assert tomllib.loads(text)["covariates"]["chemo"]["levels"][0] == "None"
    assert "300  Patients" in check(text, table_file).out


def test_other_spellings_of_missing_are_no_levels(draft):
    text = draft(CLEAN.assign(chemo=["NA", "", "a", "b"] * 75, marker=["None"] * 20 + [*CLEAN.marker[20:]]))
    covariates = tomllib.loads(text)["covariates"]
    assert covariates["chemo"] == {"levels": ["a", "b"]}
    assert "range" in covariates["marker"]
    assert "None is read as missing" in text


def test_any_name_and_level_is_quoted(draft, table_file):
    levels = ['5" \\ wide', "del\x7f 🙂", "two\nlines"]
    name = 'Größe "x".y # z'
    text = draft(CLEAN.assign(**{name: levels * 100, "left\nout id": 1, "too\nfew": "a"}))
    assert tomllib.loads(text)["covariates"][name] == {"levels": levels}
    assert "300  Patients" in check(text, table_file).out


def test_labels_are_levels_and_no_bounds(tmp_path):
    frame = CLEAN.assign(
        stage=CLEAN.stage.map({"I": 1, "II": 2, "III": 3}), age=[999] * 15 + [*CLEAN.age[15:]]
    )
    labels = {"stage": {1: "local", 2: "regional", 3: "distant"}, "age": {999: "unknown"}}
    pyreadstat.write_dta(frame, str(tmp_path / "t.dta"), variable_value_labels=labels)
    covariates = tomllib.loads(init(tmp_path / "t.dta"))["covariates"]
    assert covariates["stage"] == {"levels": ["local", "regional", "distant"]}
    assert covariates["age"]["range"][1] < 200


def test_a_duration_gives_the_unit(draft, tmp_path):
    CLEAN.assign(days=pd.to_timedelta(CLEAN.days, "D")).to_parquet(tmp_path / "t.parquet")
    assert tomllib.loads(init(tmp_path / "t.parquet"))["outcome"] == tomllib.loads(draft(CLEAN))["outcome"]


def test_the_case_of_a_matched_set_is_not_the_patient(draft):
    matched = CLEAN.assign(id=range(300), case_id=[number // 5 for number in range(300)])
    assert tomllib.loads(draft(matched))["outcome"]["id"] == "id"
    repeated = pd.concat([CLEAN.assign(case_id=range(300))] * 2).assign(id=range(600))
    assert tomllib.loads(draft(repeated))["outcome"]["id"] == "case_id"


def test_codes_among_the_times_bound_nothing(draft, tmp_path):
    known = CLEAN.index >= 30
    expected = tomllib.loads(draft(CLEAN.assign(days=CLEAN.days.where(known))))["outcome"]
    pyreadstat.write_dta(
        CLEAN.assign(days=CLEAN.days.where(known, 9999)),
        str(tmp_path / "t.dta"),
        variable_value_labels={"days": {9999: "unknown"}},
    )
    worded = CLEAN.assign(days=CLEAN.days.where(known, "[Not Available]"))
    for text in (draft(worded), init(tmp_path / "t.dta", "--unit", "days")):
        assert tomllib.loads(text)["outcome"] == expected
        assert "list them under `missing`" in text
