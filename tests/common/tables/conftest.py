import pytest

from consortium import method
from fedsurv.study import load_study
from fedsurv.tables.expression import Source
from fedsurv.tables.intake import read_cohort

STUDY = method("cox")


@pytest.fixture
def read_file(tmp_path):
    """Reads a file of the test's folder, given the text of a study and of a mapping."""

    def run(name, study=STUDY, mapping="", matrix=None):
        (tmp_path / "s.toml").write_text(study)
        (tmp_path / "m.toml").write_text(mapping)
        source = Source(tmp_path / name, matrix and tmp_path / matrix, tmp_path / "m.toml")
        return read_cohort(load_study(tmp_path / "s.toml"), source)

    return run


@pytest.fixture
def read(tmp_path, read_file):
    """Saves a frame as CSV, and reads it."""

    def run(frame, study=STUDY, mapping="", **options):
        frame.to_csv(tmp_path / "t.csv", index=False, **options)
        return read_file("t.csv", study, mapping)

    return run
