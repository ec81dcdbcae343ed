"""The hospital link, with real TLS on loopback."""

import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import grpc
import numpy as np
import psutil
import pytest
from flwr.app import Message, RecordDict

from fedsurv.coordination.job import Job
from fedsurv.errors import FedsurvError
from fedsurv.link.channel import METHOD, SERVICE
from fedsurv.link.dialler import LinkError, answer_requests
from fedsurv.link.keys import Credentials, new_key
from fedsurv.link.listener import LinkGrid
from fedsurv.protocol.messages import FINAL
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.refusals import Refusal
from fedsurv_server.app import run_job
from fedsurv_server.federation.certificates import Authority
from fedsurv_server.simulation.processes import site_processes
from fedsurv_server.simulation.simulate import cast, federate
from support import BIN, dealt, patients, study_with, wait_until

DAY = timedelta(days=1)


@pytest.mark.parametrize("model", ["cox", "deephit"])
def test_the_link_gives_the_same_weights_as_one_process(model):
    study = study_with(model=model, rounds=4, missing="impute")
    sites = dealt(study, patients(900).assign(marker=lambda frame: frame.marker.mask(frame.index % 10 == 0)))
    linked = federate(study, sites, seed=7, network=True).findings.fit.model.weights
    local = federate(study, sites, seed=7).findings.fit.model.weights
    assert linked.keys() == local.keys()
    for name in local:
        np.testing.assert_array_equal(linked[name], local[name])


