"""A model with a formula, periods and competing risks, as first stored, beside what it then predicted."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedsurv

STORED = Path(__file__).with_name("stored") / "formula"


def test_it_predicts_as_it_did():
    model, then = fedsurv.load_model(STORED), pd.read_csv(STORED / "predictions.csv")
    bounds = model.predict_intervals(then, [36])["incidence"]
    now = np.hstack([model.predict_survival(then, [36]), model.predict_incidence(then, [36]), *bounds])
    assert now == pytest.approx(then[["survival", "incidence", "lower", "upper"]].to_numpy(), abs=1e-9)
