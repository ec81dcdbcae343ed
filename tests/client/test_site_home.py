"""Enrolment, approval, policy, ledger and audit log, with requests handed straight to a site."""

import json
import re
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pandas as pd
import pytest
from flwr.app import ConfigRecord, Message, RecordDict

from consortium import Consortium, method
from fedsurv.link import wire
from fedsurv.protocol.messages import PROTOCOL, Total
from fedsurv.protocol.refusals import Refusal
from fedsurv.protocol.step import Step
from fedsurv.schema import _parsed
from fedsurv.study.models import MODELS, Rates
from fedsurv_client.home.home import Home
from fedsurv_client.home.policy import Policy
from fedsurv_server.federation.registry import Federation
from mock_coordinator import MockCoordinator
from processes import cli
from support import STUDY, patients


def ask(consortium, study, run="a", **job):
    """The handshake, which brings an upload with it. Each call starts the site afresh, as after a crash."""
    return MockCoordinator(consortium, study, run, **job).ask()


def spent(consortium):
    return cli("fedsurv-site", "budget", consortium.homes["site0"]).out.splitlines()[-1]


def test_keys_are_private_and_never_in_what_is_exchanged(consortium):
    home = consortium.homes["site0"]
    for key in (home / "link.key", home / "mask.key", consortium.federation / "authority.key"):
        assert stat.S_IMODE(key.stat().st_mode) == 0o600
        secret = max(key.read_text().splitlines(), key=len)
        assert not any(secret in file.read_text() for file in consortium.folder.glob("file*"))
    assert Home(home).policy == Policy()
    listed = cli("fedsurv", "federation", "list", consortium.federation).out
    assert listed.splitlines()[-1] in consortium.invite("site1")


def test_enrolment_refuses_forgeries_and_mix_ups(consortium, tmp_path):
    federation = ("fedsurv", "federation")
    request, invitation = consortium.new_file(), consortium.new_file()
    cli("fedsurv-site", "init", tmp_path / "other", "--name", "Site0", "--out", request)
    assert "same name" in cli(*federation, "enrol", consortium.federation, request, status=2).err
    request.write_text(request.read_text().replace("Site0", "site9"))
    assert "changed after" in cli(*federation, "enrol", consortium.federation, request, status=2).err
    cli(*federation, "invite", consortium.federation, "site1", "--out", invitation)
    assert "not made for" in cli("fedsurv-site", "join", consortium.homes["site0"], invitation, status=2).err
    assert (
        "already in use" in cli(*federation, "init", consortium.federation, "--address", "a:1", status=2).err
    )
    assert "HOST:PORT" in cli(*federation, "init", tmp_path / "new", "--address", "https://a", status=2).err


def test_expiry_is_explained_and_renewal_keeps_approvals(consortium):
    study, home = consortium.approve(method("cox")), consortium.homes["site0"]
    federation = Federation(consortium.federation)
    federation.renew("site0", timedelta(minutes=-1))
    held = json.loads((home / "invitation.json").read_text())
    (home / "invitation.json").write_text(
        json.dumps(held | {"certificate": federation.members[0].certificate})
    )
    assert "certificate expired on" in cli("fedsurv-site", "run", home, status=2).err
    assert "expired" in cli("fedsurv", "federation", "list", consortium.federation).out
    cli("fedsurv", "federation", "renew", consortium.federation, "site0")
    consortium.invite("site0")
    assert Home(home).credentials()
    assert not isinstance(ask(consortium, study), Refusal)


def test_approve_explains_and_stores_nothing_on_a_no(consortium):
    study, home = consortium.new_file(STUDY), consortium.homes["site0"]
    shown = cli("fedsurv-site", "approve", home, study, consortium.tables["site0"], status=1, typed="n\n").out
    for part in (
        "'marker'",
        "one upload",
        "epsilon 1 and delta 1e-06",
        Home(home).invitation.roster.fingerprint,
    ):
        assert part in " ".join(shown.split())
    assert "epsilon 0 of 3" in spent(consortium)
    assert ask(consortium, study) == Refusal.NOT_APPROVED
    assert "up to 7 times" in " ".join(
        consortium.approve_at("site0", consortium.new_file(method("fedavg", rounds=7))).out.split()
    )