def has_ended(process):
    """Its parent may or may not have collected its status yet."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_syndsurv_site_sends_one_reply_and_goes_offline_before_the_fit():
    study, offline = study_with("syndsurv"), []

    def progress(stage, done, total):
        if (stage, done) == ("Fitting", 0):
            offline.append(wait_until(lambda: all(map(has_ended, sites))))

    before = set(psutil.Process().children())
    with site_processes(cast(study, dealt(study, patients(300)))) as grid:
        sites = set(psutil.Process().children()) - before
        traffic = run_job(Job(Plan(study=study), list(grid.names.values()), progress=progress), grid).traffic
    assert len(sites) == 3
    assert offline
    for sent in traffic.replies.values():
        assert {kind.kind: each.messages for kind, each in sent.items()} == {"query.upload": 1}


def test_a_site_process_that_dies_ends_the_run():
    study = study_with(rounds=100_000)
    before = set(psutil.Process().children())
    with site_processes(cast(study, dealt(study, patients(90)))) as grid:
        (set(psutil.Process().children()) - before).pop().kill()
        with pytest.raises(FedsurvError, match=r"process of site 'site\d' ended"):
            run_job(Job(Plan(study=study), list(grid.names.values())), grid)


@pytest.fixture
def link():
    authority, keys = Authority.create(DAY), {name: new_key() for name in ("a", "b", "stranger")}
    certificates = {name: authority.certify_site(key.public_key(), DAY) for name, key in keys.items()}
    held = {name: Credentials.of(authority.certificate, certificates[name], keys[name]) for name in keys}
    held["coordinator"] = authority.coordinator_credentials("127.0.0.1", DAY)
    roster = {certificates[name]: name for name in "ab"}
    with ThreadPoolExecutor() as pool, LinkGrid("ab", "127.0.0.1:0", held["coordinator"], roster.get) as grid:
        yield SimpleNamespace(
            grid=grid, address=f"127.0.0.1:{grid.port}", held=held, pool=pool, roster=roster
        )


def echo(message):
    return Message(message.content, reply_to=message)


def last_request_to(grid, name):
    [node] = [node for node, known in grid.names.items() if known == name]
    return Message(RecordDict(), node, "query.step", group_id=FINAL)


def test_an_enrolled_site_is_served(link):
    site = link.pool.submit(answer_requests, link.address, link.held["a"], echo)
    [reply] = link.grid.send_and_receive([last_request_to(link.grid, "a")], timeout=30)
    assert reply.has_content()
    assert site.result(30) is None


def test_a_client_without_a_certificate_or_without_tls_is_refused(link):
    link.grid.push_messages([last_request_to(link.grid, "a")])
    tls = grpc.ssl_channel_credentials(link.held["a"].authority.encode())
    direct = [("grpc.enable_http_proxy", 0)]
    for channel in (
        grpc.secure_channel(link.address, tls, direct),
        grpc.insecure_channel(link.address, direct),
    ):
        with channel, pytest.raises(grpc.RpcError) as refused:
            next(channel.stream_stream(f"/{SERVICE}/{METHOD}")(iter([]), timeout=30))
        assert refused.value.code() == grpc.StatusCode.UNAVAILABLE


def test_another_authoritys_certificate_is_refused_even_if_it_is_on_the_roster(link):
    other, key = Authority.create(DAY), new_key()
    certificate = other.certify_site(key.public_key(), DAY)
    link.roster[certificate] = "a"
    own = Credentials.of(other.certificate, certificate, key)
    link.grid.push_messages([last_request_to(link.grid, "a")])
    with pytest.raises(LinkError) as refused:
        answer_requests(
            link.address, Credentials(link.held["a"].authority, own.certificate, own.private_key), pytest.fail
        )
    assert refused.value.status == grpc.StatusCode.UNAVAILABLE


def test_a_certificate_that_is_not_on_the_roster_is_refused(link):
    with pytest.raises(LinkError, match="not on the roster"):
        answer_requests(link.address, link.held["stranger"], pytest.fail)


def test_a_site_cannot_pose_as_the_coordinator(link):
    with LinkGrid("ab", "127.0.0.1:0", link.held["b"], link.roster.get) as impostor:
        impostor.push_messages([last_request_to(impostor, "a")])
        with pytest.raises(LinkError):
            answer_requests(f"127.0.0.1:{impostor.port}", link.held["a"], pytest.fail)


def test_a_site_cannot_answer_as_another(link):
    def as_b(message):
        reply = echo(message)
        reply.metadata.__dict__["_src_node_id"] += 1
        return reply

    link.pool.submit(answer_requests, link.address, link.held["a"], as_b)
    [reply] = link.grid.send_and_receive([last_request_to(link.grid, "a")], timeout=30)
    assert (link.grid.names[reply.metadata.src_node_id], reply.error.code) == ("a", Refusal.BAD_REPLY)


def simulation(study_file, table_file, *settings):
    options = [part for setting in settings for part in ("--set", setting)]
    out = study_file.with_name("out")
    return [
        BIN / "fedsurv",
        "simulate",
        study_file,
        table_file,
        "--sites",
        "2",
        "--network",
        "--out",
        out,
        *options,
    ]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopping_the_coordinator_leaves_no_process(study_file, table_file, stop):
    arguments = simulation(study_file, table_file, "method.name=fedavg", "method.rounds=100000")
    with subprocess.Popen(
        arguments, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as coordinator:
        try:
            children = psutil.Process(coordinator.pid).children
            wait_until(lambda: sum(bool(site.net_connections()) for site in children()) == 2)
            sites = children()
        finally:
            os.killpg(coordinator.pid, stop)  # as a terminal does on Ctrl-C
        error = coordinator.communicate(timeout=60)[1]
    assert coordinator.returncode != 0
    assert "Traceback" not in error
    wait_until(lambda: all(map(has_ended, sites)), 10)


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize("method", ["syndsurv", "fedavg"])
def test_nothing_connects_to_any_address_but_the_coordinators(study_file, table_file, tmp_path, method):
    trace, proxy = tmp_path / "trace", "http://127.0.0.1:9"
    watched = ["strace", "-f", "--seccomp-bpf", "-o", trace, "-e", "trace=connect,sendto,sendmmsg"]
    environment = os.environ | {
        "https_proxy": proxy,
        "grpc_proxy": proxy,
        "no_proxy": "",
        "FLWR_TELEMETRY_ENABLED": "1",
    }
    subprocess.run(
        [*watched, *simulation(study_file, table_file, f"method.name={method}")], env=environment, check=True
    )
    calls = [line for line in trace.read_text().splitlines() if "sa_family=AF_INET" in line]
    assert len(calls) >= 2
    assert all('127.0.0.1"' in call for call in calls)
    [port] = {re.search(r"htons\((\d+)\)", call)[1] for call in calls}
    assert port != "9"
