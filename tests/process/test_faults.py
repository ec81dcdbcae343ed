"""Runs that are disturbed half way must end with the very weights of an undisturbed one."""

import json

import psutil
import pytest

from consortium import Consortium, method
from processes import cli
from relay import Relay
from support import wait_until

# FedAdam, because its strategy has state that a resumed run must get back.
STUDY = method("fedadam", rounds=100)


def weights(out):
    return (out / "model/weights.safetensors").read_bytes()


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    with Consortium(folder / "consortium") as consortium:
        consortium.sites()
        consortium.coordinator(consortium.approve(STUDY), folder / "out").ends()
    assert json.loads((folder / "out/results.json").read_text())["validation"]["rows"] == "held out"
    return weights(folder / "out")


@pytest.fixture
def out(tmp_path, consortium, undisturbed):
    yield tmp_path / "out"
    assert weights(tmp_path / "out") == undisturbed
    for name, home in consortium.homes.items():
        cli("fedsurv-site", "log", home, "--verify")
        replies = {
            (entry["step"], entry["sha256"]) for entry in consortium.log(name) if entry["event"] == "reply"
        }
        assert len(replies) == len({step for step, _ in replies}), "a mask covered two different values"


def reach(step, out):
    wait_until((out / f"checkpoints/{step:06}.json").exists)


def test_a_site_is_killed_and_restarted(consortium, out):
    sites, coordinator = consortium.sites(), consortium.coordinator(consortium.approve(STUDY), out)
    reach(10, out)
    sites["site1"].crash()
    coordinator.says("Site 'site1' disconnected")
    assert coordinator.poll() is None
    consortium.site("site1")
    coordinator.ends()


def test_the_coordinator_is_killed_and_resumed(consortium, out):
    study = consortium.approve(STUDY)
    consortium.sites()
    for step in (10, 25):
        coordinator = consortium.coordinator(study, out, "--resume")
        reach(step, out)
        coordinator.crash()
    assert not (out / "results.json").exists()
    consortium.coordinator(study, out, "--resume").ends()


def test_a_connection_stalls_silently(consortium, out):
    with Relay(consortium.port) as relay:
        consortium.site("site0", "--proxy", relay.url), consortium.site("site1"), consortium.site("site2")
        coordinator = consortium.coordinator(consortium.approve(STUDY), out)
        reach(10, out)
        relay.stall()
        coordinator.ends()
        assert relay.tunnels >= 2


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs Linux")
@pytest.mark.parametrize("party", ["site", "coordinator"])
def test_a_disk_fills_up(consortium, out, party):
    study = consortium.approve(STUDY)
    sites, coordinator = consortium.sites(), consortium.coordinator(study, out)
    reach(10, out)
    # The site's limit falls inside a later line of its log.
    limit = (consortium.homes["site2"] / "audit.jsonl").stat().st_size + 3000 if party == "site" else 100
    limited = psutil.Process((sites["site2"] if party == "site" else coordinator).pid)
    limited.rlimit(psutil.RLIMIT_FSIZE, (limit, psutil.RLIM_INFINITY))
    output = coordinator.ends(1)
    assert "--resume" in output
    if party == "site":
        assert "'site2' refused: it could not read or write its own records" in output
        sites["site2"].says("File too large")
        limited.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))
    else:
        assert "File too large" in output
    consortium.coordinator(study, out, "--resume").ends()