def test_an_edited_study_is_refused(consortium):
    study = consortium.approve(method("cox"))
    study.write_text(study.read_text().replace("horizon = 1000", "horizon = 1001"))
    assert ask(consortium, study) == Refusal.NOT_APPROVED


def test_an_approval_covers_one_run_of_frozen_rows(consortium):
    study = consortium.approve(method("fedavg", rounds=2))
    consortium.tables["site0"].unlink()
    coordinator = MockCoordinator(consortium, study).until("train")
    first = coordinator.ask()
    assert isinstance(first, bytes)
    coordinator.restart_sites()
    assert coordinator.ask() == first
    assert ask(consortium, study, run="b") == Refusal.OTHER_RUN
    while not coordinator.replica.result:
        coordinator.advance()
    assert coordinator.ask() == b""
    assert coordinator.ask() == ask(consortium, study) == Refusal.FINISHED
    assert sum(entry.get("queries") == ["train"] for entry in consortium.log("site1")) == 2


def test_an_approval_pins_the_defaults_in_force(consortium, monkeypatch):
    study = consortium.new_file(method("fedavg"))
    assert "learning_rate = 0.5" in " ".join(consortium.approve_at("site0", study).out.split())
    as_approved = MockCoordinator(consortium, study)
    monkeypatch.setitem(MODELS, "cox", MODELS["cox"]._replace(rates=Rates(5.0, 0.05)))
    # Whether the coordinator alone or all have moved to a release with another default.
    assert ask(consortium, study) == Refusal.OTHER_SETTINGS
    _parsed.cache_clear()
    assert ask(consortium, study) == as_approved.ask() == Refusal.OTHER_SETTINGS
    consortium.approve_at("site0", study)
    assert as_approved.ask() == Refusal.OTHER_SETTINGS
    assert isinstance(ask(consortium, study), bytes)


def test_a_coordinator_of_another_protocol_is_told_both_versions(consortium):
    coordinator = MockCoordinator(consortium, consortium.approve(method("cox")))
    newer = coordinator.request()
    newer["config"]["header"] = '{"protocol":99}'
    for protocol, content in {1: RecordDict({"config": ConfigRecord({"envelope": "{}"})}), 99: newer}.items():
        error = coordinator.deliver("site0", Message(content, 2, "query.counts")).error
        assert error.code == Refusal.OTHER_PROTOCOL
        assert re.search(f"protocol {protocol}, and fedsurv .* speaks protocol {PROTOCOL}", error.reason)
        assert consortium.log("site0")[-1]["reason"] == error.reason


def test_a_run_cannot_go_on_with_other_rows(consortium):
    study = consortium.approve(method("cox"))
    ask(consortium, study)
    patients(200, seed=3).to_csv(consortium.tables["site0"], index=False)
    consortium.approve_at("site0", study)
    assert ask(consortium, study) == Refusal.OTHER_RUN
    assert not isinstance(ask(consortium, study, run="b"), Refusal)


def reordered(text):
    age, marker = (line for line in text.splitlines() if line.startswith(("age =", "marker =")))
    return text.replace(f"{age}\n{marker}", f"{marker}\n{age}")


def test_reordering_covariates_does_not_charge_again_unasked(consortium):
    consortium.approve(STUDY)
    again = consortium.new_file(reordered(STUDY).replace('"trial"', '"again"'))
    assert "--redraw" in consortium.approve_at("site0", again, status=2).err


def test_another_roster_with_the_same_names_is_refused_and_uses_nothing_up(consortium):
    study = consortium.approve(method("cox"))
    assert ask(consortium, study, roster="new keys") == Refusal.OTHER_PARTICIPANTS
    assert not isinstance(ask(consortium, study, run="b"), Refusal)


def test_a_damaged_key_is_named(consortium):
    for key in (consortium.homes["site0"] / "link.key", consortium.federation / "authority.key"):
        key.write_text("junk")
    assert "link.key" in cli("fedsurv-site", "run", consortium.homes["site0"], status=2).err
    assert (
        "authority.key" in cli("fedsurv", "federation", "renew", consortium.federation, "site0", status=2).err
    )


