"""Under private synthesis, no row changes how another is read."""

import csv

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from consortium import method
from fedsurv.errors import InputError
from fedsurv.study import load_study
from fedsurv.tables.expression import Source
from fedsurv.tables.intake import read_cohort
from support import STUDY, patients

WIDE = STUDY.replace("[0, 60]", "[0, 9000]")
DATED = WIDE.replace('time = "days"', 'start = "seen"\nend = "last"')
HEADER = ["", "age", "marker", "stage", "treated", "seen", "last", "status"]
# The cells of one column in one habit. Most could be read in two ways.
NUMBERS = [
    ["1.234", "2.500", "7"],
    ["1,234", "2,500", "7"],
    ["1.234", "0.5"],
    ["1,234", "0,5"],
    ["1.234e2", "7"],
]
DATES = [["03/04/2020", "05/05/2020"], ["03/04/2020", "25/04/2020"], ["04/25/2020"], ["2020-04-03 10:00"]]
ODD_CELLS = ["412,5", "412.5", "1.234,5", "1,234.5", "12/25/2019", "25/12/2019", "2019-01-01T00:00+05:00", ""]


def outcome(folder, name, study=DATED):
    """Each row's reading, NaN where it is left out; or None for a refusal."""
    (folder / "s.toml").write_text(study)
    try:
        intake = read_cohort(load_study(folder / "s.toml"), Source(folder / name))
    except InputError:
        return None
    rows = np.full((len(intake.kept), intake.cohort.matrix.shape[1]), np.nan)
    rows[intake.kept] = intake.cohort.matrix
    return rows


def row(marker, seen, age="50", note="x"):
    return [note, age, marker, "I", "0", seen, "2021-06-01", "dead"]


@st.composite
def tables(draw):
    cells = [st.sampled_from(draw(st.sampled_from(habits))) for habits in (NUMBERS, DATES)]
    return draw(st.lists(st.builds(row, *cells), min_size=1, max_size=3))


def any_of(habits):
    return st.sampled_from([cell for habit in habits for cell in habit] + ODD_CELLS)


ANY_ROW = st.one_of(
    st.builds(
        row, any_of(NUMBERS), any_of(DATES), st.sampled_from(["50", "50,5", "50.5"]), st.text(max_size=3)
    ),
    st.builds(row, st.from_regex(r"[0-9]{1,3}[., ][0-9]{1,4}", fullmatch=True), st.just("2020-01-01")),
    st.permutations(["x", *HEADER[1:]]),
    st.lists(st.sampled_from(ODD_CELLS) | st.text(max_size=4), min_size=7, max_size=9),
)


@given(tables(), ANY_ROW, st.integers(0, 3), st.sampled_from([",", ";", "\t", " "]))
@example([row("1.234", "2020-01-01")], row("412,5", "2020-01-01"), 1, ",")
@example([row("1.234", "2020-01-01")], row("7", "2020-01-01", age="50,5"), 0, "\t")
@example([row("1.234e2", "2020-01-01")], row("7", "2020-01-01", age="50,5"), 0, ",")
@example([row("7", "2020-04-03 10:00")], row("7", "2019-01-01T00:00+05:00"), 0, ",")
@example([row("7", "2020-01-01")], ["x", "marker", "age", *HEADER[3:]], 0, ",")
def test_one_more_row_is_refused_or_changes_no_other(tmp_path_factory, rows, added, position, delimiter):
    folder = tmp_path_factory.mktemp("rows")
    position = min(position, len(rows))
    for name, table in {"before.csv": rows, "after.csv": [*rows[:position], added, *rows[position:]]}.items():
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=delimiter).writerows([HEADER, *table])
    before = outcome(folder, "before.csv")
    assume(before is not None)
    after = outcome(folder, "after.csv")
    if after is not None:
        np.testing.assert_array_equal(
            np.delete(after, position, 0) if len(after) > len(before) else after, before
        )


@given(st.lists(st.integers(0, 2), min_size=1, max_size=3), st.integers(0, 3), st.permutations("012x"))
@example([1], 0, "x012")
def test_one_more_labelled_row_is_refused_or_changes_no_other(tmp_path_factory, codes, added, names):
    folder = tmp_path_factory.mktemp("labels")
    study = STUDY.replace("[0, 1]", "[0, 1, 2]")
    for name, column in {"before.dta": codes, "after.dta": [*codes, added]}.items():
        frame = patients(4)[: len(column)].assign(treated=column)
        pyreadstat.write_dta(
            frame, str(folder / name), variable_value_labels={"treated": dict(enumerate(names))}
        )
    before = outcome(folder, "before.dta", study)
    after = outcome(folder, "after.dta", study)
    if before is not None and after is not None:
        np.testing.assert_array_equal(after[:-1], before)


@pytest.mark.parametrize(
    ("column", "cells", "setting"),
    [
        ("marker", ["1.234", "412,5"], 'decimal = ","'),
        ("marker", ["1,234", "412.5"], 'decimal = "."'),
        ("seen", ["03/04/2020", "25/04/2020"], 'date_order = "dmy"'),
    ],
)
def test_what_other_rows_would_settle_is_asked_for(read, column, cells, setting):
    frame = pd.DataFrame([row("7", "2020-01-01")] * 2, columns=HEADER).assign(**{column: cells})
    settled = read(frame, DATED.replace("syndsurv", "cox")).cohort.matrix
    with pytest.raises(InputError, match=f"`{setting.split()[0]}.*under private synthesis"):
        read(frame, DATED)
    np.testing.assert_array_equal(read(frame, DATED, setting).cohort.matrix, settled)


def test_codes_or_labels_are_asked_for(tmp_path, read_file):
    frame = patients(4).assign(treated=1)
    pyreadstat.write_dta(frame, str(tmp_path / "t.dta"), variable_value_labels={"treated": {1: "0", 2: "1"}})
    assert set(read_file("t.dta", method("cox")).cohort.values[:, 3]) == {0}
    with pytest.raises(InputError, match=r"`columns\.treated\.labels`"):
        read_file("t.dta", STUDY)
    assert set(read_file("t.dta", STUDY, "columns.treated.labels = true").cohort.values[:, 3]) == {0}
    assert set(read_file("t.dta", STUDY, "columns.treated.labels = false").cohort.values[:, 3]) == {1}


def test_three_decimals_in_an_ordinary_file_need_no_setting(read):
    assert set(read(patients(4).assign(marker="1.234"), STUDY).cohort.values[:, 1]) == {1.234}
