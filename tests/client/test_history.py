"""Two runs at real homes must not give away a patient between them."""

import itertools
import json
import shutil

import numpy as np
import pandas as pd
import pytest

from consortium import Consortium, method
from disclosure import Reading, cells_of, files_of, small_counts_given_away, sparse_cohort, study_text
from fedsurv.coordination.exchange import SiteRefused
from fedsurv.errors import Stopped
from fedsurv.output.run_folder import run_into
from fedsurv.protocol.messages import Total, Welcome
from fedsurv.protocol.refusals import Refusal
from fedsurv.results.results import Results
from fedsurv.results.tables import build_tables
from fedsurv_server.federation.registry import Federation
from genes import expression_study, samples
from mock_coordinator import MockCoordinator
from processes import cli
from support import STUDY, patients

COX = method("cox")
_RUNS = itertools.count()


def begin(consortium, text, *options, **job):
    study = consortium.approve(text, *options)
    return MockCoordinator(consortium, study, f"{next(_RUNS):032x}", **job)


def finish(consortium, text=COX, *options, **job):
    return Results(begin(consortium, text, *options, **job).adder.run(), "link")


def passes(consortium, text=COX, *options):
    """Its comparison with earlier runs, after which it is an earlier run itself."""
    begin(consortium, text, *options).until("query.moments")


def stops(consortium, text=COX, *options):
    coordinator = begin(consortium, text, *options)
    with pytest.raises(Stopped) as stopped:
        coordinator.adder.run()
    run = coordinator.opening.run
    sent = {
        kind
        for entry in consortium.log("site0")
        if entry.get("run") == run
        for kind in entry.get("queries", ())
    }
    assert sent <= {"query.hello", "query.differences", "query.levels"}
    return str(stopped.value)


def edit(consortium, name, change):
    change(pd.read_csv(consortium.tables[name])).to_csv(consortium.tables[name], index=False)


def enrol(consortium, frame):
    consortium.enrol("site9", frame)
    for name in consortium.homes:
        consortium.invite(name)


def revoke(consortium, name):
    cli("fedsurv", "federation", "revoke", consortium.federation, name)
    del consortium.homes[name]
    for other in consortium.homes:
        consortium.invite(other)


@pytest.fixture
def three(tmp_path):
    return Consortium(tmp_path, frame=patients(600))


def test_a_site_that_joins_needs_its_min_cohort(three):
    passes(three)
    enrol(three, patients(1, seed=9))
    assert "one site that has joined, and has fewer than 10" in stops(three)
    patients(9, seed=9).to_csv(three.tables["site9"], index=False)
    assert "fewer than 10" in stops(three)
    patients(10, seed=9).to_csv(three.tables["site9"], index=False)
    passes(three)


@pytest.mark.parametrize(("rows", "policy"), [(1, ""), (12, "min_cohort = 20")])
def test_a_site_that_leaves_keeps_its_min_cohort(three, rows, policy):
    enrol(three, patients(rows, seed=9))
    three.set_policy(policy, ["site9"])
    passes(three)
    revoke(three, "site9")
    assert "one site that has left" in stops(three)
    assert "one site that has left" in stops(three, COX, "--allow-small-change")  # it was not asked
    edit(three, "site0", lambda frame: frame[5:])
    passes(three)


def test_a_covariate_that_one_patient_lacks_is_seen_whatever_else_changes(three):
    edit(three, "site1", lambda frame: frame.assign(marker=frame.marker.mask(frame.index == 3)))
    without = COX.replace("marker = { range = [0, 60], typical = [0, 15] }", "")
    passes(three, without)
    later = COX.replace("max_time = 3000", "max_time = 2000")
    assert "differ from those of the earlier run" in stops(three, later)
    for name in three.homes:  # a new export, with longer follow-up for all who are alive
        edit(three, name, lambda frame: frame.assign(days=frame.days + 90 * (frame.status == "alive")))
    assert "differ from those of the earlier run" in stops(three, later)
    passes(three, later.replace('name = "trial"', 'name = "trial"\nmissing = "impute"'))


