import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings

from fedsurv.privacy import gaussian
from support import STUDY, patients

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture
def study_file(tmp_path):
    path = tmp_path / "study.toml"
    path.write_text(STUDY)
    return path


@pytest.fixture
def table_file(tmp_path):
    path = tmp_path / "patients.csv"
    patients(400).to_csv(path, index=False)
    return path


@pytest.fixture
def seeded_noise(monkeypatch):
    """The product's noise has no seed, so tests of accuracy replace its sampler."""
    random = np.random.default_rng(0)
    monkeypatch.setattr(
        gaussian, "add_noise", lambda exact, scale: exact + random.normal(0, scale, exact.shape)
    )


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run a command in this process, which saves importing torch each time."""
    from fedsurv_client.cli import main as site_main
    from fedsurv_server.cli import main as server_main

    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(program, *arguments, status=0):
        monkeypatch.setattr(sys, "argv", [program, *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            {"fedsurv": server_main, "fedsurv-site": site_main}[program]()
        out, err = capsys.readouterr()
        assert stopped.value.code == status, out + err
        return SimpleNamespace(out=out, err=err)

    return run
