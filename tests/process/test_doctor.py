"""What ``doctor``, ``run`` and ``status`` say of a line or a home that fails, against mocks on loopback."""

import json
import re
import shutil
import signal
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from cryptography import x509

from consortium import method
from fedsurv.link.greeting import GREET, Notice
from fedsurv.link.listener import LinkGrid
from fedsurv_client.home import pulse
from fedsurv_client.home.home import Home
from fedsurv_server.federation import certificates
from fedsurv_server.federation.desk import Desk
from fedsurv_server.federation.registry import Federation
from processes import cli
from relay import Relay
from support import STUDY, blocks, free_port, user_environment, wait_until

PASSWORD = "p@ss#w/rd:%x"


def listening(consortium, **changes):
    """The real desk, or else one whose notice has these changes."""
    federation = Federation(consortium.federation)
    calls = Desk(federation).calls

    def changed(name, request, greet=calls[GREET]):
        notice = Notice.model_validate_json(greet(name, request))
        return notice.model_copy(update=changes).model_dump_json().encode()

    address = f"127.0.0.1:{consortium.port}"
    return LinkGrid(
        [], address, federation.credentials(), federation.identify, calls=calls | {GREET: changed}
    )


def doctor(consortium, *options, status=1, **more):
    done = cli("fedsurv-site", "doctor", consortium.homes["site0"], *options, status=status, **more)
    assert PASSWORD[-6:] not in done.out + done.err
    return done.out


@contextmanager
def serving(port, handle):
    def accept():
        with suppress(OSError):
            while True:
                with server.accept()[0] as connection, suppress(OSError):
                    handle(connection)

    with socket.create_server(("127.0.0.1", port)) as server:
        threading.Thread(target=accept, daemon=True).start()
        yield
        server.shutdown(socket.SHUT_RDWR)


def test_a_sound_site_passes(consortium):
    with listening(consortium):
        assert [line.split()[0] for line in doctor(consortium, status=0).splitlines()] == ["ok", "ok"]


def test_run_uses_the_words_of_doctor_for_a_closed_port(consortium):
    [fault] = [line for line in doctor(consortium).splitlines() if line.startswith("FAULT")]
    assert "is closed" in fault
    assert "fedsurv federation listen" in fault
    consortium.site("site0").says(fault.removeprefix("FAULT").strip())
    wait_until(lambda: "is closed" in (consortium.homes["site0"] / pulse.FILE).read_text())
    assert "is closed" in cli("fedsurv-site", "status", consortium.homes["site0"]).out


