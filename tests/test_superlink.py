"""The same two apps on Flower's own runtime: a SuperLink with TLS, and three SuperNodes."""

import json
import os
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import numpy as np
import psutil
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from consortium import ROWS, Consortium
from fedsurv import load_model
from fedsurv.link.keys import Credentials, new_key
from fedsurv.study import load_study
from fedsurv_server.federation.certificates import Authority
from fedsurv_server.simulation.simulate import federate
from support import BIN, STUDY, dealt, free_port, patients, succeed, wait_until

APP = Path(__file__).parents[1] / "deploy" / "flower-app"


@contextmanager
def running(home, environment, program, *arguments):
    with (home / f"{program}.log").open("a") as log:
        process = subprocess.Popen(
            [BIN / program, *map(str, arguments)], cwd=home, env=environment, stdout=log, stderr=log
        )
    try:
        yield
    finally:
        for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.send_signal(signal.SIGKILL)
        process.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def write_keys(home):
    authority, key, day = Authority.create(timedelta(days=1)), new_key(), timedelta(days=1)
    held = Credentials.of(
        authority.certificate, authority.certify_coordinator(key.public_key(), "127.0.0.1", day), key
    )
    for name, text in {
        "ca.crt": held.authority,
        "link.crt": held.certificate,
        "link.key": held.private_key,
    }.items():
        (home / name).write_text(text)
    for site in range(3):
        key, ssh = ec.generate_private_key(ec.SECP384R1()), serialization
        private = key.private_bytes(ssh.Encoding.PEM, ssh.PrivateFormat.OpenSSH, ssh.NoEncryption())
        (home / f"site{site}").write_bytes(private)
        (home / f"site{site}.pub").write_bytes(
            key.public_key().public_bytes(ssh.Encoding.OpenSSH, ssh.PublicFormat.OpenSSH)
        )


@pytest.fixture(scope="module")
def flower(tmp_path_factory):
    home, port = tmp_path_factory.mktemp("flower"), free_port()
    environment = {
        name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")
    } | {
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "FLWR_HOME": str(home),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    }
    write_keys(home)
    consortium = Consortium(home / "consortium")
    (home / "config.toml").write_text(
        f'[superlink.lab]\naddress = "127.0.0.1:{port}"\nroot-certificates = "{home}/ca.crt"\n'
    )
    with ExitStack() as stack:
        tls = ["--ssl-ca-certfile", "ca.crt", "--ssl-certfile", "link.crt", "--ssl-keyfile", "link.key"]
        listen = ["--host", "127.0.0.1", "--port", port, "--enable-supernode-auth"]
        stack.enter_context(running(home, environment, "flower-superlink", *listen, *tls))
        wait_until(lambda: is_listening(port))
        for site in range(3):
            name = f"site{site}"
            succeed(
                "flwr",
                "supernode",
                "register",
                f"{name}.pub",
                "lab",
                "--name",
                name,
                cwd=home,
                env=environment,
            )
            dial = [
                "--superlink",
                f"127.0.0.1:{port}",
                "--root-certificates",
                "ca.crt",
                "--port",
                free_port(),
            ]
            own = [
                "--auth-supernode-private-key",
                name,
                "--node-config",
                f'home="{consortium.homes[name]}"',
            ]
            stack.enter_context(running(home, environment, "flower-supernode", *dial, *own))

        def run(study_text, out):
            study = consortium.approve(study_text)
            config = f'federation="{consortium.federation}" study="{study}" out="{out}"'
            done = succeed(
                "flwr", "run", APP, "lab", "--run-config", config, "--stream", cwd=home, env=environment
            )
            assert (out / "results.json").exists(), done.stdout + done.stderr
            return load_study(study)

        yield run


def test_fedavg_gives_the_same_weights_as_one_process(flower, tmp_path):
    study = flower(STUDY.replace('"syndsurv"', '"fedavg"\nrounds = 2\nholdout = 0'), tmp_path)
    expected = federate(study, dealt(study, patients(ROWS)), seed=0).fitted.model
    np.testing.assert_allclose(
        load_model(tmp_path / "model").weights["coef"], expected.weights["coef"], atol=1e-12
    )


def test_syndsurv_takes_one_reply_from_each_site(flower, tmp_path):
    flower(STUDY, tmp_path)
    sites = json.loads((tmp_path / "results.json").read_text())["sites"]
    assert [site["name"] for site in sites] == ["site0", "site1", "site2"]
    assert all([sent["messages"] for sent in site["sent"].values()] == [1] for site in sites)
    assert np.isfinite(load_model(tmp_path / "model").predict(patients(5))).all()
