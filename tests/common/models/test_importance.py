import numpy as np
import pytest

from fedsurv.models.central import fit_central
from fedsurv.models.importance import permutation_importance
from fedsurv.models.model import Model
from support import cohort_of, patients, study_with


@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize("method", [{}, {"formula": "treated * ns(age, 40, 60, 80)", "strata": ["stage"]}])
def test_remaking_only_the_shuffled_terms_changes_nothing(method, clip, monkeypatch):
    study = study_with("cox", **method)
    cohort = cohort_of(study, patients(300))
    model = fit_central(study, cohort, seed=0, clip=clip).model
    falls = permutation_importance(model, cohort, seed=0)
    assert falls[:, 0].mean() > 0.01

    curves = Model.curves
    monkeypatch.setattr(Model, "curves", lambda model, values, features: curves(model, values))
    np.testing.assert_array_equal(falls, permutation_importance(model, cohort, seed=0))
