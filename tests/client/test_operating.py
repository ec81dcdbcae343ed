"""What an officer decides and files, and a home that is damaged, full or killed."""

import errno
import getpass
import json
import os
import shutil
import subprocess
import sys
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from consortium import Consortium, method
from fedsurv.coordination.exchange import Exchange, NoReply
from fedsurv.errors import InputError
from fedsurv.models import gradient_learner_for
from fedsurv.progress import progress_bars
from fedsurv.protocol.refusals import Refusal
from fedsurv.study import load_study
from fedsurv.study.about import About
from fedsurv.study.models import MODELS
from fedsurv_client.home.home import Home
from fedsurv_client.home.policy import Policy
from mock_coordinator import MockCoordinator
from processes import cli
from support import ROOT, STUDY, user_environment

ABOUT = """[about]
purpose = "Does <b>stage</b> matter?"
responsible = "The trial office"
expires = 2999-12-31

[outcome]"""
COX = method("cox").replace("[outcome]", ABOUT)


def site(consortium, command, *arguments, **options):
    return cli("fedsurv-site", command, consortium.homes["site0"], *arguments, **options)


def leftovers(home):
    return [*home.glob("cohorts/*"), *home.rglob(".*.partial")]


def test_the_approval_is_in_plain_words(consortium):
    exact, noisy = (
        " ".join(consortium.approve_at("site0", consortium.new_file(text)).out.split())
        for text in (COX, STUDY)
    )
    for part in (
        "Responsible: The trial office",
        "Ethics approval: not stated",
        "'status' is 'dead'",
        "is weaker",
        "also after a withdrawal",
    ):
        assert part in exact
    assert "at most 74% sure" in noisy  # e / (1 + e), rounded up


def test_the_record_has_each_decision_what_left_and_the_logs_hash(consortium, tmp_path):
    study = consortium.new_file(COX)
    site(consortium, "approve", study, consortium.tables["site0"], typed="n\n", status=1)
    site(consortium, "decline", study, "--reason", "No ethics vote yet", "--by", "The data office")
    for name in consortium.homes:
        consortium.approve_at(name, study, "--by", "The officer <on duty>")
    MockCoordinator(consortium, study).adder.run()
    site(consortium, "withdraw", "trial")
    decided = [(entry["event"], entry["by"]) for entry in consortium.log("site0") if "by" in entry]
    assert decided == [
        ("declined", getpass.getuser()),
        ("declined", "The data office"),
        ("approved", "The officer <on duty>"),
        ("withdrawn", getpass.getuser()),
    ]

    site(consortium, "record", "trial", "--out", tmp_path / "record.html")
    page = (tmp_path / "record.html").read_text()
    replies = [entry for entry in consortium.log("site0") if entry["event"] == "reply"]
    for part in (
        "The officer &lt;on duty&gt;",
        "Does &lt;b&gt;stage",
        "No ethics vote yet",
        "Withdrawn",
        f"Replies: {len(replies)}, with {sum(each['bytes'] for each in replies):,} bytes",
        "The Cox log-likelihood, score and information</td><td>yes",
        site(consortium, "log", "--verify").out.split()[-1],
    ):
        assert part in page
    shown = next(consortium.homes["site0"].glob("decisions/*"))
    shown.write_text(shown.read_text().replace("trial office", "board"))
    assert shown.name in site(consortium, "record", "trial", "--out", tmp_path / "other.html", status=1).err


def test_an_approval_ends_when_its_study_expires(consortium, monkeypatch):
    past = consortium.new_file(COX.replace("2999", "2001"))
    assert "expired after 2001-12-31" in consortium.approve_at("site0", past, status=2).err
    coordinator = MockCoordinator(consortium, consortium.approve(COX)).until("query.newton")
    assert not About(expires=date.today().replace(year=2996)).has_expired
    monkeypatch.setattr(About, "has_expired", True)
    assert coordinator.ask() == Refusal.EXPIRED
    site(consortium, "status", status=1)
    assert consortium.log("site0")[-1]["event"] == "expired"
    assert not leftovers(consortium.homes["site0"]) + list(
        consortium.homes["site0"].glob("runs/*/checkpoints")
    )


def test_text_about_a_study_cannot_steer_a_terminal(study_file):
    study_file.write_text(COX.replace("<b>", "\\u001b[2J"))
    with pytest.raises(InputError, match=r"about\.purpose: it holds a character"):
        load_study(study_file)