def test_an_id_shows_a_patient_when_nothing_else_is_the_same(tmp_path):
    consortium = Consortium(tmp_path, frame=patients(600).assign(id=range(600)))
    study = COX.replace("[covariates]", 'id = "id"\n[covariates]')
    passes(consortium, study)
    for name in consortium.homes:
        edit(consortium, name, lambda frame: frame.assign(days=frame.days + 1).query("id != 7"))
    assert "by fewer than 5" in stops(consortium, study.replace("treated = { levels = [0, 1] }", ""))


def test_a_corrected_value_is_seen_without_the_other_covariates(three):
    passes(three)
    edit(three, "site1", lambda frame: frame.assign(treated=abs(frame.treated - (frame.index == 3))))
    for text in (COX, COX.replace('stage = { levels = ["I", "II", "III"] }', "")):
        assert "have another value" in stops(three, text)


def test_a_slightly_other_holdout_is_named(three):
    passes(three, method("fedavg"))
    assert "method.holdout" in stops(three, method("fedavg", holdout=0.204))


def test_gene_studies_with_horizons_a_day_apart_stop(tmp_path):
    frame = samples(300)
    frame.loc[frame.days == 1001, "days"] = 1002
    frame.loc[0, ["days", "status"]] = 1001, "dead"
    consortium = Consortium(tmp_path, frame=frame)
    study = expression_study(tmp_path, "fedavg", holdout=0.0)
    passes(consortium, study)
    assert "have another outcome" in stops(consortium, study.replace("horizon = 1000", "horizon = 1001"))
    passes(consortium, study.replace("horizon = 1000", "horizon = 1400"))


@pytest.mark.parametrize("patient", range(3))
def test_one_patient_is_missed_whether_trained_on_or_held_out(three, patient):
    passes(three, method("fedavg", holdout=0.5))
    edit(three, "site0", lambda frame: frame.drop(index=patient))
    study = method("fedavg", holdout=0.5)
    fewer = study.replace("treated = { levels = [0, 1] }", "")
    for text in (study, fewer, study.replace('["I", "II", "III"]', '["III", "II", "I"]')):
        assert "by fewer than 5" in stops(three, text)


def test_rare_levels_that_are_left_out_count_as_a_difference(three):
    edit(three, "site0", lambda frame: frame.assign(stage=frame.stage.mask(frame.index < 3, "IV")))
    with_stage = COX.replace('"III"]', '"III", "IV"]')
    passes(three, with_stage)
    passes(three, with_stage)
    assert "rare level" in stops(three, COX.replace('stage = { levels = ["I", "II", "III"] }', ""))


def test_seven_patients_across_four_sites_are_safe_but_not_by_site(tmp_path):
    consortium = Consortium(tmp_path, 4)
    assert len(finish(consortium).assessment.by_site) == 4
    assert (
        len(
            finish(
                consortium, COX.replace("[outcome]", 'curves_by = ["stage"]\n[outcome]')
            ).assessment.by_site
        )
        == 4
    )
    for name, rows in zip(consortium.homes, (1, 2, 2, 2), strict=True):
        edit(consortium, name, lambda frame, rows=rows: frame[rows:])
    results = finish(consortium)
    assert results.assessment.census.counts.patients == 893
    assert not results.assessment.by_site
    assert "Some figures by site are withheld" in " ".join(results.notices)


def test_a_tiny_site_that_has_not_changed_keeps_no_figure_from_a_repeat(three):
    enrol(three, patients(4, seed=9))
    first, second = (finish(three, method("fedavg", rounds=5)).assessment.by_site for _ in range(2))
    assert list(first) == list(second) == ["site0", "site1"]


