"""AdFed with four real peer processes and no coordinator."""

import json
import signal
import time
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from consortium import Consortium
from fedsurv import load_model
from fedsurv.protocol.peers import DONE, FETCH, LATEST
from genes import PLANTED, expression_study, samples
from processes import Forked, Process, cli
from support import wait_until

PEERS = 4


class Peers(Consortium):
    def __init__(self, folder, policy="", process=Forked, **settings):
        super().__init__(folder, PEERS, peers=True, frame=samples(800), process=process)
        self.set_policy(policy)
        self.study = self.approve(expression_study(folder, **{"rounds": 40, **settings}))

    def out(self, name):
        return self.folder / f"{name}-out"

    def peer(self, name, *options):
        return self.start(
            "fedsurv-site", "peer", self.homes[name], self.study, "--out", self.out(name), *options
        )

    def all(self, *options):
        return {name: self.peer(name, *options) for name in self.homes}

    def weights(self, name):
        return (self.out(name) / "model/weights.safetensors").read_bytes()

    def steps(self, name):
        return len(list(self.out(name).glob("checkpoints/*.json")))

    def stop_the_aggregator(self, running, after):
        """Freezing a peer stops the run within a step or so. If it is not at its own turn, try again."""
        victim = "site1"
        wait_until(lambda: self.steps(victim) >= after)
        while True:
            running[victim].send_signal(signal.SIGSTOP)
            time.sleep(0.1)
            if max(map(self.steps, self.homes)) % PEERS == 1:
                return victim
            reached = self.steps(victim)
            running[victim].send_signal(signal.SIGCONT)
            wait_until(lambda reached=reached: self.steps(victim) > reached)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    with Peers(tmp_path_factory.mktemp("peers") / "consortium", process=Process) as peers:
        for process in peers.all().values():
            process.ends()
        return peers


def test_every_peer_ends_with_the_same_model_and_sums_were_masked(undisturbed):
    assert len({undisturbed.weights(name) for name in undisturbed.homes}) == 1
    assert set(pd.read_csv(undisturbed.out("site2") / "genes.csv").gene[:10]) >= set(PLANTED[-2:])
    for name in undisturbed.homes:
        replies = [entry for entry in undisturbed.log(name) if entry["event"] == "reply"]
        assert {kind for entry in replies for kind in entry.get("unmasked", ())} - {"query.figures"} == {
            "query.hello",
            "query.offer",
        }
        # It added every fourth step, and handed each total to the next peer.
        assert 20 < Counter(entry["kind"] for entry in replies)[FETCH] < 30
        cli("fedsurv-site", "log", undisturbed.homes[name], "--verify")


def test_the_reported_traffic_is_what_the_peers_logs_show(undisturbed):
    names = list(undisturbed.homes)
    log = pd.concat(pd.DataFrame(undisturbed.log(name)).assign(site=name) for name in names)
    log = log[log.event.isin(["request", "reply"]) & (log.kind != DONE)]
    crossing = log[log.site != log.peer]
    is_reply = crossing.event == "reply"
    sent = crossing.bytes.groupby(crossing.site.where(is_reply, crossing.peer).to_numpy()).sum()
    received = crossing.bytes.groupby(crossing.peer.where(is_reply, crossing.site).to_numpy()).sum()
    replies = log[log.event == "reply"]
    trips = replies.site.where(replies.kind != FETCH, replies.peer).value_counts()

    reports = [json.loads((undisturbed.out(name) / "results.json").read_text()) for name in names]
    traffic = reports[0]["traffic"]
    assert all(report["traffic"] == traffic for report in reports)
    assert traffic["round_trips"] == pytest.approx(trips.max(), abs=1)
    assert traffic["bytes_sent"] == pytest.approx(sent[trips.idxmax()], rel=0.02)
    assert traffic["bytes_received"] == pytest.approx(received[trips.idxmax()], rel=0.02)


