"""Tables that would lose patients or count them twice, and the mapping keys that read them rightly."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from consortium import method
from fedsurv.errors import InputError
from fedsurv.tables.intake import validate_cohort
from fedsurv.tables.table import Table
from support import cohort_of, patients, study_with

STUDY = method("cox")
DATED = STUDY.replace('time = "days"', 'start = "seen"\nend = "last"')
WITH_ID = STUDY.replace("[covariates]", 'id = "id"\n[covariates]')
CLEAN = patients(200).assign(id=[f"P{number:03}" for number in range(200)])
DEAD = CLEAN.status == "dead"
FOLD = 'repeated_ids = "fold"\n'
BOTH_TIMES = 'columns.days.first_of = ["to_death", "to_contact"]\n'


def assert_clean(intake, frame=CLEAN):
    np.testing.assert_allclose(intake.cohort.matrix, cohort_of(study_with(), frame).matrix, rtol=1e-12)


@pytest.mark.parametrize("blank", ["", "'--", "NA"])
def test_times_in_two_columns_are_refused_until_both_are_named(read, blank):
    contact = CLEAN.days.where(~DEAD, CLEAN.days // 2)
    frame = CLEAN.assign(to_death=CLEAN.days.where(DEAD, blank), to_contact=contact).drop(columns="days")
    survivors = f"{sum(~DEAD)} of {sum(~DEAD)} censored"
    with pytest.raises(InputError, match=f"'to_death'.*{survivors}.*`columns.days.first_of`"):
        read(frame, mapping='columns.days.name = "to_death"')
    assert_clean(read(frame, mapping=BOTH_TIMES))


def test_listing_a_word_as_missing_does_not_accept_the_loss(read):
    frame = CLEAN.assign(to_death=CLEAN.days.where(DEAD, "[Not Applicable]"), to_contact=CLEAN.days)
    missing = 'columns.days.missing = ["[Not Applicable]"]\n'
    with pytest.raises(InputError, match="would bias survival"):
        read(frame, mapping=missing + 'columns.days.name = "to_death"')
    assert_clean(read(frame, mapping=missing + BOTH_TIMES))


def test_dates_in_two_columns_are_refused_until_both_are_named(read):
    end = pd.Timestamp("2011-03-25") + pd.to_timedelta(CLEAN.days, "D")
    frame = CLEAN.assign(seen="2011-03-25", last=end.where(DEAD), contact=end.where(~DEAD))
    with pytest.raises(InputError, match=r"column 'last'.*`columns.last.first_of`"):
        read(frame, DATED)
    assert_clean(read(frame, DATED, 'columns.last.first_of = ["last", "contact"]'))


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ('columns.days.first_of = ["days", "dayz2"]', "'dayz2': missing from the header"),
        ('columns.days = { first_of = ["days"], name = "x" }', "takes no name"),
        ('columns.stage.first_of = ["stage", "id"]', "first_of is for times"),
        ('accept_loss = ["dayz"]', "has no 'dayz'"),
        (FOLD, "must name an outcome.id"),
    ],
)
def test_a_wrong_mapping_is_named(read, mapping, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN, mapping=mapping)


@pytest.mark.parametrize(
    ("column", "lost"),
    [
        ("days", DEAD & (CLEAN.index % 3 == 0)),
        ("marker", ~DEAD & (CLEAN.index % 2 == 0)),
        ("stage", CLEAN.index % 2 == 0),
        ("status", CLEAN.index % 2 == 0),
    ],
)
def test_an_uneven_or_large_loss_is_refused_until_it_is_accepted(read, column, lost):
    frame = CLEAN.assign(**{column: CLEAN[column].mask(lost)})
    with pytest.raises(InputError, match=rf"column '{column}'.*`accept_loss = \[\"{column}\"\]`"):
        read(frame)
    assert_clean(read(frame, mapping=f'accept_loss = ["{column}"]'), CLEAN[~lost])


def test_accepting_one_loss_accepts_no_other(read):
    frame = CLEAN.assign(marker=CLEAN.marker.mask(CLEAN.index % 2 == 0), days=CLEAN.days.where(DEAD))
    with pytest.raises(InputError, match=r'`accept_loss = \["marker", "days"\]`'):
        read(frame, mapping='accept_loss = ["marker"]')


def test_small_losses_that_add_up_are_refused(read):
    frame = CLEAN.copy()
    for offset, column in enumerate(["age", "marker", "stage"]):
        frame.loc[offset::6, column] = np.nan
    with pytest.raises(InputError, match=r"101 of 200 rows.*'age' \(34\).*'stage' \(33\)"):
        read(frame)
    assert len(read(frame, f'missing = "impute"\n{STUDY}').cohort) == 200


def test_a_site_that_would_lose_every_row_is_named():
    frame = CLEAN.assign(site=["A", "B"] * 100, marker=CLEAN.marker.mask(CLEAN.index % 2 == 1))
    with pytest.raises(InputError, match=r"would lose every row: 'B'$"):
        validate_cohort(study_with(), Table("t", frame), "site")


@pytest.mark.parametrize("seed", range(10))
def test_a_loss_by_chance_is_not_doubted_when_events_are_rare(seed):
    random = np.random.default_rng(seed)
    lost = random.random(400) < 0.15
    frame = patients(400, seed).assign(status=random.choice(["dead", "alive"], 400, p=[0.05, 0.95]))
    assert len(cohort_of(study_with(), frame.assign(marker=frame.marker.mask(lost)))) == sum(~lost)


def test_ids_with_nothing_beside_them_are_no_loss(read):
    assert_clean(read(pd.concat([CLEAN, pd.DataFrame({"id": range(500)})]), WITH_ID))


@pytest.mark.parametrize(
    "copies", [[2] * 200, [2, 3, 4, 5] * 50, [1] * 10 + [2] * 190], ids=["twice", "by visit", "nearly all"]
)
def test_repeated_rows_without_an_id_are_refused(read, copies):
    frame = CLEAN.loc[CLEAN.index.repeat(copies)].assign(visit=range(sum(copies)))
    with pytest.raises(InputError, match=r"`outcome\.id`.*`repeated_rows"):
        read(frame)
    assert len(read(frame, mapping='repeated_rows = "keep"').cohort) == len(frame)
    assert_clean(read(frame, WITH_ID, 'repeated_ids = "first"'))


@pytest.mark.parametrize("rows", [300, 3000, 30_000])
def test_coarse_values_are_not_taken_for_repeats_unless_they_are(read, rows):
    frame = patients(rows).assign(age=60, marker=1, days=lambda own: own.days // 365 * 365)
    assert len(read(frame).cohort) == rows
    with pytest.raises(InputError, match="more than once"):
        read(pd.concat([frame, frame]))


def visits():
    """As REDCap exports them: a row for each event, with the columns of that event's forms."""
    forms = [["age", "stage"], ["marker", "treated", "stage"], ["days", "status"]]
    return (
        pd.concat([CLEAN[["id", *form]] for form in forms]).sort_index(kind="stable").reset_index(drop=True)
    )


