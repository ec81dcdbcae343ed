"""Multiple imputation from masked sums. benchmarks/imputation.py measures its coverage."""

import numpy as np
import pytest

from fedsurv.analyses.alone import run_alone
from fedsurv.analyses.fitting import lay_groundwork
from fedsurv.privacy.small_numbers import Limits
from fedsurv.protocol.analysis import Run
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.site import Rows, Site
from fedsurv.stats.wald import ChiSquare, Coefficients
from fedsurv.tables.intake import Tally
from frozen_r import R, agree
from plans import PATIENTS, fitted, study_of
from support import cohort_of

MULTIPLE = {"missing": "multiple"}
FORMULA = "arm + age + log(crp) + stage"


def with_gaps():
    """Values are missing mostly for treated patients who died, so complete cases flatter the treatment."""
    random = np.random.default_rng(0)
    chance = np.where((PATIENTS.arm == "B") & (PATIENTS.cause > 0), 0.5, 0.12)
    return PATIENTS.assign(
        **{column: PATIENTS[column].mask(random.random(900) < chance) for column in ("crp", "stage")}
    )


def test_it_mends_the_bias_of_complete_cases_and_widens_the_intervals():
    whole = fitted(formula=FORMULA)[1]["coefficients"].set_index("term")
    imputed = fitted(with_gaps(), top=MULTIPLE, formula=FORMULA)[1]["coefficients"].set_index("term")
    complete = fitted(with_gaps().dropna(), formula=FORMULA)[1]["coefficients"].set_index("term")
    assert ((whole.coef - complete.coef) / whole.se)["arm=B"] > 3
    assert abs((whole.coef - imputed.coef) / imputed.se).max() < 1.3
    assert (imputed.se[2:] > 1.05 * whole.se[2:]).all()


def test_a_site_that_lacks_a_covariate_takes_part():
    frame = PATIENTS.assign(
        crp=PATIENTS.crp.mask(PATIENTS.site == "b"), stage=PATIENTS.stage.mask(PATIENTS.site == "c")
    )
    whole = fitted(formula=FORMULA)[1]["coefficients"]
    results, tables = fitted(frame, top=MULTIPLE, formula=FORMULA)
    assert results.sample.patients == 900
    assert abs((whole.coef - tables["coefficients"].coef) / tables["coefficients"].se).max() < 1.3
    assert (tables["coefficients"].missing_share[2:] > 0.1).all()


def test_filling_in_the_mean_gives_no_interval():
    results, tables = fitted(with_gaps(), top={"missing": "impute"}, formula=FORMULA)
    assert tables["coefficients"].coef.notna().all()
    assert tables["coefficients"][["se", "lower", "p"]].isna().all(axis=None)
    assert set(tables["tests"].test) == {"Log-rank"}
    assert 'missing = "multiple" gives them' in " ".join(results.notices)
    assert (
        fitted(with_gaps(), top={"missing": "impute"}, formula="arm + age")[1]["coefficients"]
        .se.notna()
        .all()
    )


def test_the_imputations_of_a_few_missing_values_do_not_differ():
    """Otherwise their sums would differ by just those patients."""
    frame = PATIENTS.assign(
        age=PATIENTS.age.mask(PATIENTS.index < 3), crp=PATIENTS.crp.mask(PATIENTS.id % 5 == 0)
    )
    study = study_of(top=MULTIPLE)
    cohort = cohort_of(study, frame)

    def completed(key):
        rows = Rows(cohort, cohort[np.arange(0)], Tally.empty(study), np.full((900, 3), key, dtype=np.uint64))
        site, run = Site("a", rows, Limits(), 5), Run(["a"], 0, site_limits={"a": Limits()})
        groundwork = run_alone(
            lay_groundwork(Plan(study=study), run, keeps_its_sites=True, sparse=False), site
        )
        return np.array([groundwork.imputations.completed(site, number) for number in range(20)])

    values = completed(key=1)
    assert ((np.ptp(values, axis=0) > 0) == np.isnan(cohort.values) * [0, 0, 0, 0, 1]).all()
    assert (values == completed(key=1)).all(), "a restart must give the same"
    assert (values != completed(key=2)).any(), "they must depend on the site's secret"


def test_rubins_rules_match_mice():
    coef, covariance = R["mice", "coef"].reshape(-1, 3), R["mice", "covariance"].reshape(-1, 3, 3)
    pooled = Coefficients.pooled(coef, covariance, R["mice", "complete df"][0])
    intervals = pooled.intervals()
    agree(np.ravel([intervals.estimate, intervals.se, intervals.lower, intervals.p]), R["mice", "pooled"])
    assert ChiSquare.pooled([ChiSquare.of(7.0, 2)] * 5).p == pytest.approx(ChiSquare.of(7.0, 2).p, rel=1e-4)
    single = pooled.combined(np.eye(3)[[2]])
    assert single.test().chi_square == pytest.approx((intervals.estimate[2] / intervals.se[2]) ** 2)