def test_only_the_sites_whose_patients_differ_can_allow_it(three):
    passes(three)
    for name in ("site0", "site1"):
        edit(three, name, lambda frame: frame[1:])
    study = three.approve(COX)
    assert "WARNING: --allow-small-change" in three.approve_at("site0", study, "--allow-small-change").out
    with pytest.raises(Stopped):
        MockCoordinator(three, study, "a").adder.run()
    three.approve(COX)
    for name in ("site0", "site1"):
        three.approve_at(name, study, "--allow-small-change")
    MockCoordinator(three, study, "b").until("query.moments")


def test_a_stopped_run_is_no_earlier_run_and_a_withdrawn_one_is(three):
    whole = three.tables["site0"].read_text()
    passes(three)
    for home in three.homes.values():
        cli("fedsurv-site", "withdraw", home, three.new_file(COX))
    edit(three, "site0", lambda frame: frame[1:])
    stops(three)
    three.tables["site0"].write_text(whole)
    passes(three)


def test_without_masks_a_sites_own_difference_decides(tmp_path):
    pair = Consortium(tmp_path, 2)
    pair.set_policy("allow_unmasked = true")
    passes(pair)
    edit(pair, "site0", lambda frame: frame[1:])
    edit(pair, "site1", lambda frame: frame[50:])
    with pytest.raises(SiteRefused, match=r"'site0' refused: its sums are not masked"):
        passes(pair)


def test_a_site_that_has_lost_its_history_hides_no_difference(three):
    finish(three)
    shutil.rmtree(three.homes["site2"] / "history")
    for name in ("site0", "site2"):
        whole = three.tables[name].read_text()
        edit(three, name, lambda frame: frame[1:])
        stops(three)
        three.tables[name].write_text(whole)
    assert not finish(three).assessment.by_site
    (three.homes["site0"] / "history/key").unlink()
    assert "restore it" in three.approve_at("site0", three.new_file(COX), status=2).err


def altered_welcome(coordinator, **changes):
    welcome = Welcome.model_validate_json(coordinator.collect().content)
    changes = {key: change(getattr(welcome, key)) for key, change in changes.items()}
    coordinator.advance(
        Total(absent=[], content=welcome.model_copy(update=changes).model_dump_json().encode())
    )


def test_a_coordinator_can_neither_skip_an_earlier_run_nor_slip_one_in_between(three):
    overtaken = begin(three, method("cox", robust=True))
    overtaken.advance()
    passes(three)
    assert overtaken.ask() == Refusal.OVERTAKEN
    coordinator = begin(three, COX)
    altered_welcome(coordinator, earlier=lambda _: [])
    assert coordinator.ask() == Refusal.OVERTAKEN


def test_the_strictest_policy_sets_the_floor_and_the_coordinator_cannot_lower_it(three):
    three.set_policy("min_total = 20\nmin_patients_per_term = 0.0", ["site1"])
    limits = finish(three).assessment.census.limits
    assert (limits.min_total, limits.min_patients_per_term) == (20, 3)
    coordinator = begin(three, COX)
    altered_welcome(coordinator, limits=lambda limits: dict.fromkeys(limits, limits["site0"]))
    assert coordinator.ask("site1") == Refusal.POLICY


def test_validation_after_training_gives_no_sites_few_held_out_patients(tmp_path):
    consortium = Consortium(tmp_path, frame=patients(450))
    study = method("fedavg", rounds=5)
    trained = finish(consortium, study)
    trained.fit.model.save(tmp_path / "model")
    scored = finish(consortium, study, "--validate", tmp_path / "model", validating=trained.fit.model)
    first, second = (
        build_tables(results)["cohort"]
        .set_index("Characteristic")
        .filter(like="site", axis=1)
        .drop(columns="All sites")
        .filter(regex="^(Patients|Events)$|=", axis=0)
        .apply(lambda cells: pd.to_numeric(cells.str.split().str[0], errors="coerce"))
        for results in (trained, scored)
    )
    assert first.notna().all(axis=None)
    held_out = (second - first).stack().dropna()
    assert len(held_out) >= 3
    assert not held_out.between(1, 9).any()


