"""Private synthesis with real processes: parties that are killed, and sites without a line."""

import hashlib
import json

import pandas as pd
import pytest

from consortium import Consortium, method
from processes import cli
from support import STUDY, wait_until


def test_kills_during_a_joint_run_cost_one_charge_and_no_new_noise(consortium, tmp_path):
    study, out = consortium.approve(method("syndsurv-joint")), tmp_path / "out"

    def shares(name):
        return [entry for entry in consortium.log(name) if entry["event"] == "reply" and entry["step"]]

    sites = consortium.sites()
    coordinator = consortium.coordinator(study, out)
    wait_until(lambda: shares("site0"))
    coordinator.crash()
    sites["site0"].crash()
    consortium.site("site0")
    consortium.coordinator(study, out, "--resume").ends()

    assert (out / "statistics.json").exists()
    for name, home in consortium.homes.items():
        assert "Spent: epsilon 1 of 3" in cli("fedsurv-site", "budget", home).out
        sent = {(entry["step"], entry["sha256"]) for entry in shares(name)}
        assert len(sent) == len({step for step, _ in sent}), "a step was answered with two noises"


def export(consortium, name, study, status=0):
    file = consortium.new_file()
    done = cli("fedsurv-site", "export", consortium.homes[name], study, "--out", file, status=status)
    return done.err if status else file


def receive(consortium, study, out, *files, status=0):
    return cli("fedsurv", "receive", consortium.federation, study, *files, "--out", out, status=status)


def test_files_alone_make_a_run_in_a_federation_without_an_address(tmp_path):
    consortium, out = Consortium(tmp_path / "consortium", peers=True), tmp_path / "out"
    study = consortium.approve(STUDY)
    files = [export(consortium, name, study) for name in consortium.homes]
    assert "no upload yet from 'site2'" in receive(consortium, study, out, *files[:2], status=2).err
    receive(consortium, study, out, files[2], files[0])
    assert json.loads((out / "results.json").read_text())["transport"] == "files"
    assert "is finished" in receive(consortium, study, out, *files).out

    cli("fedsurv-site", "preview", consortium.homes["site1"], study, "--out", tmp_path / "own.csv")
    rows = pd.read_csv(out / "synthetic.csv", index_col="site").loc["site1"].reset_index(drop=True)
    pd.testing.assert_frame_equal(rows, pd.read_csv(tmp_path / "own.csv"))
    logged = consortium.log("site1")[-1]
    assert (logged["event"], logged["sha256"]) == (
        "exported",
        hashlib.sha256(files[1].read_bytes()).hexdigest(),
    )
    assert "Spent: epsilon 1 of 3" in cli("fedsurv-site", "budget", consortium.homes["site1"]).out


def test_a_file_joins_the_uploads_that_come_by_the_link(consortium, tmp_path):
    study, out = consortium.approve(STUDY), tmp_path / "out"
    receive(consortium, study, out, export(consortium, "site0", study), status=2)
    consortium.site("site1"), consortium.site("site2")
    consortium.coordinator(study, out, "--resume").ends()
    assert set(pd.read_csv(out / "synthetic.csv").site) == set(consortium.homes)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace("true", "false", 1), "was changed since"),
        (lambda text: text.replace('"site0"', '"site1"'), "not signed by the site 'site1'"),
        (lambda text: text.replace('"site0"', '"other"'), "not in the federation"),
        (lambda text: text[:5000], "Give the whole file"),
    ],
)
def test_a_changed_file_is_refused_and_nothing_is_written(consortium, tmp_path, edit, message):
    study = consortium.new_file(STUDY)
    consortium.approve_at("site0", study)
    file = consortium.new_file(edit(export(consortium, "site0", study).read_text()))
    assert message in receive(consortium, study, tmp_path / "out", file, status=2).err
    assert not (tmp_path / "out").exists()


def test_a_file_holds_for_one_study_one_roster_and_one_draw(consortium, tmp_path):
    study, out = consortium.new_file(STUDY), tmp_path / "out"
    assert "approve" in export(consortium, "site0", study, status=2)
    consortium.approve_at("site0", study)
    file = export(consortium, "site0", study)
    other = consortium.new_file(method("syndsurv", epsilon=2.0))
    assert "the very study" in receive(consortium, other, out, file, status=2).err
    consortium.approve_at("site0", study, "--redraw")
    assert (
        "two different"
        in receive(consortium, study, out, file, export(consortium, "site0", study), status=2).err
    )
    consortium.set_policy('methods = ["cox"]', ["site0"])
    assert "not among its methods" in export(consortium, "site0", study, status=2)
    cli("fedsurv", "federation", "revoke", consortium.federation, "site2")
    assert "another roster" in receive(consortium, study, out, file, status=2).err
    consortium.invite("site0")
    assert "roster has changed" in export(consortium, "site0", study, status=2)
