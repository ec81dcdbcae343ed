"""Formulas and conditions are parsed into a closed set, and anything else is refused with its position."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from fedsurv.design.cells import terms_of
from fedsurv.study.conditions import Condition
from fedsurv.study.formula import Formula
from plans import COVARIATES, PATIENTS, study_of
from support import cohort_of

STUDY = study_of()
WORDS = st.sampled_from(
    [
        *COVARIATES,
        *"+-*:^()[],=<>.&|!~'\"`",
        "ns",
        "cut",
        "merge",
        "log",
        "I",
        "df",
        "right",
        "==",
        "<=",
        "**",
        "and",
        "or",
        "not",
        "in",
        "is",
        "missing",
        "'I'",
        "'II'",
        "'F'",
        "2",
        "3",
        "50",
        "70",
        "1e999",
        "true",
    ]
)


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("~ . - stage - crp", "arm=B age sex=M"),
        ("sex:arm + arm", "arm=B sex=M:arm=A sex=M:arm=B"),
        ("arm:age", "arm=A:age arm=B:age"),
        ("(arm + sex + age)^2 - arm:sex", "arm=B sex=M age arm=B:age sex=M:age"),
        ("I(age^2) + age**2 + log(`crp` + 1)", "age^2 log(crp+1)"),
        ("cut(age, 50, 65, right = FALSE)", "50<=age<65 age>=65"),
    ],
)
def test_terms_are_those_of_rs_model_matrix(formula, terms):
    study = study_of(formula=formula)
    assert [term.name(study.covariates) for term in terms_of(study, study.formula)] == terms.split()


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ("50 <= age < 65 or not sex == 'F' and stage in ['I', \"III\"]", None),
        ("!(crp > 4) & stage != 'I' | age == 70", "(crp <= 4 and stage != 'I') or age == 70"),
        ("crp is missing or stage not in ('II')", "crp != crp or stage != 'II'"),
    ],
)
def test_a_condition_selects_as_pandas_does_and_a_missing_value_meets_none(where, query):
    frame = PATIENTS.assign(crp=PATIENTS.crp.mask(PATIENTS.id % 7 == 0))
    study = study_of(where=where, top={"missing": "impute"})
    assert (study.condition.holds(cohort_of(study, frame).values) == frame.eval(query or where)).all()


@pytest.mark.parametrize(
    ("key", "text", "position"),
    [
        ("formula", "age + __import__('os')", 7),
        ("formula", "age + exp(age)", 7),
        ("formula", "arm + age.__class__", 7),
        ("formula", "log(log(age))", 5),
        ("formula", "(" * 5000 + "age", 10),
        ("formula", "age + log(age - 18)", 7),
        ("formula", "ns(age, 50, 40, 60)", 1),
        ("formula", "arm * sex * age * crp", 22),
        ("formula", "age; arm", 4),
        ("where", "age > 5 and open('x')", 13),
        ("where", "sex.lower == 'f'", 1),
        ("where", "not " * 50 + "age > 5", 37),
        ("where", "sex == 'female'", 8),
        ("where", "stage > 'I'", 1),
        ("where", "age > crp", 7),
    ],
)
def test_all_else_is_refused_with_its_position(key, text, position):
    with pytest.raises(ValidationError, match=f"method.{key}, at character {position}:"):
        study_of(**{key: text})


@settings(max_examples=1500)
@given(st.lists(WORDS, min_size=1, max_size=14).map(" ".join) | st.text(min_size=1, max_size=30))
def test_any_text_is_parsed_or_refused_with_a_position(text):
    for parse in (Formula.parse, Condition.parse):
        try:
            parsed = parse(text, STUDY.covariates)
        except ValueError as error:
            refusal = str(error)
        else:
            assert (
                parsed.width >= 0
                if isinstance(parsed, Formula)
                else parsed.holds(np.ones((2, 5))).shape == (2,)
            )
            continue
        assert 1 <= int(re.match(r"at character (\d+): ", refusal)[1]) <= len(text) + 1


@settings(max_examples=400)
@given(st.data())
def test_one_wrong_word_in_a_sound_formula_never_gives_another_error(data):
    words = [
        "ns",
        "(",
        "log",
        "(",
        "crp",
        "+",
        "1",
        ")",
        ",",
        "df",
        "=",
        "3",
        ")",
        "*",
        "cut",
        "(",
        "age",
        ",",
        "50",
        ",",
        "right",
        "=",
        "true",
        ")",
        "+",
        "merge",
        "(",
        "stage",
        ",",
        "[",
        "'I'",
        ",",
        "'II'",
        "]",
        ")",
        ":",
        "age",
        "^",
        "2",
    ]
    words[data.draw(st.integers(0, len(words) - 1))] = data.draw(WORDS)
    try:
        study = study_of(formula=" ".join(words))
    except ValidationError as error:
        refusal = str(error)
    else:
        assert len(terms_of(study, study.formula)) == study.formula.width
        return
    assert "at character" in refusal