def test_a_masked_run_waits_for_its_killed_aggregator(undisturbed, tmp_path):
    with Peers(tmp_path) as peers:
        running = peers.all()
        victim = peers.stop_the_aggregator(running, after=10)
        running[victim].crash()
        running["site0"].says(f"Peer {victim!r} disconnected")
        assert all(running[name].poll() is None for name in running if name != victim)
        running[victim] = peers.peer(victim)
        for name, process in running.items():
            process.ends()
            assert peers.weights(name) == undisturbed.weights(name)


@pytest.mark.parametrize("returns", [False, True])
def test_unmasked_peers_go_on_without_a_dead_aggregator_which_can_rejoin(tmp_path, returns):
    with Peers(tmp_path, "allow_unmasked = true", min_sites=3, rounds=80 if returns else 15) as peers:
        running = peers.all("--deadline", 4)
        victim = peers.stop_the_aggregator(running, after=10)
        running.pop(victim).crash()
        running["site0"].says("the turn passes on")
        if returns:
            running[victim] = peers.peer(victim, "--deadline", 4)
        for process in running.values():
            process.ends()
        assert len({peers.weights(name) for name in running}) == 1
        results = json.loads((peers.out("site0") / "results.json").read_text())
        first, site = results["sites"][:2]
        assert (site["missing_from_step"] is None) == returns
        missed = first["sent"]["query.descent"]["messages"] - site["sent"]["query.descent"]["messages"]
        assert any(f"missed {missed} steps" in notice for notice in results["notices"]) == (
            returns and missed > 0
        )


def test_a_slow_peer_does_not_hold_up_the_asynchronous_mode(undisturbed, tmp_path):
    def has_answered_the_search(name):
        return any(
            entry["event"] == "reply" and entry.get("step") == 5 and "queries" in entry
            for entry in peers.log(name)
        )

    with Peers(tmp_path, "allow_unmasked = true", asynchronous=True) as peers:
        running = peers.all()
        wait_until(lambda: peers.steps("site3") >= 5)
        running["site1"].send_signal(signal.SIGSTOP)
        # All 39 free rounds of the cross-validation, while the peer that adds their last does nothing.
        wait_until(lambda: has_answered_the_search("site2"))
        assert not has_answered_the_search("site1")
        assert any(entry["event"] == "reply" and entry["kind"] == LATEST for entry in peers.log("site3"))
        running["site1"].send_signal(signal.SIGCONT)
        for process in reversed(running.values()):
            process.ends()
        assert len({peers.weights(name) for name in running}) == 1
    ours, theirs = (load_model(each.out("site0") / "model").weights["coef"] for each in (peers, undisturbed))
    assert np.corrcoef(ours, theirs)[0, 1] > 0.95


def test_every_peer_stops_with_the_cause_if_the_counts_allow_no_fit(tmp_path):
    with Consortium(tmp_path, peers=True, frame=samples(90).assign(status="alive"), process=Forked) as peers:
        study = peers.approve(expression_study(tmp_path))
        running = [
            peers.start("fedsurv-site", "peer", home, study, "--out", f"{home}-out")
            for home in peers.homes.values()
        ]
        for process in running:
            assert "no site has an event" in process.ends(2)


def test_the_asynchronous_mode_needs_allow_unmasked(undisturbed):
    study = undisturbed.new_file(expression_study(undisturbed.folder, asynchronous=True))
    assert "allow_unmasked" in undisturbed.approve_at("site0", study, status=2).err
    assert (
        "no coordinator"
        in cli("fedsurv", "run", undisturbed.federation, study, "--out", study.with_name("x"), status=2).err
    )


def test_simulate_gives_the_same_model_with_real_peers(tmp_path):
    (tmp_path / "study.toml").write_text(expression_study(tmp_path, model="cox", rounds=10))
    samples(300).to_csv(tmp_path / "table.csv", index=False)
    simulate = (
        "fedsurv",
        "simulate",
        tmp_path / "study.toml",
        tmp_path / "table.csv",
        "--sites",
        3,
        "--test-fraction",
        0,
    )
    cli(*simulate, "--out", tmp_path / "local")
    cli(*simulate, "--out", tmp_path / "real", "--network")
    assert (tmp_path / "real/genes.csv").read_text() == (tmp_path / "local/genes.csv").read_text()