@pytest.mark.parametrize("name", ["cox", "fedavg", "adfed", "syndsurv-joint"])
def test_preview_shows_a_sites_own_sums_before_approval(consortium, tmp_path, name):
    before = consortium.log("site0")
    table = consortium.tables["site0"]
    site(consortium, "preview", consortium.new_file(method(name)), table, "--out", tmp_path / "own.csv")
    shares = pd.read_csv(tmp_path / "own.csv")
    kind = {"cox": "query.newton", "fedavg": "train", "adfed": "query.descent"}.get(name, "query.noisy")
    assert shares[shares["query"] == kind].masked.unique().tolist() == [True]
    assert consortium.log("site0") == before
    if name == "cox":
        frame = pd.read_csv(table)
        events = shares[(shares["query"] == "query.counts") & shares.part.str.endswith(".events")]
        assert events.value.sum() == ((frame.status == "dead") & (frame.days <= 3000)).sum()


def test_the_log_names_the_study_sums_up_runs_and_streams(consortium):
    coordinator = MockCoordinator(consortium, consortium.approve(COX))
    follower = consortium.start("fedsurv-site", "log", consortium.homes["site0"], "--json", "--follow")
    follower.says('"approved"')
    coordinator.until("query.newton")
    follower.says("query.moments")
    assert {json.loads(line).get("study") for line in follower.output.splitlines()[2:]} == {"trial"}
    summary = site(consortium, "log", "--runs").out
    assert summary.startswith("Run aaaaaaaaaaaa of 'trial'")
    assert "1  query.hello, not masked" in summary


def test_joining_another_federation_asks_first(consortium, tmp_path):
    other, request, invitation = tmp_path / "other", consortium.new_file(), consortium.new_file()
    site(consortium, "init", "--name", "site0", "--out", request)
    cli("fedsurv", "federation", "init", other, "--address", "127.0.0.1:1")
    cli("fedsurv", "federation", "enrol", other, request)
    cli("fedsurv", "federation", "invite", other, "site0", "--out", invitation)
    assert "another federation" in site(consortium, "join", invitation, typed="n\n", status=1).out
    assert Home(consortium.homes["site0"]).invitation.address.endswith(str(consortium.port))
    assert "127.0.0.1:1." in site(consortium, "join", invitation, typed="y\n").out


KILLED_AT = """
import os, sys
from fedsurv_client.cli import main
left, sync = int(sys.argv.pop(1)), os.fsync
def fsync(descriptor):
    global left
    left -= 1
    return sync(descriptor) if left else os._exit(9)
os.fsync = fsync
main()
"""


@pytest.mark.parametrize("write", [5, 8])
def test_no_row_outlives_a_kill_during_approval(consortium, write):
    home, study = consortium.homes["site0"], consortium.new_file(COX)
    approve = ["approve", home, study, consortium.tables["site0"], "--yes"]
    assert subprocess.run([sys.executable, "-c", KILLED_AT, str(write), *approve]).returncode == 9
    assert leftovers(home)
    site(consortium, "withdraw", study, status=2)
    assert not leftovers(home)


