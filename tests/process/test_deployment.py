"""Whole runs with the real commands, each party its own process."""

import json

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter

from consortium import ROWS, method
from fedsurv import __version__
from fedsurv.link import listener
from fedsurv.privacy import fixed_point
from fedsurv.study import load_study
from processes import cli
from relay import Relay
from support import STUDY, cohort_of, design_matrix, patients, study_with, wait_until


def results(out):
    return json.loads((out / "results.json").read_text())


def test_exact_cox_through_a_proxy_gives_the_pooled_answer(consortium, tmp_path):
    study = consortium.approve(method("cox"))
    with Relay(consortium.port) as relay:
        coordinator = consortium.coordinator(study, tmp_path / "out")
        coordinator.says("Waiting for 'site0' (not connected)")
        sites = consortium.sites("--once", "--proxy", relay.url)
        assert "Site 'site1' connected" in coordinator.ends()
        for site in sites.values():
            site.ends()
    assert relay.tunnels == 3
    frame = patients(ROWS)
    cohort = cohort_of(study_with(), frame)
    rows = design_matrix(frame).assign(t=cohort.time, e=cohort.event, site=frame.index % 3)
    expected = CoxPHFitter().fit(rows, "t", "e", strata="site", fit_options={"precision": 1e-12}).summary
    fitted = pd.read_csv(tmp_path / "out/coefficients.csv")
    assert fitted.coef.tolist() == pytest.approx(expected.coef.tolist(), abs=1e-5)
    assert fitted.se.tolist() == pytest.approx(expected["se(coef)"].tolist(), abs=1e-5)
    assert results(tmp_path / "out")["privacy"]["masked"]
    assert {site["release"] for site in results(tmp_path / "out")["sites"]} == {__version__}
    assert not (tmp_path / "out/checkpoints").exists()

    # What the coordinator reports of its traffic is what a site's own log shows.
    traffic, log = results(tmp_path / "out")["traffic"], pd.DataFrame(consortium.log("site0"))
    logged = log.groupby("event").bytes
    assert traffic["round_trips"] == logged.count()["reply"]
    assert traffic["bytes_sent"] == pytest.approx(logged.sum()["reply"], rel=0.01)
    assert traffic["bytes_received"] == pytest.approx(logged.sum()["request"], rel=0.03)


def test_uploads_arrive_one_by_one_and_validation_is_approved_apart(consortium, tmp_path):
    study, out, preview = consortium.approve(STUDY), tmp_path / "out", tmp_path / "preview.csv"
    cli("fedsurv-site", "preview", consortium.homes["site0"], study, "--out", preview)
    table = consortium.tables["site0"]
    hidden = table.rename(table.with_suffix(".away"))
    coordinator = consortium.coordinator(study, out)
    consortium.site("site0", "--once").ends()
    coordinator.crash()
    coordinator = consortium.coordinator(study, out, "--resume")
    for name in ("site1", "site2"):
        consortium.site(name, "--once").ends()
    coordinator.ends()
    received = pd.read_csv(out / "synthetic.csv").query("site == 'site0'").drop(columns="site")
    pd.testing.assert_frame_equal(received, pd.read_csv(preview))
    assert [entry["event"] for entry in consortium.log("site0")].count("reply") == 1
    assert results(out)["metrics"] == {}
    assert {path.name for path in out.glob("*.csv")} == {
        "coefficients.csv",
        "importance.csv",
        "sent.csv",
        "synthetic.csv",
        "synthetic-pooled.csv",
    }

    hidden.rename(table)
    cli("fedsurv", "fit", study, out, "--out", tmp_path / "other", "--set", "method.ridge=1")
    for name in consortium.homes:
        consortium.approve_at(name, study, "--validate", out / "model")
    consortium.sites()
    validate = ("fedsurv", "validate", consortium.federation, study)
    other = consortium.start(*validate, tmp_path / "other/model", "--out", tmp_path / "no")
    other.says("has not approved it yet")
    other.crash()
    consortium.start(*validate, out / "model", "--out", tmp_path / "scored").ends()
    scored = results(tmp_path / "scored")
    assert scored["validation"]["rows"] == "all"
    assert 0 < scored["metrics"]["federated"]["c_index"]["se"] < 0.03
    assert len(pd.read_csv(tmp_path / "scored/validation.csv").site.unique()) == 4


def test_a_run_offers_its_study_and_waits_for_a_slow_site(consortium, tmp_path):
    text = method("cox").replace("[outcome]", '[about]\npurpose = "Does stage matter?"\n\n[outcome]')
    study, out, home = consortium.new_file(text), tmp_path / "out", consortium.homes["site1"]
    listener = consortium.start("fedsurv", "federation", "listen", consortium.federation)
    listener.says("Listening on")
    sites = consortium.sites()
    sites["site1"].says("No run is under way")
    for name in ("site0", "site2"):
        consortium.approve_at(name, study)
    coordinator = consortium.coordinator(study, out)
    coordinator.says("'site1' (it has been offered the study, and has not approved it yet)")
    assert "waits for a decision\n  Does stage matter?" in cli("fedsurv-site", "offers", home).out
    assert "'trial' waits for a decision" in cli("fedsurv-site", "status", home).out
    copy = consortium.new_file(cli("fedsurv-site", "offers", home, "trial").out)
    assert load_study(copy).hash == load_study(study).hash
    assert "request" not in [entry["event"] for entry in consortium.log("site1")]
    assert "Purpose: Does stage matter?" in consortium.approve_at("site1", "trial").out
    assert "Report: 2 of 2" in coordinator.ends()
    assert "which has finished" in cli("fedsurv-site", "status", home).out
    assert not list(home.glob("cohorts/*"))
    assert "site1: last seen 20" in cli("fedsurv", "federation", "list", consortium.federation).out

    wait_until(lambda: listener.output.count("Listening on") == 2)
    cli("fedsurv-site", "report", home, "trial", "--out", tmp_path / "fetched.html")
    assert (tmp_path / "fetched.html").read_text().endswith((out / "report.html").read_text())
    assert "Does stage matter?" in (out / "report.html").read_text()

    again = consortium.coordinator(study, tmp_path / "again")
    again.says("'site1' (its approval went to another run")