def test_an_empty_outcome_column_is_named(read):
    with pytest.raises(InputError, match=r"no usable row.*'days' is empty"):
        read(CLEAN.assign(days=np.nan))


def test_rows_by_visit_are_folded(read):
    with pytest.raises(InputError, match='"fold"'):
        read(visits(), WITH_ID)
    with pytest.raises(InputError, match=r"no usable row.*fold"):
        read(visits())
    intake = read(visits(), WITH_ID, FOLD)
    assert_clean(intake)
    assert intake.tally.flow(200)["Rows read"] == 600
    assert intake.tally.missing == [0, 0, 0, 0]


def test_folding_takes_the_first_column_that_any_row_fills(read):
    last = CLEAN[["id"]].assign(to_death=CLEAN.days.where(DEAD))
    first = CLEAN.assign(to_contact=CLEAN.days.where(~DEAD, 1)).drop(columns="days")
    assert_clean(read(pd.concat([first, last]), WITH_ID, FOLD + BOTH_TIMES))


def test_folding_keeps_a_level_named_none_and_ignores_spelling(read):
    frame = visits().replace({"stage": {"I": "None"}}).astype(object)
    frame.loc[1::3, "stage"] = frame.stage.str.lower()
    frame.loc[2::3, "age"] = CLEAN.age.astype(int).astype(str).to_numpy()
    frame.loc[0::3, "marker"] = "NA"
    assert_clean(read(frame, WITH_ID.replace('["I",', '["None",'), FOLD))


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("age", 19, "row 7, column 'age': '19.*disagrees with .* on row 5"),
        ("id", "", "row 7, column 'id'.*names no patient"),
        ("days", "soon", "row 7, column 'days': 'soon' is not a number"),
    ],
)
def test_folding_names_the_row_at_fault(read, column, cell, message):
    frame = visits().astype(object)
    frame.loc[5, column] = cell
    with pytest.raises(InputError, match=message):
        read(frame, WITH_ID, FOLD)


