import gc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import settings

from consortium import Consortium
from fedsurv.privacy import gaussian
from fedsurv.stats.group_curve import group_guess
from processes import Forked
from support import STUDY, patients

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

LONGEST_FIRST = [
    "superlink",
    "faults",
    "history",
    "peers",
    "synthesis",
    "docs",
    "collusion",
    "deployment",
    "commands",
    "link",
    "plan_runs",
    "kernels",
]


def pytest_collection_modifyitems(items):
    """Long files start first, so that the workers end together."""
    places = {f"test_{name}": place for place, name in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))
    gc.freeze()  # each full collection would walk all that the libraries hold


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
def no_coincidences(monkeypatch):
    """A level's censorings are spread like everyone's, which can hit a true count by chance.

    No reader could tell when, but one that checks against the truth would. A slight tilt prevents it.
    """

    def tilted(overall, *rest):
        censored = overall.table.censored * np.linspace(1, 1.01, len(overall.hazard))
        return group_guess(replace(overall, table=replace(overall.table, censored=censored)), *rest)

    monkeypatch.setattr("fedsurv.analyses.census.curves.group_guess", tilted)


@pytest.fixture
def consortium(tmp_path):
    with Consortium(tmp_path / "consortium", process=Forked) as made:
        yield made
