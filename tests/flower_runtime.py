"""Flower's own runtime on loopback: a SuperLink with TLS, and a SuperNode for each site of a consortium."""

import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import psutil
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from fedsurv_server.federation.certificates import Authority
from support import BIN, free_port, succeed, user_environment, wait_until

APP = Path(__file__).parents[1] / "deploy" / "flower-app"


@contextmanager
def flower_runtime(consortium):
    """Gives a function that runs an approved study into a folder."""
    home, port = consortium.folder / "flower", free_port()
    home.mkdir()
    environment = user_environment() | {
        "FLWR_HOME": str(home),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    }
    _write_keys(home, consortium.homes)
    (home / "config.toml").write_text(
        f'[superlink.lab]\naddress = "127.0.0.1:{port}"\nroot-certificates = "{home}/ca.crt"\n'
    )

    def flwr(*arguments):
        return succeed("flwr", *arguments, cwd=home, env=environment)

    def run(study, out):
        config = f'federation="{consortium.federation}" study="{study}" out="{out}"'
        done = flwr("run", APP, "lab", "--run-config", config, "--stream")
        assert (out / "results.json").exists(), done.stdout + done.stderr

    with ExitStack() as stack:
        tls = ["--ssl-ca-certfile", "ca.crt", "--ssl-certfile", "link.crt", "--ssl-keyfile", "link.key"]
        listen = ["--host", "127.0.0.1", "--port", port, "--enable-supernode-auth"]
        stack.enter_context(_running(home, environment, "flower-superlink", *listen, *tls))
        wait_until(lambda: _is_listening(port))
        for name, site in consortium.homes.items():
            flwr("supernode", "register", f"{name}.pub", "lab", "--name", name)
            dial = ["--superlink", f"127.0.0.1:{port}", "--root-certificates", "ca.crt"]
            own = ["--port", free_port(), "--auth-supernode-private-key", name]
            config = ["--node-config", f'home="{site}"']
            stack.enter_context(_running(home, environment, "flower-supernode", *dial, *own, *config))
        yield run


@contextmanager
def _running(home, environment, program, *arguments):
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


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _write_keys(home, names):
    held = Authority.create(timedelta(days=1)).coordinator_credentials("127.0.0.1", timedelta(days=1))
    files = {"ca.crt": held.authority, "link.crt": held.certificate, "link.key": held.private_key}
    for name, text in files.items():
        (home / name).write_text(text)
    for name in names:
        key = ec.generate_private_key(ec.SECP384R1())
        (home / name).write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
        public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
        (home / f"{name}.pub").write_bytes(public)