@pytest.mark.parametrize(
    ("policy", "allowed"),
    [
        ('methods = ["syndsurv"]', False),
        ('format = 1\nmethods = ["syndsurv", "cox"]', True),
        ('format = 2\nmethods = ["syndsurv", "cox"]', False),
        ('format = 2\nmethods = ["validate"]', True),
    ],
)
def test_validation_is_its_own_entry_in_the_policy(three, tmp_path, policy, allowed):
    finish(three).fit.model.save(tmp_path / "model")
    three.set_policy(policy)
    said = three.approve_at(
        "site0", three.new_file(STUDY), "--validate", tmp_path / "model", status=2 * (not allowed)
    )
    assert ("validate is not among its methods" in said.err) != allowed


def test_the_approval_shows_the_grid_and_what_a_sites_leaving_tells(three):
    study = three.new_file(COX.replace("horizon = 1000", "horizon = 1000\ngrid = [3, 6, 9]"))
    shown = " ".join(three.approve_at("site0", study).out.split())
    assert "grid = [3.0, 6.0, 9.0]" in shown
    assert "their difference is this site's own sums" in shown


def test_no_checkpoint_outlives_a_run_that_cannot_go_on(three, tmp_path):
    def run(text, out, *, resume=False):
        coordinator = begin(three, text)
        roster = Federation(three.federation).roster

        def add(job):
            return type(coordinator.adder)(coordinator.adder.grid, job, coordinator.adder.nodes).run()

        return run_into(tmp_path / out, coordinator.adder.job, roster, add, "link", resume=resume)

    run(COX, "finished")
    diverging = method("fedavg", learning_rate=1e-6)
    with pytest.raises(Stopped, match="far from converged"):
        run(diverging, "stopped")
    assert not list(tmp_path.rglob("checkpoints"))
    assert {json.loads(path.read_text())["answer"] for path in tmp_path.glob("site*/runs/*/state.json")} == {
        None
    }
    with pytest.raises(Stopped, match=r"cannot go on.*far from converged"):
        run(diverging, "stopped", resume=True)


CHANGES = {
    "roster": {},
    "covariates": {"missing": "drop", "numbers": ["age", "weight"]},
    "max_time": {"max_time": 29},
    "horizon": {"horizon": 19},
    "grid": {"grid": range(2, 36, 3)},
}


@pytest.mark.usefixtures("no_coincidences")
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("seed", range(3))
def test_no_small_count_follows_from_two_runs_files(tmp_path, change, seed):
    frame = sparse_cohort(seed + 1)
    frame["weight"] = np.where(
        np.arange(len(frame)) % (17, 50, 200)[seed % 3] != 16, 70 + frame.age % 7, np.nan
    )
    consortium = Consortium(tmp_path, 4)
    for site, table in zip("ABCD", consortium.tables.values(), strict=True):
        frame[frame.site == site].to_csv(table, index=False)
    cells = cells_of(frame, "weight")

    def reading(keys):
        files = files_of(finish(consortium, study_text(**keys)))
        for number, site in enumerate("ABCD"):
            files["cohort.csv"] = files["cohort.csv"].replace(f"site{number}", site)
        return Reading(files, cells, cells.site.isin(list("ABCD"[: len(consortium.homes)])).to_numpy())

    first = reading({"missing": CHANGES[change].get("missing", "impute")})
    if change == "roster":
        revoke(consortium, "site3")
    differing = {"roster": (frame.site == "D").sum() / 2, "covariates": frame.weight.isna().sum()}
    differing["max_time"] = frame.died[frame.months.between(30, 36)].sum() or 5
    if differing.get(change, 5) < 5:
        stops(consortium, study_text(**CHANGES[change]))
    else:
        found = small_counts_given_away(first, reading(CHANGES[change]))
        # A site of at least min_cohort patients has approved that leaving tells its own sums.
        assert [count for count in found if change != "roster" or "at D" not in count] == []