def test_a_refusal_ends_the_run_at_once_and_it_resumes_after_approval(consortium, tmp_path):
    study, out = consortium.new_file(method("cox")), tmp_path / "out"
    site, coordinator = consortium.site("site1"), consortium.coordinator(study, out)
    site.says("waits for a decision")
    cli("fedsurv-site", "decline", consortium.homes["site1"], "trial")
    assert "site 'site1' refused: it has declined" in coordinator.ends(1)
    assert "--resume" in consortium.coordinator(study, out).ends(2)
    assert "another `fedsurv-site run`" in consortium.site("site1").ends(1)
    for name in consortium.homes:
        consortium.approve_at(name, study)
    assert "cox: not used yet" in cli("fedsurv-site", "status", consortium.homes["site1"]).out
    assert "not running" in cli("fedsurv-site", "status", consortium.homes["site0"], status=1).err
    consortium.site("site0"), consortium.site("site2")
    consortium.coordinator(study, out, "--resume").ends()
    assert "finished" in consortium.coordinator(study, out, "--resume").ends()


def test_a_revoked_site_is_turned_away_and_the_others_can_go_on(consortium, tmp_path):
    cli("fedsurv", "federation", "revoke", consortium.federation, "site2")
    study = consortium.approve(STUDY)
    coordinator = consortium.coordinator(study, tmp_path / "out")
    assert "revoked" in consortium.site("site2").ends(1)
    cli("fedsurv", "federation", "revoke", consortium.federation, "site1")
    assert "'site1' was revoked during the run" in coordinator.ends(1)
    assert not [entry for entry in consortium.log("site2") if entry["event"] == "request"]


def test_without_min_sites_a_missing_site_stops_the_run(consortium, tmp_path):
    study = consortium.approve(method("cox"))
    output = consortium.coordinator(study, tmp_path / "out", "--deadline", 1).ends(1)
    assert "no reply from 'site0', 'site1', 'site2' within 1 seconds" in output


@pytest.mark.parametrize("name", ["syndsurv", "cox"])
def test_min_sites_goes_on_and_says_who_was_missing(consortium, tmp_path, name):
    consortium.set_policy(f"allow_unmasked = {json.dumps(name == 'cox')}")
    study = consortium.approve(method(name, min_sites=2))
    for site in [consortium.site("site0"), consortium.site("site2")]:
        site.says("Waiting for the coordinator")
    consortium.coordinator(study, tmp_path / "out", "--deadline", 11).ends()
    assert [site["missing_from_step"] for site in results(tmp_path / "out")["sites"]] == [None, 1, None]
    assert "site1&#39; missed the deadline" in (tmp_path / "out/report.html").read_text()


def spellings(value):
    """As text, as a double, and as the number that a share holds."""
    return [
        repr(value).encode(),
        np.float64(value).tobytes(),
        fixed_point.encode(np.array([value])).tobytes()[4:],
    ]


def test_no_patients_value_and_no_sites_own_sum_is_in_what_the_coordinator_receives(
    consortium, tmp_path, monkeypatch
):
    note, received, check = "MARKER4711", [], listener._as_reply_to
    monkeypatch.setattr(
        listener, "_as_reply_to", lambda asked, content: check(asked, received.append(content) or content)
    )
    frame = pd.read_csv(consortium.tables["site0"]).assign(note=note)
    frame.loc[0, ["marker", "days"]] = 13.57913, 1234.5678
    frame.to_csv(consortium.tables["site0"], index=False)
    own_sum = float(((frame.marker / 15) ** 2).sum())
    sites = consortium.sites()

    def found_in_a_run(text, number):
        received.clear()
        cli(
            "fedsurv", "run", consortium.federation, consortium.approve(text), "--out", tmp_path / str(number)
        )
        wanted = {"note": [note.encode()]} | {
            value: spellings(value) for value in (13.57913, 1234.5678, own_sum)
        }
        assert len(received) >= 3
        return [what for what, forms in wanted.items() if any(form in b"".join(received) for form in forms)]

    for number, text in enumerate((STUDY, method("cox"), method("fedavg", rounds=2, holdout=0))):
        assert found_in_a_run(text, number) == []
    # The same search does find the site's own sum where no mask covers it.
    consortium.set_policy("allow_unmasked = true")
    assert found_in_a_run(method("cox", min_sites=2), "unmasked") == [own_sum]

    study = consortium.new_file(method("cox", ties="breslow"))
    frame.astype(str).assign(age=note).to_csv(consortium.tables["site0"], index=False)
    assert note in consortium.approve_at("site0", study, status=2).err
    run = ("fedsurv", "run", consortium.federation, study, "--deadline", 1)
    assert note not in cli(*run, "--out", tmp_path / "bad", status=1).err
    assert not any(note.encode() in file.read_bytes() for file in consortium.homes["site0"].rglob("*.*"))
    assert all(site.poll() is None for site in sites.values())


def test_sites_are_let_go_and_keep_no_total_when_a_run_stops(consortium, tmp_path):
    study = consortium.approve(method("cox").replace("horizon = 1000", "horizon = 1").replace("3000", "1"))
    sites = consortium.sites("--once")
    assert "event" in consortium.coordinator(study, tmp_path / "out").ends(2)
    for site in sites.values():
        site.ends()
    assert not list(tmp_path.rglob("checkpoints"))
