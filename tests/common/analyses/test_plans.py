"""Several analyses under one approval, and the rule for small numbers among them."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from fedsurv.errors import InputError
from fedsurv.privacy.overlaps import Span, residuals_and_sketch
from fedsurv.protocol.plan import Plan
from fedsurv.results.tables import build_tables
from frozen_r import agree
from plans import COMPETING, PATIENTS, fitted, rehearse, study_of


def skipped(frame=PATIENTS, top=None, **analyses):
    return rehearse(frame, formula="arm", top=top, analyses={"all": {}, **analyses}).finished.findings.skipped


def test_subgroups_that_divide_the_patients_all_finish_and_equal_their_own_runs():
    conditions = {"women": "sex == 'F'", "men": "sex == 'M'", "old": "age >= 65", "young": "not age >= 65"}
    results, tables = fitted(
        formula="arm + sex + age", analyses={name: {"where": where} for name, where in conditions.items()}
    )
    rows = tables["subgroups"].set_index("analysis")
    for name, where in conditions.items():
        own = PATIENTS.query(where)
        agree(rows.coef[name], fitted(own, formula="arm + sex + age")[1]["coefficients"].coef[0])
        assert (rows.patients[name], rows.events[name]) == (len(own), str(np.sum(own.cause > 0)))
    assert "'sex' is left out of the model" in " ".join(results.analyses["men"].notices)
    assert np.isnan(results.analyses["old"].fit.model.predict(PATIENTS.assign(age=np.nan))).all()


@pytest.mark.parametrize(
    ("analyses", "reason"),
    [
        ({"b": {"where": "crp > 1000"}}, "no patient"),
        ({"b": {"where": "crp > 30"}}, "patients are fewer than 5"),
        ({"b": {"where": "crp < 30"}}, "differ by so few"),
        (
            {"a": {"where": "age >= 65"}, "b": {"where": "age >= 65 and crp < 30"}},
            "so few",
        ),
        ({"a": {"where": "crp < 15"}, "b": {"where": "crp > 15.5"}}, "so few"),
        ({"a": {"where": "crp < 15"}, "b": {"formula": "cut(crp, 15.5)"}}, "crp<=15.5"),
        ({"b": {"where": "sex == 'F' or crp > 30"}}, "so few"),
        ({"a": {"censor_at": 56}, "b": {"censor_at": 57}}, "events up to 57"),
        ({"b": {"where": "arm == 'A'"}}, "no covariate is left"),
        ({"b": {"where": "age > 86", "formula": "."}}, "fewer than 5 patients have"),
    ],
)
def test_an_analysis_is_skipped_with_its_reason_and_the_rest_finish(analyses, reason):
    frame = PATIENTS.copy()
    frame.loc[frame.crp > 29, "crp"] = 20
    frame.loc[frame.crp.between(15, 15.5), "crp"] = 14
    frame.loc[:1, ["crp", "sex", "age"]] = (40, "M", 70), (15.2, "M", 50)
    frame.loc[(frame.time == 57) & (frame.index > 2), "time"] = 58
    frame.loc[2, ["time", "cause"]] = 57, 1
    found = skipped(frame, **analyses, last={"where": "stage == 'I'"})
    assert list(found) == ["b"]
    assert reason in found["b"]


def test_the_copy_of_a_skipped_analysis_is_skipped_too():
    near = {"where": f"crp < {PATIENTS.crp.max()}"}
    assert list(skipped(first=near, second=near)) == ["first", "second"]
    with pytest.raises(InputError, match="every analysis was skipped"):
        rehearse(analyses={"only": near})


def test_a_skipped_or_later_analysis_does_not_stand_in_the_way():
    frame = PATIENTS.assign(crp=np.append([150, 120], PATIENTS.crp[2:]))
    near = {"where": "crp < 100 and sex == 'F' or crp > 130"}
    women = {"where": "sex == 'F'"}
    frame.loc[:1, "sex"] = "M"
    assert list(skipped(frame, near=near, women=women)) == ["near"]
    lacking = PATIENTS.assign(crp=PATIENTS.crp.mask((PATIENTS.sex == "M") | (PATIENTS.index < 3)))
    known = {"where": "not (crp is missing)"}
    found = skipped(lacking, {"missing": "impute"}, women=women, known=known)
    assert list(found) == ["known"]


def test_a_period_with_just_over_the_floor_of_competing_events_is_fitted():
    competing = PATIENTS.query("cause == 2")
    kept = [*competing.query("time <= 12").index[:6], *competing.query("time > 12").index[:13]]
    frame = PATIENTS.drop(competing.index.difference(kept)).assign(
        site=lambda own: np.where(own.cause == 2, "a", own.site)
    )
    tables = fitted(frame, outcome=COMPETING, formula="age", split_times={"age": [12]})[1]
    assert len(tables["competing-coefficients"]) == 2


def test_a_subgroups_model_is_not_validated_under_its_plan():
    plan = {"all": {}, "women": {"where": "sex == 'F'"}}
    models = {name: own.fit.model for name, own in rehearse(analyses=plan).analyses.items()}
    assert not Plan.validating(study_of(analyses=plan), models["all"]).study.analyses
    assert Plan.validating(study_of(where="sex == 'F'"), models["women"]).study.method.where
    with pytest.raises(InputError, match="not this study's cohort"):
        Plan.validating(study_of(analyses=plan), models["women"])


def test_a_few_missing_values_do_not_show_between_subgroups():
    frame = PATIENTS.assign(age=PATIENTS.age.mask(PATIENTS.index < 2))
    top = {"missing": "impute"}
    assert list(skipped(frame, top, old={"where": "age >= 65"}, young={"where": "age < 65"})) == ["young"]
    assert not skipped(frame, top, old={"where": "age >= 65"}, young={"where": "age < 65 or age is missing"})


CONDITIONS = st.lists(
    st.one_of(
        st.tuples(st.just("age"), st.sampled_from(["<", ">="]), st.integers(74, 82)).map(
            lambda parts: "{} {} {}".format(*parts)
        ),
        st.sampled_from(["sex == 'F'", "stage == 'I'", "stage != 'III'", "crp > 14", "crp <= 15"]),
    ),
    min_size=1,
    max_size=2,
).flatmap(lambda parts: st.sampled_from([" and ".join(parts), " or ".join(parts)]))


@settings(max_examples=25)
@given(st.lists(CONDITIONS, min_size=2, max_size=5), st.booleans())
def test_no_sum_or_count_of_a_plan_gives_a_small_group_by_subtraction(conditions, competing):
    frame = PATIENTS[:300]
    analyses = {"all": {}} | {f"a{number}": {"where": where} for number, where in enumerate(conditions)}
    results, tables = fitted(
        frame, outcome=COMPETING if competing else None, formula="arm", analyses=analyses
    )
    members = {
        name: frame.eval(analyses[name].get("where", "id > 0")).to_numpy() for name in results.analyses
    }
    event = (frame.cause == 1 if competing else frame.cause > 0).to_numpy()
    exact = tables["analyses"].set_index("analysis").events.dropna()
    exact = exact[exact.str.isdigit()]
    assert [int(count) for count in exact] == [np.sum(members[name] & event) for name in exact.index]
    levels = [frame.eval(level).to_numpy() for level in ("sex == 'F'", "stage == 'I'", "stage == 'III'")]
    for sets in ([*members.values(), *levels], [members[name] & event for name in exact.index]):
        combined = np.array(list(itertools.product([-1, 0, 1], repeat=len(sets)))) @ np.reshape(
            sets, (-1, 300)
        )
        assert not np.isin(np.count_nonzero(combined, axis=1), range(1, 5)).any()
    assert not {"curves", "cohort"} & set(build_tables(results.analyses["all"]))


@given(st.integers(0, 2**32), st.integers(0, 7))
def test_residuals_bound_the_patients_who_differ_and_a_sketch_finds_an_exact_combination(seed, differing):
    random = np.random.default_rng(seed)
    everyone, first = np.ones(120, dtype=bool), random.random(120) < 0.5
    second = ~first
    second[random.choice(120, differing, replace=False)] ^= True
    by_site = [
        residuals_and_sketch(own, 5) for own in np.split(np.array([everyone, first, second]), [3, 50], axis=1)
    ]
    residuals, sketches = (sum(parts) for parts in zip(*by_site, strict=True))
    assert residuals[2] <= differing
    assert Span().with_set(sketches[0]).with_set(sketches[1]).holds(sketches[2]) == (not differing)


def test_a_plan_can_mix_methods_and_is_scored_on_each_analysis_own_test_rows():
    analyses = {
        "cox": {},
        "net": {
            "name": "fedavg",
            "model": "mtlr",
            "holdout": 0.0,
            "rounds": 10,
            "where": "sex == 'M'",
            "censor_at": 30,
        },
    }
    results = rehearse(test_fraction=0.3, analyses=analyses)
    test = results.rehearsal.split.test
    assert results.analyses["net"].performance.patients == np.sum(test.values[:, 2] == 1)
    assert results.analyses["net"].fit.model.edges[-1] == 30
    metrics = results.analyses["cox"].metrics
    assert metrics["federated"]["c_index"].mean == pytest.approx(metrics["pooled"]["c_index"].mean, abs=0.01)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"analyses": {"../up": {}}}, "a folder's name"),
        ({"analyses": {"a": {}, "A": {}}}, "only in case"),
        ({"analyses": {f"a{number}": {} for number in range(31)}}, "at most 30"),
        ({"analyses": {"a": {"wher": "age > 5"}}}, "analyses.a.wher: unknown key"),
        ({"analyses": {"a": {"where": "agee > 5"}}}, "analyses.a.where, at character 1"),
        ({"analyses": {"a": {"name": "syndsurv"}}}, "takes only the methods"),
        ({"analyses": {"a": {"name": "fedavg"}}}, "set holdout = 0"),
        ({"censor_at": 61}, "not be later"),
        ({"split_times": {"crp": [5]}, "formula": "arm"}, "no effect of its own"),
    ],
)
def test_a_plan_is_checked_when_it_is_read(keys, message):
    with pytest.raises(ValidationError, match=message):
        study_of(**keys)
