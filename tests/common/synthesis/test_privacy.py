"""The guarantee in docs/privacy.md: sensitivities, noise, composition, and the audit."""

import numpy as np
import pytest
from fedsurv_client.approving.upload_audit import audit_uploads, epsilon_bound
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedsurv.privacy import gaussian
from fedsurv.privacy.gaussian import Budget, add_noise, noise_multiplier
from fedsurv.study import Categorical, Numeric
from fedsurv.synthesis.release import exact_statistics, release_statistics
from fedsurv.synthesis.upload import make_upload
from fedsurv.tables.cohort import Cohort
from processes import cli
from support import STUDY, cohort_of, patients, study_with

COVARIATES = st.sampled_from(
    [
        Numeric(range=(0.0, 1.0)),
        Numeric(range=(-1e6, 1e6), typical=(19_990.0, 20_010.0)),
        Categorical(levels=(0, 1)),
        Categorical(levels=tuple("abcdefg")),
    ]
)


def value_of(covariate):
    if isinstance(covariate, Numeric):
        return st.sampled_from([*covariate.range, np.nan]) | st.floats(*covariate.typical_range)
    return st.sampled_from([np.nan, *range(len(covariate.levels))])


class RecordingBudget(Budget):
    """Seeded noise, and a record of what was released. With ``replay``, the outputs of another run."""

    def __init__(self, epsilon, seed=0, replay=None):
        super().__init__(epsilon, 1e-6)
        self.random, self.replay, self.releases = np.random.default_rng(seed), replay, []

    def release(self, exact, sensitivity, share):
        scale = self.noise_scale(sensitivity, share)
        noisy = (
            self.replay[len(self.releases)][3]
            if self.replay
            else exact + self.random.normal(0, scale, len(exact))
        )
        self.releases.append((exact, sensitivity, scale, noisy))
        return noisy


@given(
    st.data(),
    st.lists(COVARIATES, min_size=1, max_size=5),
    st.sampled_from([0, 1, 40, 1500]),
    st.integers(0, 99),
)
def test_one_added_patient_moves_nothing_past_its_sensitivity(data, covariates, rows, seed):
    """Given the same earlier outputs, neighbours must ask the same questions and differ within bounds."""
    named = {f"x{number}": covariate for number, covariate in enumerate(covariates)}
    study = study_with("syndsurv", missing="impute").model_copy(update={"covariates": named})
    random = np.random.default_rng(seed)
    columns = [
        random.uniform(*spec.typical_range, rows)
        if isinstance(spec, Numeric)
        else random.integers(0, 2, rows)
        for spec in covariates
    ]
    base = Cohort.of(
        np.column_stack(columns).astype(float), random.uniform(0, 3000, rows), random.random(rows) < 0.5
    )
    added = Cohort.of(
        np.array([[data.draw(value_of(covariate)) for covariate in covariates]], dtype=float),
        np.array([data.draw(st.floats(0, 3000))]),
        np.array([data.draw(st.booleans())]),
    )
    without = RecordingBudget(5.0, seed)
    released = release_statistics(study, base, without)
    with_added = RecordingBudget(5.0, replay=without.releases)
    assert release_statistics(study, Cohort.join([base, added]), with_added) == released

    for (before, sensitivity, *_), (after, *_) in zip(without.releases, with_added.releases, strict=True):
        assert np.linalg.norm(after - before) <= sensitivity * (1 + 1e-9)
    spent = sum((sensitivity / scale) ** 2 for _, sensitivity, scale, _ in without.releases)
    assert spent * noise_multiplier(5.0, 1e-6) ** 2 == pytest.approx(1 - 2e-6, abs=1e-6)
    assert len(exact_statistics(study, base, released)) == len(without.releases)


@pytest.mark.parametrize(("epsilon", "delta"), [(0.1, 1e-9), (1, 1e-6), (3, 1e-5), (20, 1e-6)])
def test_the_noise_multiplier_meets_the_exact_gaussian_formula(epsilon, delta):
    mu, normal = 1 / noise_multiplier(epsilon, delta), stats.norm.cdf
    assert normal(mu / 2 - epsilon / mu) - np.exp(epsilon) * normal(-mu / 2 - epsilon / mu) == pytest.approx(
        delta, rel=1e-4
    )


def test_the_sampler_is_gaussian_at_the_stated_scale_and_ignores_seeds():
    def draw():
        np.random.seed(0)  # noqa: NPY002
        return add_noise(np.full(4000, 7.0), 3.0)

    assert stats.kstest(draw(), stats.norm(7, 3).cdf).pvalue > 1e-9
    assert not np.array_equal(draw(), draw())


def test_a_budget_cannot_be_overspent():
    budget = Budget(1, 1e-6)
    budget.release(np.zeros(1), 1, 0.7)
    with pytest.raises(RuntimeError, match="overspend"):
        budget.release(np.zeros(1), 1, 0.4)


def test_the_bound_is_right_for_randomised_response():
    assert 0.9 < epsilon_bound(7311, 2689, 10_000, delta=0) < 1  # the rates of epsilon = 1
    assert epsilon_bound(30, 0, 30, delta=0) == pytest.approx(np.log(1 / (0.025 ** (-1 / 30) - 1)))


def test_the_audit_passes_the_private_generator(study_file, table_file, seeded_noise):
    assert "Passed" in cli("fedsurv-site", "audit", study_file, table_file, "--trials", 30).out


def test_the_audit_fails_the_private_generator_without_its_noise(monkeypatch):
    monkeypatch.setattr(gaussian, "add_noise", lambda exact, scale: exact)
    study = study_with("syndsurv")
    assert audit_uploads(study, cohort_of(study, patients(150)), trials=25).epsilon > 1


def test_the_audit_fails_the_paper_generator(study_file, table_file):
    study_file.write_text(STUDY + 'generator = "paper"\nepsilon = 0.1\nrows = 300\n')
    assert "Failed" in cli("fedsurv-site", "audit", study_file, table_file, "--trials", 20, status=1).out


def test_an_audit_too_short_to_fail_does_not_pass(seeded_noise):
    study = study_with("syndsurv", epsilon=3.0)
    assert "Inconclusive" in str(audit_uploads(study, cohort_of(study, patients(50)), trials=10))


def test_an_upload_has_the_studys_size_whatever_the_sites():
    study = study_with("syndsurv", rows=50)
    assert [len(make_upload(study, cohort_of(study, patients(rows))).time) for rows in (1, 300)] == [50, 50]