def test_no_row_outlives_a_disk_that_fills_at_any_write(consortium, monkeypatch):
    home, study, sync = consortium.homes["site0"], consortium.new_file(COX), os.fsync
    for allowed in range(40):
        writes = iter(range(allowed))

        def fsync(descriptor, writes=writes):
            if next(writes, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            sync(descriptor)

        monkeypatch.setattr(os, "fsync", fsync)
        assert "No space left" in consortium.approve_at("site0", study, status=1).err
        if list(home.glob("approvals/*.json")):
            break
        assert not leftovers(home)
    assert 5 < allowed < 39


def test_a_killed_writers_file_goes_with_the_next_attempt(study_file, tmp_path):
    out = tmp_path / "request"
    init = ["init", tmp_path / "home", "--name", "a", "--out", out]
    cli("fedsurv-site", *init)
    out.unlink()
    subprocess.run([sys.executable, "-c", KILLED_AT, "1", *init])
    assert list(tmp_path.glob(".*.partial"))
    cli("fedsurv-site", *init)
    assert not list(tmp_path.glob(".*.partial"))


def test_a_policy_that_is_cut_short_anywhere_is_refused(consortium):
    home, whole = Home(consortium.homes["site0"]), Policy(lifetime_epsilon=0.5).to_toml().rstrip()
    study = consortium.approve(COX)
    for length in range(len(whole)):
        (home.path / "policy.toml").write_text(whole[:length])
        with pytest.raises(InputError, match="fedsurv-site policy"):
            home.policy  # noqa: B018
    assert MockCoordinator(consortium, study).ask() == Refusal.STORAGE
    site(consortium, "withdraw", study)
    (home.path / "policy.toml").write_text(cli("fedsurv-site", "policy").out)
    assert home.policy == Policy()


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """With a finished run, an upload, and an approval that is not used yet."""
    consortium = Consortium(tmp_path_factory.mktemp("used"))
    MockCoordinator(consortium, consortium.approve(COX)).adder.run()
    consortium.approve_at("site0", consortium.new_file(STUDY.replace('"trial"', '"upload"')))
    consortium.approve_at("site0", consortium.new_file(COX.replace('"trial"', '"other"')))
    return consortium


@pytest.mark.parametrize(
    "pattern",
    [
        *("site.json", "invitation.json", "link.key", "mask.key", "audit.jsonl", "audit-end.json"),
        *(
            "ledger/*",
            "approvals/*",
            "cohorts/*",
            "history/*.json",
            "history/*.patients",
            "history/key",
            "runs/*/state.json",
        ),
    ],
)
@pytest.mark.parametrize("content", ["", "{junk"])
def test_a_damaged_file_is_named_and_does_not_block_withdrawal(used, tmp_path, pattern, content):
    home = shutil.copytree(used.homes["site0"], tmp_path / "home")
    unwanted = [
        path for path in home.glob(pattern) if pattern != "approvals/*" or '"upload"' in path.read_text()
    ]
    unwanted[0].write_text(content)
    assert unwanted[0].name in cli("fedsurv-site", "doctor", home, status=1).out
    assert "'other'" in cli("fedsurv-site", "status", home, status=1).out
    cli("fedsurv-site", "withdraw", home, "other", status=int(pattern.startswith("audit")))
    assert not leftovers(home)
    assert len(list(home.glob("approvals/*"))) == 2


def test_a_damaged_approval_answers_nothing_and_can_be_withdrawn_or_given_again(consortium):
    study, home = consortium.approve(COX), consortium.homes["site0"]
    [approval] = home.glob("approvals/*")
    approval.write_text("")
    assert MockCoordinator(consortium, study).ask() == Refusal.STORAGE
    consortium.approve_at("site0", study)
    assert isinstance(MockCoordinator(consortium, study).ask(), bytes)
    approval.write_text("")
    assert "a damaged approval" in site(consortium, "withdraw", study).out
    assert not leftovers(home)


@pytest.mark.parametrize("pattern", ["approvals/*", "runs/*/state.json"])
def test_a_file_that_cannot_be_opened_for_a_while_loses_nothing(consortium, monkeypatch, pattern):
    home = consortium.homes["site0"]
    coordinator = MockCoordinator(consortium, consortium.approve(COX))
    coordinator.advance()
    coordinator.advance()
    [closed], kept = home.glob(pattern), {*home.glob("cohorts/*"), *home.glob("runs/*/checkpoints/*")}
    consortium.approve_at("site0", consortium.new_file(COX.replace('"trial"', '"other"')))

    def read_text(path, read=Path.read_text, **options):
        if path == closed:
            raise PermissionError(errno.EACCES, "Permission denied")
        return read(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_text", read_text)
        assert f"{closed}: Permission denied. Check its owner" in site(consortium, "doctor", status=1).out
        assert coordinator.ask() == Refusal.STORAGE
        site(consortium, "withdraw", "other")
    assert {*home.glob("cohorts/*"), *home.glob("runs/*/checkpoints/*")} == kept
    assert isinstance(coordinator.ask(), bytes)


@pytest.mark.parametrize("name", ["approvals", "cohorts", "history", "decisions", "mask.key", "run.lock"])
def test_what_another_account_owns_is_named_and_not_taken_for_empty(used, tmp_path, monkeypatch, name):
    home = shutil.copytree(used.homes["site0"], tmp_path / "home")
    (home / "run.lock").touch()
    closed, kept, listing = home / name, leftovers(home), Path.iterdir

    def iterdir(path):
        if path == closed:
            raise PermissionError(errno.EACCES, "Permission denied")
        return listing(path)

    monkeypatch.setattr(Path, "iterdir", iterdir)
    monkeypatch.setattr(os, "access", lambda path, _: path != closed)
    found = cli("fedsurv-site", "doctor", home, status=1).out
    assert f"may not use {closed}." in found
    assert "damaged" not in found
    assert str(closed) in cli("fedsurv-site", "status", home, status=1).err
    if name == "approvals":
        assert "Permission denied" in cli("fedsurv-site", "withdraw", home, "other", status=1).err
    if name == "cohorts":
        assert "withdrawn, but its rows" in cli("fedsurv-site", "withdraw", home, "other", status=1).err
        assert "withdrawn" in cli("fedsurv-site", "log", home).out
    assert kept
    assert leftovers(home) == kept


def test_root_only_reads_the_log_of_another_accounts_home(consortium, monkeypatch):
    home = consortium.homes["site0"]
    for folder in (home, consortium.federation) if os.geteuid() == 0 else ():
        os.chown(folder, 4242, -1)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    before = set(home.iterdir())
    assert "sudo -u" in site(consortium, "status", status=2).err
    assert "sudo -u" in cli("fedsurv", "federation", "list", consortium.federation, status=2).err
    assert "joined" in site(consortium, "log").out
    assert set(home.iterdir()) == before


def test_a_file_system_without_locks_leaves_no_marker(consortium, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", unsupported)
    assert "without locks" in site(consortium, "withdraw", "trial", status=1).err
    monkeypatch.undo()
    site(consortium, "withdraw", "trial", status=2)


def wide(name, levels=500, columns=6):
    covariates = "".join(f"c{at} = {{ levels = {list(range(levels))} }}\n" for at in range(columns))
    return method(name).replace("[method]", f"{covariates}\n[method]")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (wide("cox"), "2,999 terms would need a reply of 274 MB"),
        (wide("syndsurv"), "terms would need a reply"),
        (STUDY.replace("max_time = 3000", "max_time = 1e308"), "outcome.max_time"),
        (STUDY.replace("[0, 60]", "[-1e308, 1e308]"), "covariates.marker.range"),
    ],
    ids=["cox", "upload", "time", "range"],
)
def test_a_study_past_a_limit_is_refused_when_it_is_read(study_file, table_file, text, message):
    study_file.write_text(text)
    assert message in cli("fedsurv-site", "check", study_file, table_file, status=2).err


@pytest.mark.parametrize("model", [name for name, entry in MODELS.items() if entry.rates])
def test_the_stated_weights_per_term_bound_each_model(model):
    learner, edges = gradient_learner_for(model), np.arange(75.0)
    few, more = (sum(each.size for each in learner.initial_weights(n, edges, 0).values()) for n in (5, 6))
    assert 0.9 * MODELS[model].weights_per_term <= more - few <= MODELS[model].weights_per_term


def test_min_sites_above_the_sites_is_refused_by_every_command(consortium, table_file, tmp_path):
    study, out = consortium.new_file(method("syndsurv", min_sites=4)), ("--out", tmp_path / "out")
    for done in (
        consortium.approve_at("site0", study, status=2),
        cli("fedsurv", "run", consortium.federation, study, *out, status=2),
        cli("fedsurv", "simulate", study, table_file, "--sites", 3, *out, status=2),
    ):
        assert "min_sites is 4, but the number of sites is 3" in done.err


def test_a_message_lives_until_the_deadline(consortium):
    coordinator, sent = MockCoordinator(consortium, consortium.new_file(COX)), []
    grid = SimpleNamespace(send_and_receive=lambda messages, timeout: sent.extend(messages) or ())
    week = 7 * 24 * 3600
    with pytest.raises(NoReply):
        list(Exchange(grid, {"site0": 2}, ["site0"], 1, week).replies(coordinator.request(), bool))
    assert sent[0].metadata.ttl >= week


def test_progress_is_plain_lines_where_there_is_no_terminal(capsys):
    with progress_bars() as progress:
        for done in range(2001):
            progress("Rounds", done, 2000)
    lines = capsys.readouterr().err.splitlines()
    assert (lines[0], lines[-1]) == ("Rounds: 0 of 2,000", "Rounds: 2,000 of 2,000")
    assert len(lines) < 20


def test_the_services_restart_and_no_folder_shares_a_home():
    unit = (ROOT / "deploy/coordinator/fedsurv@.service").read_text().splitlines()
    assert {"Restart=on-failure", "RestartPreventExitStatus=2"} <= set(unit)
    for file in ROOT.glob("deploy/*/compose.yaml"):
        assert not [line for line in file.read_text().splitlines() if line.startswith(("name:", "volumes:"))]
    assert "HTTPS_PROXY" in (ROOT / "deploy/site/compose.yaml").read_text()


SLIM = """
import sys
from importlib.machinery import PathFinder
lacking, find = sys.argv.pop(1).split(), PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in lacking else find(name, *rest)
from fedsurv_client.cli import main
main()
"""


def test_a_site_works_without_the_libraries_that_the_slim_image_lacks(consortium, tmp_path):
    listing = [sys.executable, ROOT / "docker/slim.py", "--lacking"]
    slim = [sys.executable, "-c", SLIM, subprocess.check_output(listing, text=True)]

    def run(command, *arguments):
        return subprocess.run(
            [*slim, command, consortium.homes["site0"], *arguments], capture_output=True, text=True
        )

    table = consortium.tables["site0"]
    refused = run("approve", consortium.new_file(method("fedavg", model="deephit")), table, "--yes")
    assert "needs torch" in refused.stderr
    assert "localhost/fedsurv-site," in refused.stderr
    consortium.site("site1"), consortium.site("site2")
    with subprocess.Popen([*slim, "run", consortium.homes["site0"]], env=user_environment()) as process:
        try:
            for name in ("cox", "syndsurv-joint"):
                study = consortium.approve(method(name))
                consortium.coordinator(study, tmp_path / name).ends()
        finally:
            process.kill()
    assert run("record", "trial", "--out", tmp_path / "record.html").returncode == 0