def test_a_changed_roster_voids_an_approval(consortium):
    study = consortium.approve(method("cox"))
    cli("fedsurv", "federation", "revoke", consortium.federation, "site2")
    consortium.invite("site0")
    assert ask(consortium, study) == Refusal.OTHER_PARTICIPANTS


def test_two_sites_need_allow_unmasked_at_approval_and_at_each_message(tmp_path):
    pair = Consortium(tmp_path, sites=2)
    assert "allow_unmasked" in pair.approve_at("site0", pair.new_file(method("cox")), status=2).err
    pair.set_policy("allow_unmasked = true")
    study = pair.approve(method("cox"))
    assert not isinstance(ask(pair, study), Refusal)
    pair.set_policy("")
    assert ask(pair, study) == Refusal.POLICY


@pytest.mark.parametrize(
    ("policy", "study", "message"),
    [
        ("", method("syndsurv", generator="paper"), "allow_paper_generator"),
        ("", method("fedavg", min_sites=2), "allow_unmasked"),
        ("", method("syndsurv", delta=1e-4), "lifetime_delta"),
        ('methods = ["cox"]', STUDY, "not among its methods"),
        ("min_cohort = 5000", STUDY, "min_cohort"),
        ("alow_unmasked = true", STUDY, "alow_unmasked: unknown key"),
    ],
)
def test_the_policy_refuses_at_approval(consortium, policy, study, message):
    consortium.set_policy(policy)
    assert message in consortium.approve_at("site0", consortium.new_file(study), status=2).err


def test_withdrawal_takes_effect_at_once_and_refunds_nothing(consortium):
    home = consortium.homes["site0"]
    exact = consortium.approve(method("cox"))
    upload = consortium.approve(STUDY)
    ask(consortium, exact)
    cli("fedsurv-site", "withdraw", home, exact)
    assert ask(consortium, exact) == ask(consortium, upload, run="b") == Refusal.NOT_APPROVED
    assert not list(home.glob("cohorts/*.safetensors"))
    assert "epsilon 1 of 3" in spent(consortium)


def test_withdrawal_does_not_wait_for_a_long_step_whose_reply_then_stays(consortium, monkeypatch):
    study, home = consortium.approve(method("cox")), consortium.homes["site0"]
    coordinator = MockCoordinator(consortium, study).until("query.newton")
    computing, go_on, compute = threading.Event(), threading.Event(), Step.compute

    def slowly(step, site):
        computing.set()
        assert go_on.wait(120)
        return compute(step, site)

    monkeypatch.setattr(Step, "compute", slowly)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(coordinator.ask)
        assert computing.wait(120)
        consortium.start("fedsurv-site", "withdraw", home, study).ends()
        assert not answer.done()
        go_on.set()
        assert answer.result() == Refusal.NOT_APPROVED
    assert [entry["event"] for entry in consortium.log("site0")[-3:]] == ["request", "withdrawn", "refusal"]
    assert not list(home.glob("runs/*/checkpoints"))
    consortium.approve_at("site0", study)
    assert coordinator.ask() == ask(consortium, study) == Refusal.WITHDRAWN
    assert isinstance(ask(consortium, study, run="b"), bytes)


def test_a_policy_that_is_tightened_during_a_run_holds_and_can_be_loosened_again(consortium):
    coordinator = MockCoordinator(consortium, consortium.approve(method("cox"))).until("query.figures")
    consortium.set_policy("min_cell = 200")
    assert coordinator.ask() == Refusal.POLICY
    consortium.set_policy("")
    assert isinstance(coordinator.ask(), bytes)


def test_a_syndsurv_site_gives_nothing_but_its_upload(consortium):
    coordinator = MockCoordinator(consortium, consortium.approve(STUDY))
    assert coordinator.ask(step=1, total=Total(absent=[], content=b"{}")) == Refusal.BAD_REQUEST