@pytest.mark.parametrize(
    ("name", "write"), [("t.dta", pyreadstat.write_dta), ("t.sav", pyreadstat.write_sav)]
)
def test_a_labelled_number_is_refused_until_the_mapping_says_what_it_is(tmp_path, read_file, name, write):
    frame = CLEAN.assign(age=[99, 99, *CLEAN.age[2:]])
    labels = {"age": {99: "unknown", 60: "60"}, "marker": {59: "never used"}}
    write(frame, str(tmp_path / name), variable_value_labels=labels)
    with pytest.raises(InputError, match=r"column 'age'.*'99' is labelled 'unknown'.*`columns.age.missing`"):
        read_file(name)
    for missing in ("99", "unknown"):
        assert_clean(read_file(name, mapping=f'columns.age.missing = ["{missing}"]'), CLEAN[2:])
    assert_clean(read_file(name, mapping="columns.age.labels = false"), frame)
    assert_clean(
        read_file(name, mapping='columns.age.codes = { "99" = 90 }'), frame.replace({"age": {99: 90}})
    )


def test_numbers_that_stata_encoded_are_read_by_their_labels(tmp_path, read_file):
    codes, ages = pd.factorize(CLEAN.age)
    labels = {"age": {code + 1: f"{age:g}" for code, age in enumerate(ages)}}
    pyreadstat.write_dta(CLEAN.assign(age=codes + 1), str(tmp_path / "t.dta"), variable_value_labels=labels)
    assert_clean(read_file("t.dta", mapping="columns.age.labels = true"))


@pytest.mark.parametrize("blank", ["NA", ".", "NULL", "'--"])
def test_a_blank_status_is_doubted_however_it_is_exported(read, blank):
    meant = CLEAN.assign(status=["alive", *["dead"] * 4] * 40)
    frame = meant.replace({"status": {"alive": blank}})
    with pytest.raises(InputError, match=f'may mean censored.*Give "{blank}" a code'):
        read(frame)
    assert_clean(read(frame, mapping=f'columns.status.codes = {{ "{blank}" = "alive" }}'), meant)
    assert len(read(frame, mapping=f'columns.status.missing = ["{blank}"]').cohort) == 160


@pytest.mark.parametrize("placeholder", ["1900-01-01", "1900-01-01 00:00:00"])
def test_ends_before_their_start_count_as_a_loss(read, placeholder):
    end = (pd.Timestamp("2011-03-25") + pd.to_timedelta(CLEAN.days, "D")).astype(str)
    frame = CLEAN.assign(seen="2011-03-25", last=end.where(DEAD, placeholder), contact=end)
    with pytest.raises(InputError, match=r"column 'last'.*would bias survival"):
        read(frame, DATED, 'end_before_start = "missing"')
    both = 'columns.last = { first_of = ["last", "contact"], missing = ["1900-01-01"] }'
    assert_clean(read(frame, DATED, both))
