import numpy as np
import pytest

from fedsurv.errors import InputError
from fedsurv.tables.expression import Source
from fedsurv.tables.intake import read_cohort
from processes import cli
from support import patients, study_with

HEADER = "age,marker,stage,treated,days,status\n"


def read(tmp_path, text, **settings):
    path = tmp_path / "table.csv"
    path.write_bytes(text.encode())
    return read_cohort(study_with(**settings), Source(path))


@pytest.mark.parametrize("program", ["fedsurv-site", "fedsurv"])
@pytest.mark.parametrize(
    ("column", "value", "reason"),
    [
        ("status", "2", "event_values"),
        ("stage", "IV", "levels"),
        ("days", "-1", "negative time"),
        ("days", "inf", "not a number"),
        ("age", "140", "outside the study's range"),
    ],
)
def test_a_bad_cell_is_named_by_file_row_and_column(study_file, table_file, program, column, value, reason):
    frame = patients(50).astype(str)
    frame.loc[7, column] = value
    frame.to_csv(table_file, index=False)
    out = table_file.with_name("out")
    arguments = ["check"] if program == "fedsurv-site" else ["simulate", "--sites", 2, "--out", out]
    error = cli(program, *arguments, study_file, table_file, status=2).err
    assert f"{table_file}, row 9, column '{column}'" in error
    assert reason in error
    assert not out.exists()


def test_a_missing_column_is_named(study_file, table_file):
    patients(50).rename(columns={"marker": "markr"}).to_csv(table_file, index=False)
    error = cli("fedsurv-site", "check", study_file, table_file, status=2).err
    assert f"{table_file}, row 1, column 'marker'" in error
    assert "'markr'" in error


def test_check_counts_a_good_table(study_file, table_file):
    assert "400  Patients" in cli("fedsurv-site", "check", study_file, table_file).out


@pytest.mark.parametrize("section", ["method", "analyses.main"])
def test_check_refuses_a_contrast_of_an_unknown_term(study_file, table_file, section):
    study = study_file.read_text().replace('"syndsurv"', '"cox"')
    study_file.write_text(f'{study}[{section}.contrasts]\ntypo = {{ "stage=IV" = 1 }}\n')
    assert "names 'stage=IV'" in cli("fedsurv-site", "check", study_file, table_file, status=2).err


def test_incomplete_rows_are_counted_and_late_ones_censored(tmp_path):
    rows = "50,1,I,0,0,dead\n51,,I,0,5,dead\n52,1,I,0,,dead\n53,1,III,1.0,3500,dead\n"
    intake = read(tmp_path, HEADER + rows)
    assert list(intake.tally.flow(2).values()) == [4, 1, 1, 2, 1]
    assert intake.tally.missing == [0, 1, 0, 0]
    np.testing.assert_array_equal(intake.cohort.values, [[50, 1, 0, 0], [53, 1, 2, 1]])
    assert intake.cohort.time.tolist() == [0, 3000]
    assert intake.cohort.event.tolist() == [True, False]
    assert len(read(tmp_path, HEADER + rows, missing="impute").cohort) == 3


@pytest.mark.parametrize("row", ["50,1,5,I,0,10,dead", "50,1,I,0,10"])
def test_a_row_of_the_wrong_width_is_not_shifted(tmp_path, row):
    with pytest.raises(InputError, match="row 3"):
        read(tmp_path, f"{HEADER}50,1,I,0,10,dead\n{row}\n")
