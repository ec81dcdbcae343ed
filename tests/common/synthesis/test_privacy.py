"""The guarantee in docs/privacy.md: sensitivities, noise, composition, and the audit."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedsurv.privacy import gaussian
from fedsurv.privacy.gaussian import Budget, add_noise, colluders, noise_multiplier
from fedsurv.study import Categorical, Numeric
from fedsurv.synthesis.release import passes
from fedsurv.synthesis.statistics import Patients
from fedsurv.synthesis.upload import make_upload
from fedsurv.tables.cohort import Cohort
from fedsurv_client.approving.audit import audit_releases, epsilon_bound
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


def make_passes(study, cohort, sites, seed=0, replay=None):
    """With seeded noise, or else the totals of another run. Gives the result, and each question's record."""
    random, records, own = np.random.default_rng(seed), [], Patients.of(study, cohort)
    procedure, totals = passes(study, sites), None
    while True:
        try:
            asked = procedure.send(totals)
        except StopIteration as finished:
            return finished.value, records
        for question in asked:
            exact = question.statistic.exact(own)
            noisy = replay[len(records)][2] if replay else random.normal(exact, question.noise.total)
            records.append((question, exact, noisy))
        totals = [noisy for *_, noisy in records[-len(asked) :]]


@given(
    st.data(),
    st.lists(COVARIATES, min_size=1, max_size=5),
    st.sampled_from([0, 1, 40, 1500]),
    st.integers(0, 99),
    st.sampled_from([1, 3, 10]),
)
def test_one_added_patient_moves_nothing_past_its_sensitivity(data, covariates, rows, seed, sites):
    """Given the same earlier outputs, neighbours must ask the same questions and differ within bounds."""
    named = {f"x{number}": covariate for number, covariate in enumerate(covariates)}
    study = study_with("syndsurv", missing="impute", epsilon=5.0).model_copy(update={"covariates": named})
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
    released, without = make_passes(study, base, sites, seed)
    same, with_added = make_passes(study, Cohort.join([base, added]), sites, replay=without)
    assert same == released

    spent = 0
    honest = {1: 1, 3: 2, 10: 7}[sites]
    for (question, before, _), (_, after, _) in zip(without, with_added, strict=True):
        sensitivity = question.statistic.sensitivity
        assert np.linalg.norm(after - before) <= sensitivity * (1 + 1e-9)
        rounded = sensitivity + np.sqrt(len(before)) * 2.0**-20
        spent += rounded**2 / (honest * question.noise.per_site**2)
        assert question.noise.total == pytest.approx(question.noise.per_site * np.sqrt(sites))
    assert spent * noise_multiplier(5.0, 1e-6) ** 2 == pytest.approx(1 - 2e-6, abs=1e-6)


def test_a_third_of_the_other_sites_may_collude_and_at_least_one():
    assert [colluders(sites) for sites in (3, 4, 6, 7, 8, 32)] == [1, 1, 1, 2, 2, 10]


@pytest.mark.parametrize("sites", [3, 8])
def test_the_honest_sites_discrete_noise_meets_epsilon_and_delta(sites):
    """Their exact distribution by convolution, on a lattice far coarser than the real one."""
    steps = 40  # in one unit of sensitivity
    deviation = Budget(1, 1e-6, sites).spend(1, 1, 1).per_site * steps
    one = np.exp(-(np.arange(-2500, 2501) ** 2) / (2 * deviation**2))
    total = functools.reduce(np.convolve, [one / one.sum()] * (sites - colluders(sites)))
    delta = np.maximum(total[steps:] - np.e * total[:-steps], 0).sum()
    assert delta == pytest.approx(1e-6, rel=2e-3)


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
    assert not (add_noise(np.full(50, np.pi), 3.0) * 2**20 % 1).any()


def test_a_budget_cannot_be_overspent():
    budget = Budget(1, 1e-6)
    budget.spend(0.7, 1, 1)
    with pytest.raises(RuntimeError, match="overspend"):
        budget.spend(0.4, 1, 1)


def test_the_bound_is_right_for_randomised_response():
    assert 0.9 < epsilon_bound(7311, 2689, 10_000, delta=0) < 1  # the rates of epsilon = 1
    assert epsilon_bound(30, 0, 30, delta=0) == pytest.approx(np.log(1 / (0.025 ** (-1 / 30) - 1)))


def test_the_audit_passes_the_private_generator(study_file, table_file, seeded_noise):
    assert "Passed" in cli("fedsurv-site", "audit", study_file, table_file, "--trials", 30).out


def test_the_audit_passes_the_joint_method_without_the_colluders_noise(study_file, table_file, seeded_noise):
    joint = ("--set", "method.name=syndsurv-joint", "--sites", 7)
    said = cli("fedsurv-site", "audit", study_file, table_file, "--trials", 20, *joint).out
    assert "Of 7 sites, only the noise of 5 was left in" in said
    assert "Passed" in said


@pytest.mark.parametrize("name", ["syndsurv", "syndsurv-joint"])
def test_the_audit_fails_the_private_generator_without_its_noise(monkeypatch, name):
    monkeypatch.setattr(gaussian, "add_noise", lambda exact, scale: exact)
    study = study_with(name)
    assert audit_releases(study, cohort_of(study, patients(150)), trials=25).epsilon > 1


def test_the_audit_fails_the_paper_generator(study_file, table_file):
    study_file.write_text(STUDY + 'generator = "paper"\nepsilon = 0.1\nrows = 300\n')
    assert "Failed" in cli("fedsurv-site", "audit", study_file, table_file, "--trials", 20, status=1).out


def test_an_audit_too_short_to_fail_does_not_pass(seeded_noise):
    study = study_with("syndsurv", epsilon=3.0)
    assert "Inconclusive" in str(audit_releases(study, cohort_of(study, patients(50)), trials=10))


def test_an_upload_has_the_studys_size_whatever_the_sites():
    study = study_with("syndsurv", rows=50)
    assert [len(make_upload(study, cohort_of(study, patients(rows))).time) for rows in (1, 300)] == [50, 50]
