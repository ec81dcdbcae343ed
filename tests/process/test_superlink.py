"""The same two apps on Flower's own runtime: a SuperLink with TLS, and three SuperNodes."""

import json

import numpy as np
import pytest

from consortium import ROWS, Consortium, method
from fedsurv import load_model
from fedsurv.study import load_study
from fedsurv_server.simulation.simulate import federate
from flower_runtime import flower_runtime
from support import STUDY, dealt, patients


@pytest.fixture(scope="module")
def flower(tmp_path_factory):
    consortium = Consortium(tmp_path_factory.mktemp("flower") / "consortium")
    with flower_runtime(consortium) as run:

        def approve_and_run(study_text, out):
            study = consortium.approve(study_text)
            run(study, out)
            return load_study(study)

        yield approve_and_run


def test_fedavg_gives_the_same_weights_as_one_process(flower, tmp_path):
    study = flower(method("fedavg", rounds=2, holdout=0), tmp_path)
    expected = federate(study, dealt(study, patients(ROWS)), seed=0).findings.fit.model
    np.testing.assert_allclose(
        load_model(tmp_path / "model").weights["coef"], expected.weights["coef"], atol=1e-12
    )


def test_syndsurv_takes_one_reply_from_each_site(flower, tmp_path):
    flower(STUDY, tmp_path)
    sites = json.loads((tmp_path / "results.json").read_text())["sites"]
    assert [site["name"] for site in sites] == ["site0", "site1", "site2"]
    assert all([sent["messages"] for sent in site["sent"].values()] == [1] for site in sites)
    assert np.isfinite(load_model(tmp_path / "model").predict(patients(5))).all()
