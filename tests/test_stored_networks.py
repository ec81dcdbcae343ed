"""Networks that release 0.1.0 fitted to generated patients, each beside what that release predicted."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedsurv import load_model
from fedsurv.models import learner_for
from fedsurv.models.base import BASELINE

STORED = Path(__file__).with_name("stored") / "networks"
TIMES = [100, 1000, 2500]

pytestmark = pytest.mark.parametrize("name", ["mtlr", "deepsurv", "savae"])


def test_a_stored_network_predicts_as_it_did(name):
    model = load_model(STORED / name)
    expected = pd.read_csv(STORED / name / "predictions.csv")
    np.testing.assert_allclose(model.predict(expected), expected.risk, rtol=1e-10)
    np.testing.assert_allclose(
        model.predict_survival(expected, TIMES), expected[[f"survival_{time}" for time in TIMES]], rtol=1e-10
    )


def test_a_new_network_has_the_stored_names_and_shapes(name):
    model = load_model(STORED / name)
    stored = {key: array.shape for key, array in model.weights.items() if key != BASELINE}
    new = learner_for(name).initial_weights(5, model.edges, seed=0)
    assert {key: array.shape for key, array in new.items()} == stored
