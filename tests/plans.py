"""Studies of the patients that reference/plans.R generates."""

import pandas as pd

from fedsurv.results.rehearsal import SplitOptions
from fedsurv.results.tables import build_tables
from fedsurv.study import Study
from fedsurv.tables.table import Table
from fedsurv_server.simulation.simulate import simulate
from frozen_r import REFERENCE

PATIENTS = pd.read_csv(REFERENCE / "plan-patients.csv")
INTERVALS = pd.read_csv(REFERENCE / "plan-intervals.csv")
COVARIATES = {
    "arm": {"levels": ["A", "B"]},
    "age": {"range": [18, 100]},
    "sex": {"levels": ["F", "M"]},
    "stage": {"levels": ["I", "II", "III"]},
    "crp": {"range": [0.1, 200]},
}
OUTCOME = {
    "time": "time",
    "unit": "months",
    "event": "cause",
    "event_values": [1, 2],
    "censored_values": [0],
    "max_time": 60,
    "horizon": 36,
}
COMPETING = {"event_values": [1], "competing_values": [2]}
RECURRENT = {
    "outcome": {
        "time": "stop",
        "entry": "start",
        "id": "id",
        "event": "status",
        "event_values": [1],
        "rows": "intervals",
        "max_time": 150,
    },
    "covariates": {"arm": COVARIATES["arm"], "dose": {"range": [0, 10]}},
}


def study_of(outcome=None, covariates=COVARIATES, top=None, analyses=None, **method):
    keys = {
        "name": "plan",
        "outcome": OUTCOME | (outcome or {}),
        "covariates": covariates,
        "analyses": analyses or {},
    }
    return Study.model_validate(keys | {"method": {"name": "cox", **method}} | (top or {}))


def rehearse(frame=PATIENTS, test_fraction=0, **keys):
    results = simulate(
        study_of(**keys), Table("test", frame), SplitOptions(site_column="site", test_fraction=test_fraction)
    )
    assert results.privacy.masked or results.fit.synthetic
    return results


def fitted(frame=PATIENTS, **keys):
    results = rehearse(frame, **keys)
    return results, build_tables(results)