def test_an_unknown_host(consortium, monkeypatch):
    """No name is looked up: the resolver is a mock, and gRPC only finds the closed port."""

    def unknown(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert "is unknown here. Check this machine's DNS" in doctor(consortium)


def test_something_else_has_the_port(consortium):
    with serving(consortium.port, lambda connection: connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")):
        assert "does not complete a TLS handshake" in doctor(consortium)


def test_a_proxy_that_is_absent_forbids_or_wants_a_password(consortium):
    assert "does not answer" in doctor(consortium, "--proxy", f"http://127.0.0.1:{free_port()}")
    assert "must be given as" in doctor(consortium, "--proxy", f"socks://it:{PASSWORD}@127.0.0.1:1")
    with Relay(free_port()) as relay:
        assert "answered 403" in doctor(consortium, "--proxy", relay.url)
    with listening(consortium), Relay(consortium.port, login=f"it:{PASSWORD}") as relay:
        assert "wants a password" in doctor(consortium, "--proxy", relay.url)
        wrong = relay.url.replace("//", f"//other:{PASSWORD}@")
        assert "did not accept the user and password" in doctor(consortium, "--proxy", wrong)
        site = consortium.site("site1", "--proxy", wrong)
        site.says("did not accept the user and password")
        assert not any(part in site.output for part in ("p@ss", "w/rd"))
        for spelling in (PASSWORD, "p%40ss%23w%2Frd%3A%25x"):
            doctor(consortium, "--proxy", relay.url.replace("//", f"//it:{spelling}@"), status=0)
        assert relay.tunnels == 2


@pytest.mark.parametrize(
    ("given", "environment", "tunnels"),
    [(True, {"no_proxy": "127.0.0.1"}, 1), (False, {}, 1), (False, {"NO_PROXY": "127.0.0.1"}, 0)],
)
def test_no_proxy_overrides_only_the_environment(consortium, given, environment, tunnels):
    with listening(consortium), Relay(consortium.port) as relay:
        options = ["--proxy", relay.url] * given
        doctor(consortium, *options, status=0, environment=environment | {"HTTPS_PROXY": relay.url})
        assert relay.tunnels == tunnels


def test_a_proxy_that_signs_tls_anew(consortium, tmp_path, monkeypatch):
    monkeypatch.setattr(
        certificates, "_name", lambda _: x509.Name.from_rfc4514_string("CN=Hospital inspection")
    )
    forged = certificates.Authority.create(timedelta(1)).coordinator_credentials("127.0.0.1", timedelta(1))
    (tmp_path / "forged.pem").write_text(forged.private_key + forged.certificate)
    context, port = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), free_port()
    context.load_cert_chain(tmp_path / "forged.pem")
    with (
        serving(port, lambda connection: context.wrap_socket(connection, server_side=True).close()),
        Relay(consortium.port, leads_to=port) as relay,
    ):
        said = doctor(consortium, "--proxy", relay.url)
    assert "'CN=Hospital inspection'" in said
    assert "exempted from TLS inspection" in said


def test_a_wrong_clock(consortium, monkeypatch):
    with listening(consortium, time=datetime.now(UTC) - timedelta(minutes=20)):
        assert "20 minutes ahead of the coordinator's" in doctor(consortium, status=0)
    monkeypatch.setattr(certificates, "BACKDATED", timedelta(days=-2))
    with listening(consortium):
        assert "FAULT    A clock is wrong" in doctor(consortium)


def test_a_certificate_near_its_end(consortium):
    cli("fedsurv", "federation", "renew", consortium.federation, "site0", "--days", 10)
    consortium.invite("site0")
    with listening(consortium):
        assert "`fedsurv federation renew`" in doctor(consortium, status=0)


def test_another_release(consortium):
    with listening(consortium, release="9.0", protocol=99):
        assert "FAULT    The coordinator runs release 9.0" in doctor(consortium)
    with listening(consortium, release="9.0"):
        assert "warning  The coordinator runs release 9.0" in doctor(consortium, status=0)
    federation = Federation(consortium.federation)
    with LinkGrid([], federation.address, federation.credentials(), federation.identify):
        assert "an older release" in doctor(consortium)


def test_a_full_disk(consortium, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    with listening(consortium):
        assert "is full, with 1 MB left" in doctor(consortium)
    assert "is full" in cli("fedsurv-site", "status", consortium.homes["site0"], status=1).err


def test_a_changed_roster_and_a_revoked_site(consortium):
    with listening(consortium):
        cli("fedsurv", "federation", "revoke", consortium.federation, "site2")
        assert "The roster has changed" in doctor(consortium)
        cli("fedsurv", "federation", "revoke", consortium.federation, "site0")
        assert "turned this site away" in doctor(consortium)


def test_a_moved_coordinator_keeps_the_approvals(consortium, tmp_path):
    study = consortium.approve(STUDY)
    cli("fedsurv", "federation", "move", consortium.federation, "--address", f"localhost:{consortium.port}")
    with listening(consortium):
        assert "no longer known as '127.0.0.1'" in doctor(consortium)
    for name in consortium.homes:
        consortium.invite(name)
    consortium.sites("--once")
    consortium.coordinator(study, tmp_path / "out").ends()


def test_status_fails_for_a_site_that_is_stuck(consortium, monkeypatch):
    site, home = consortium.site("site0"), consortium.homes["site0"]
    wait_until(lambda: (home / pulse.FILE).exists() and "is closed" in (home / pulse.FILE).read_text())
    cli("fedsurv-site", "status", home)
    site.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(pulse, "STUCK_SECONDS", 0)
    monkeypatch.setattr("fedsurv_client.home.health.LOCK_SECONDS", 1)
    assert "stuck" in cli("fedsurv-site", "status", home, status=1).err


def test_a_home_from_an_old_backup_is_noticed_and_pays_what_it_forgot(consortium, tmp_path):
    home = consortium.homes["site0"]
    shutil.copytree(home, tmp_path / "old")
    study = consortium.approve(method("syndsurv", epsilon=2.0))
    sites = consortium.sites("--once")
    consortium.coordinator(study, tmp_path / "first").ends()
    sites["site0"].ends()
    home.rename(tmp_path / "new")
    shutil.copytree(tmp_path / "old", home)

    consortium.approve_at("site0", study)  # it cannot know yet
    site = consortium.site("site0")
    assert "its home is older" in consortium.coordinator(study, tmp_path / "second").ends(1)
    assert "reply" not in [entry["event"] for entry in consortium.log("site0")]
    assert "is older than it was" in consortium.approve_at("site0", study, status=1).err
    assert "is older than it was" in cli("fedsurv-site", "status", home, status=1).err
    site.crash()

    shutil.copytree(home, tmp_path / "behind")
    shutil.copytree(tmp_path / "new", home, dirs_exist_ok=True)
    with listening(consortium):
        doctor(consortium, status=0)
        shutil.rmtree(home)
        shutil.copytree(tmp_path / "behind", home)
        assert "`fedsurv-site recover`" in doctor(consortium)
        assert "forgotten epsilon 2" in cli("fedsurv-site", "recover", home, "--yes").out
        doctor(consortium, status=0)
    assert "Spent: epsilon 4 of 3" in cli("fedsurv-site", "budget", home).out
    assert not list(home.glob("approvals/*"))
    cli("fedsurv-site", "record", home, study, "--out", tmp_path / "record.html")
    assert "more may have left" in (tmp_path / "record.html").read_text()


def test_a_backup_that_lacks_only_an_offer_is_no_alarm(consortium, tmp_path):
    home = consortium.homes["site0"]
    consortium.approve_at("site0", consortium.new_file(STUDY))
    shutil.copytree(home, tmp_path / "backup")
    site = consortium.site("site0")
    coordinator = consortium.coordinator(consortium.new_file(method("cox")), tmp_path / "out")
    coordinator.says("has not approved it yet")
    site.crash()
    shutil.rmtree(home)
    shutil.copytree(tmp_path / "backup", home)
    doctor(consortium, status=0)


def test_a_backup_that_lacks_an_approval_is_noticed_though_an_offer_followed(consortium, tmp_path):
    home = consortium.homes["site0"]
    shutil.copytree(home, tmp_path / "backup")
    consortium.approve_at("site0", consortium.new_file(STUDY))
    Home(home).log.append("offered")
    with listening(consortium):
        doctor(consortium, status=0)
        shutil.rmtree(home)
        shutil.copytree(tmp_path / "backup", home)
        assert "`fedsurv-site recover`" in doctor(consortium)


def test_a_position_that_the_site_never_signed_blocks_nothing(consortium):
    consortium.approve_at("site0", consortium.new_file(STUDY))
    with listening(consortium):
        doctor(consortium, status=0)
        [held] = consortium.federation.glob("sites/*.json")
        sighting = json.loads(held.read_text())
        sighting["position"]["position"]["entries"] = 99
        held.write_text(json.dumps(sighting))
        assert "never signed" in doctor(consortium)
    consortium.approve_at("site0", consortium.new_file(STUDY))


def test_the_guides_backup_and_upgrade_steps_keep_a_site_whole(consortium, tmp_path):
    home = consortium.homes["site0"]
    consortium.approve_at("site0", consortium.new_file(STUDY))
    back_up, restore = blocks("docs/operating.md", "sh")[:2]
    with listening(consortium):
        for block in (back_up, restore):
            script = re.sub(r"\bhome\b", home.name, block)
            subprocess.run(["sh", "-ec", script], cwd=home.parent, env=user_environment(), check=True)
    assert "Spent: epsilon 1 of 3" in cli("fedsurv-site", "budget", home).out
    assert (home.stat().st_mode & 0o777, home.with_name(f"{home.name}.old").exists()) == (0o700, True)
