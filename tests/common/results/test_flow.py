"""The flow of patients, and their missing values."""

import numpy as np

from plans import PATIENTS, fitted


def test_a_share_is_given_only_where_both_its_counts_are_exact():
    def shares(frame):
        table = fitted(frame, top={"missing": "impute"})[1]["missingness"].set_index("covariate")
        return table.share[["age", "crp", "sex"]]

    frame = PATIENTS.assign(age=PATIENTS.age.mask(PATIENTS.id <= 90), crp=PATIENTS.crp.mask(PATIENTS.id <= 2))
    np.testing.assert_array_equal(shares(frame), [0.1, np.nan, 0])
    # The rows read are then a range.
    frame.loc[frame.id == 900, "time"] = np.nan
    np.testing.assert_array_equal(shares(frame), [np.nan, np.nan, 0])
