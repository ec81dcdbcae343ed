"""``fedsurv predict``: the format that the file's ending names, and the id beside each row."""

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import rdata

from fedsurv import load_model
from fedsurv.models.central import fit_central
from fedsurv.study import Study
from processes import cli
from support import cohort_of, patients, study_with

IDS = ["007", "Größe", "12345678901234567890", "P 4"]
NEW = patients(4, seed=5).assign(id=IDS, age=[50, np.nan, 60, 70])


def text_reader(**options):
    return lambda path: pd.read_csv(path, dtype={"id": str}, **options)


READERS = {
    **dict.fromkeys(["p.csv", "p.out", "p", "p.csv.gz", "p.csv.xz", "p.zip"], text_reader()),
    **dict.fromkeys(["p.tsv", "p.tsv.bz2"], text_reader(sep="\t")),
    "p.XLSX": lambda path: pd.read_excel(path, dtype={"id": str}),
    "p.parquet": pd.read_parquet,
    "p.dta": pd.read_stata,
    **dict.fromkeys(["p.sav", "p.zsav"], pd.read_spss),
    "p.xpt": lambda path: pyreadstat.read_xport(path)[0],
    "p.rds": rdata.read_rds,
    "p.rda": lambda path: rdata.read_rda(path)["predictions"],
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    keys = study_with("cox").model_dump()
    keys["outcome"]["id"] = "id"
    cohort = cohort_of(study_with("cox"), patients(200))
    folder = tmp_path_factory.mktemp("model")
    fit_central(Study.model_validate(keys), cohort, seed=0).model.save(folder)
    return folder


@pytest.fixture
def predict(model, tmp_path):
    def run(name, *options, frame=NEW, table="new.csv", status=0):
        if table == "new.csv":
            frame.to_csv(tmp_path / table, index=False)
        arguments = (model, tmp_path / table, "--out", tmp_path / name, *options)
        done = cli("fedsurv", "predict", *arguments, status=status)
        return done.err if status else tmp_path / name

    return run


@pytest.mark.parametrize("name", READERS)
def test_the_ending_names_the_format(predict, model, name):
    written = READERS[name](predict(name, "--id", "id"))
    assert list(written) == ["id", "risk", "survival_1000"]
    assert written.id.tolist() == IDS
    np.testing.assert_allclose(written.risk, load_model(model).predict(NEW))


@pytest.mark.parametrize("name", ["p.xls", "p.sas7bdat", "p.json", "p.xlsx.gz"])
def test_a_format_that_cannot_be_written_is_refused(predict, tmp_path, name):
    assert "End the name in .csv" in predict(name, status=2)
    assert not (tmp_path / name).exists()


def test_names_that_stata_forbids_become_labels(predict):
    options = ("--times", "0.5,1000.0625", "--what-if", "marker=1.0000001,1.0000002")
    expected = pd.read_csv(predict("p.csv", *options))
    written, meta = pyreadstat.read_dta(predict("p.dta", *options))
    assert meta.column_labels == list(expected)
    assert written.columns[1] == "survival_0_5"
    np.testing.assert_allclose(written, expected)


def test_an_id_stays_text_in_a_spreadsheet(predict):
    frame = NEW.assign(id=["=1+1", "#N/A", "a\x01b", "007"])
    cells = openpyxl.load_workbook(predict("p.xlsx", "--id", "id", frame=frame)).active["A"][1:]
    assert [cell.value for cell in cells] == ["=1+1", "#N/A", "a\ufffdb", "007"]
    assert {cell.data_type for cell in cells} == {"s"}
    assert "\n'=1+1\t" in predict("p.tsv", "--id", "id", frame=frame).read_text()


def test_a_long_numeric_id_keeps_its_digits_and_an_empty_row_its_place(predict, tmp_path):
    frame = NEW.assign(id=[123456789012345.0, 2, 3, 4]).reindex([0, -1, 1, 2, 3])
    frame.to_parquet(tmp_path / "new.parquet", index=False)
    written = pd.read_parquet(predict("p.parquet", "--id", "id", table="new.parquet"))
    assert written.id.tolist() == ["123456789012345", "", "2", "3", "4"]


def test_any_column_can_be_carried_but_an_absent_or_clashing_one(predict):
    assert pd.read_csv(predict("p.csv", "--id", "stage")).stage.tolist() == NEW.stage.tolist()
    assert "'mrn': missing from the header" in predict("q.csv", "--id", "mrn", status=2)
    assert "name of a prediction" in predict("q.csv", "--id", "risk", frame=NEW.assign(risk=1), status=2)


def test_each_row_of_a_folded_patient_gets_the_prediction(predict, model, tmp_path):
    (tmp_path / "m.toml").write_text('repeated_ids = "fold"\ncolumns.id.name = "record"')
    frame = pd.concat([NEW[["id", "age"]], NEW.drop(columns="age")]).rename(columns={"id": "record"})
    written = text_reader()(predict("p.csv", "--id", "id", "--mapping", tmp_path / "m.toml", frame=frame))
    assert written.id.tolist() == IDS * 2
    np.testing.assert_allclose(written.risk, np.tile(load_model(model).predict(NEW), 2))


@pytest.mark.parametrize("name", ["p.csv", "p.tsv"])
def test_a_carriage_return_in_an_id_starts_no_row(predict, model, tmp_path, name):
    ids = ["a\r=1+1", *IDS[1:]]
    NEW.assign(id=ids).to_parquet(tmp_path / "new.parquet")
    written = READERS[name](predict(name, "--id", "id", table="new.parquet"))
    assert written.id.tolist() == ids
    np.testing.assert_allclose(written.risk, load_model(model).predict(NEW))


def test_a_column_outside_the_study_is_not_sent_to_the_mapping(predict):
    message = predict("p.csv", "--id", "mrn", frame=NEW.assign(mrn_=IDS), status=2)
    assert "Is it 'mrn_'?" in message
    assert "mapping" not in message