def test_renaming_neither_charges_twice_nor_draws_new_noise(consortium):
    study, table = consortium.approve(STUDY), consortium.tables["site0"]
    first = ask(consortium, study)
    assert ask(consortium, study) == first
    pd.read_csv(table).rename(columns={"marker": "crp"}).iloc[::-1, ::-1].to_csv(table, index=False)
    renamed = consortium.new_file(
        STUDY.replace('"trial"', '"again"').replace("marker", "crp") + 'model = "deephit"\n'
    )
    consortium.approve_at("site0", renamed)
    assert ask(consortium, renamed, run="b") == first
    assert "epsilon 1 of 3" in spent(consortium)


def test_new_noise_is_explicit_and_charged_until_the_budget_is_spent(consortium):
    study, table = consortium.approve(STUDY), consortium.tables["site0"]
    uploads = {ask(consortium, study)}
    pd.read_csv(table)[1:].to_csv(table, index=False)
    assert "--redraw" in consortium.approve_at("site0", study, status=2).err
    for run in "bc":
        consortium.approve_at("site0", study, "--redraw")
        uploads.add(ask(consortium, study, run=run))
    assert len(uploads - set(Refusal)) == 3
    assert "lifetime_epsilon is 3" in consortium.approve_at("site0", study, "--redraw", status=2).err
    next(consortium.homes["site0"].glob("ledger/*.json")).unlink()
    assert "restore it" in consortium.approve_at("site0", study, "--redraw", status=1).err


def test_a_crash_after_the_charge_does_not_charge_again(consortium, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    study = consortium.new_file(STUDY)
    with monkeypatch.context() as patch:
        patch.setattr("fedsurv_client.home.approvals.Approvals.grant", full_disk)
        consortium.approve_at("site0", study, status=1)
    assert "sent again" in consortium.approve_at("site0", study).out
    assert "epsilon 1 of 3" in spent(consortium)


def test_two_processes_approving_at_once_charge_once(consortium):
    approve = (
        "approve",
        consortium.homes["site0"],
        consortium.new_file(STUDY),
        consortium.tables["site0"],
        "--yes",
    )
    for process in [consortium.start("fedsurv-site", *approve) for _ in range(3)]:
        process.ends()
    assert "epsilon 1 of 3" in spent(consortium)


def test_the_log_holds_every_request_refusal_and_reply(consortium):
    coordinator = MockCoordinator(consortium, consortium.approve(method("cox")))
    coordinator.advance()
    reply = coordinator.deliver("site0", Message(coordinator.request(), 2, "query.step"))
    coordinator.ask(step=5)
    log = consortium.log("site0")
    assert " ".join(entry["event"] for entry in log) == (
        "created joined approved request reply request reply request refusal"
    )
    assert log[4]["queries"] == ["query.hello"]
    assert (log[6]["bytes"], log[6]["sha256"]) == (len(wire.encode(reply)), wire.fingerprint(reply)[1])
    assert (log[6]["step"], log[6]["queries"], log[6]["unmasked"]) == (1, ["query.levels"], [])
    assert "9 entries" in cli("fedsurv-site", "log", consortium.homes["site0"], "--verify").out
    assert "query.levels" in cli("fedsurv-site", "log", consortium.homes["site0"]).out
    coordinator.until("query.offer").advance()
    assert consortium.log("site0")[-1]["unmasked"] == ["query.offer"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda lines: [lines[0], lines[1].replace("127", "128"), lines[2]],
        lambda lines: [*lines[:2], lines[2].replace("trial", "other")],
        lambda lines: [lines[0], lines[2]],
        lambda lines: lines[:2],
        lambda lines: [],
    ],
)
def test_an_edited_log_is_detected_even_after_more_is_written(consortium, edit):
    study, path = consortium.approve(method("cox")), consortium.homes["site0"] / "audit.jsonl"
    path.write_text("".join(edit(path.read_text().splitlines(keepends=True))))
    for _ in range(2):
        assert (
            "audit.jsonl" in cli("fedsurv-site", "log", consortium.homes["site0"], "--verify", status=1).err
        )
        ask(consortium, study)


def test_a_line_torn_by_a_crash_is_not_damage(consortium):
    study, path = consortium.approve(method("cox")), consortium.homes["site0"] / "audit.jsonl"
    path.write_text(path.read_text() + '{"time": "20')
    ask(consortium, study)
    assert "5 entries" in cli("fedsurv-site", "log", consortium.homes["site0"], "--verify").out
