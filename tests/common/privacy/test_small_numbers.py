"""Nothing that one run writes gives a count under the floor, and its tables stay useful."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from disclosure import Reading, cells_of, files_of, small_counts_given_away, sparse_cohort, study_text
from fedsurv.errors import InputError
from fedsurv.privacy.small_numbers import Shown, blurred, merged_cells, rounded_to
from fedsurv.results.rehearsal import SplitOptions
from fedsurv.results.tables import build_tables
from fedsurv.study import Study, load_study
from fedsurv.tables.expression import Source
from fedsurv.tables.table import Table
from fedsurv_client.home.policy import Policy
from fedsurv_server.simulation.simulate import federate, simulate
from genes import expression_study, samples
from processes import cli
from support import dealt, patients, study_with


def rehearse(study, frame, **policy):
    frame = frame if "site" in frame else frame.assign(site=np.resize(list("ABC"), len(frame)))
    options = SplitOptions(site_column="site", test_fraction=0)
    return simulate(study, Table("test", frame), options, policy=Policy(**policy))


def changed(study, **keys):
    given = study.model_dump()
    return Study.model_validate(given | {key: given[key] | own for key, own in keys.items()})


def given_away(files, frame, floor=5):
    cells = cells_of(frame)
    return small_counts_given_away(Reading(files, cells, np.ones(len(cells), dtype=bool), floor), floor=floor)


@pytest.mark.usefixtures("no_coincidences")
@pytest.mark.parametrize("seed", range(20))
def test_no_small_count_follows_from_a_runs_files(seed):
    floor = 9 if seed % 7 == 6 else 5
    text = study_text(
        missing=("impute", "drop")[seed % 2],
        grid=None if seed % 3 else range(1, 36),
        numbers=["age"] if seed % 5 else [],
    )
    frame = sparse_cohort(seed)
    results = rehearse(Study.model_validate(tomllib.loads(text)), frame, min_total=floor)
    assert given_away(files_of(results), frame, floor) == []


def test_small_counts_follow_from_the_files_of_the_first_release():
    files = {path.name: path.read_text() for path in (Path(__file__).parents[2] / "stored/tables").iterdir()}
    found = " ".join(given_away(files, sparse_cohort(1)))
    for count in ("1: read without arm", "1: arm=missing, died", "2: all, censored", "grade!=low, died"):
        assert count in found


@given(st.lists(st.integers(0, 30), min_size=2, max_size=6))
def test_merged_cells_are_large_together(counts):
    counts = np.array(counts, dtype=float)
    merged = merged_cells(counts, 10)
    assert all(count == 0 or count >= 10 for count in counts[~merged])
    assert not merged.any() or counts[merged].sum() >= 10 or not counts[~merged].any()
    assert np.sum(counts[merged] >= 10) <= 1


@given(st.lists(st.integers(5, 40), min_size=1, max_size=4))
def test_a_blurred_count_is_near_the_true_one_and_fits_several(gaps):
    known = np.cumsum([0.0, *gaps])
    counts = np.arange(known[-1] + 1)
    near = blurred(counts, known, 5)
    unknown = ~np.isin(counts, known)
    assert (near[~unknown] == known).all()
    assert (np.diff(near) >= 0).all()
    assert abs(near - counts).max() < 3.6
    assert np.unique(near[unknown], return_counts=True)[1].min() >= 3


@given(st.integers(0, 30), st.integers(0, 30))
def test_a_count_near_a_known_one_is_a_wide_range(count, other):
    shown = Shown.near(count, np.array([0.0, count, other, 30]), 5)
    assert shown.least <= count <= shown.greatest >= shown.least + 4


def test_rounding_takes_round_steps():
    assert [rounded_to(62.43, step) for step in (0.07, 0.2, 0.26, 3)] == [62.4, 62.4, 62.5, 60]


def test_a_fine_grid_leaves_no_death_alone():
    frame = patients(300)
    study = changed(study_with("cox"), outcome={"grid": list(range(3, 3000, 3))})
    curves = build_tables(rehearse(study, frame))["curves"]
    dead = frame[frame.status == "dead"]
    for (column, level), points in curves.groupby(["covariate", "level"]):
        times = dead.days[dead[column].astype(str) == level] if column else dead.days
        deaths = np.diff(np.searchsorted(np.sort(times), points.time, "right"))
        assert deaths.sum() > 25
        assert deaths[deaths > 0].min() >= 5


def test_levels_that_are_rare_at_a_site_are_merged_and_the_rest_stay():
    frame = patients(900)
    frame.loc[:17, "stage"] = np.repeat(["IV", "V"], 9)
    study = changed(study_with("cox"), covariates={"stage": {"levels": ["I", "II", "III", "IV", "V"]}})
    table = build_tables(rehearse(study, frame))["cohort"].set_index("Characteristic")
    assert table.loc["stage=IV"].tolist() == ["9 (1%)", "merged", "merged", "merged"]
    for site, own in zip("ABC", (frame[at::3] for at in range(3)), strict=True):
        assert table[site]["stage=I"].split()[0] == str(np.sum(own.stage == "I"))
        assert table[site]["stage=III or IV or V"].split()[0] == str(own.stage.isin(["III", "IV", "V"]).sum())
    assert "withheld" not in table.to_numpy()


def test_a_few_missing_values_are_merged_with_a_level_in_every_table():
    frame = patients(600)
    frame.loc[:1, "stage"] = None
    results = rehearse(study_with("cox", missing="impute"), frame)
    tables = build_tables(results)
    overall = tables["cohort"].set_index("Characteristic")["All sites"]
    together = np.sum(frame.stage == "III") + 2
    assert (overall["stage=III"], overall["stage=missing"]) == ("merged", "merged")
    assert overall["stage=III or missing"].split()[0] == str(together)
    assert tables["curves"].query("level == 'III or missing'").at_risk.iloc[0] == together
    assert list(map(str, tables["missingness"].missing)) == ["0", "0", "<5", "0"]


def test_a_small_step_of_the_flow_is_merged_or_else_its_totals_are_ranges():
    def flow(frame):
        table = build_tables(rehearse(study_with("cox"), frame))["flow"]
        return dict(zip(table.step, map(str, table.rows), strict=True))

    frame = patients(300).assign(days=lambda frame: frame.days.clip(upper=2900))
    frame.loc[:1, "age"] = np.nan
    assert flow(frame) == {
        "Rows read": "299 to 302",
        "Left out for a missing covariate": "<5",
        "Patients": "298",
    }
    frame.loc[2:8, "days"] = np.nan
    assert flow(frame) == {
        "Rows read": "300",
        "Left out for a missing outcome or for a missing covariate": "9",
        "Patients": "291",
    }


def test_missing_counts_that_nearly_equal_those_left_out_are_ranges():
    frame = patients(300)
    frame.loc[:7, "age"] = frame.loc[6:12, "marker"] = np.nan
    missing = build_tables(rehearse(study_with("cox"), frame))["missingness"].missing
    assert list(map(str, missing)) == ["5 to 9", "5 to 9", "0", "0"]


def test_a_number_that_is_really_a_rare_level_is_not_given_back():
    study = changed(study_with("cox"), covariates={"marker": {"range": [0, 2]}})
    frame = patients(300).assign(marker=np.append([2, 2], np.arange(298) % 2))
    cohort = build_tables(rehearse(study, frame))["cohort"].set_index("Characteristic")
    assert set(cohort.loc["marker, mean (SD)"]) == {"withheld"}
    results = rehearse(study, frame.assign(marker=np.append([0, 2], np.ones(298))))
    assert "'marker' is left out of the model: it differs from its usual value" in " ".join(results.notices)


@pytest.mark.parametrize("model", ["cox", "logistic", "mtlr"])
def test_a_stored_model_has_only_rounded_centres_and_scales(model):
    study, frame = study_with(model=model), patients(499)
    design = federate(study, dealt(study, frame), 0).findings.fit.model.design
    assert design.centre == [round(centre, 2) for centre in design.centre]
    assert design.scale == [round(scale, 2) for scale in design.scale]
    assert design.centre[0] == pytest.approx(frame.age.mean(), abs=0.25)


def test_rounding_the_scales_changes_no_linear_models_prediction(monkeypatch):
    study, frame = study_with(model="logistic"), patients(499)
    stored = federate(study, dealt(study, frame), 0).findings.fit.model
    monkeypatch.setattr("fedsurv.design.design.Design.rounded", lambda design, _: design)
    exact = federate(study, dealt(study, frame), 0).findings.fit.model
    assert exact.design != stored.design
    np.testing.assert_allclose(stored.predict(frame), exact.predict(frame), atol=1e-12)


@pytest.mark.parametrize(
    ("settings", "dead", "message"),
    [
        ({"method": "cox"}, 3, "fewer than 5 events"),
        ({"model": "logistic"}, 12, "have an event by outcome.horizon"),
    ],
)
def test_no_model_is_fitted_to_a_few_events(settings, dead, message):
    rows = np.arange(300)
    frame = patients(300).assign(
        status=np.where(rows < dead, "dead", "alive"), days=np.where(rows < 3, 9, 2000)
    )
    with pytest.raises(InputError, match=message):
        rehearse(study_with(**settings), frame)


def test_a_model_has_at_most_a_term_for_three_patients_unless_the_policy_allows_more(tmp_path):
    (study := tmp_path / "study.toml").write_text(expression_study(tmp_path, "fedavg", ridge=0.5))
    samples(112).to_csv(table := tmp_path / "table.csv", index=False)
    command = (
        "fedsurv",
        "simulate",
        study,
        table,
        "--sites",
        3,
        "--test-fraction",
        0,
        "--out",
        tmp_path / "out",
    )
    assert "60 terms, and 112 patients allow 37" in cli(*command, status=2).err
    (tmp_path / "policy.toml").write_text("min_patients_per_term = 1.5")
    cli(*command, "--policy", tmp_path / "policy.toml")
    assert np.count_nonzero(pd.read_csv(tmp_path / "out/genes.csv").coef) == 60


def test_adfed_and_its_gene_products_keep_within_the_terms(tmp_path):
    (tmp_path / "study.toml").write_text(expression_study(tmp_path, rounds=20))
    study, frame = load_study(tmp_path / "study.toml"), samples(300)
    frame.to_csv(tmp_path / "table.csv", index=False)
    table = Source(tmp_path / "table.csv").read(study, study.columns)

    def kept(per_term):
        options = SplitOptions(sites=3, test_fraction=0)
        results = simulate(study, table, options, policy=Policy(min_patients_per_term=per_term))
        return np.count_nonzero(results.fit.model.weights["coef"]), len(results.assessment.modules)

    assert min(kept(3.0)) > 6 >= max(kept(50.0)) > 0
