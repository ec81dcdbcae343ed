"""Generated patients, and what R's survival package gives for them. The scripts in reference/ write both."""

from pathlib import Path

import numpy as np
import pandas as pd

REFERENCE = Path(__file__).with_name("reference")
PATIENTS = pd.read_csv(REFERENCE / "patients.csv")
R = {
    (row.case, row.what): np.array(row.value.split(), float)
    for name in ("survival", "plans")
    for row in pd.read_csv(REFERENCE / f"{name}.csv", dtype=str).itertuples()
}


def agree(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-9)
