"""Why a line to the coordinator fails, in words that say what to do. gRPC's own messages hardly tell."""

import http.client
import ipaddress
import socket
import ssl
from datetime import UTC, datetime

import grpc
from cryptography import x509
from cryptography.exceptions import InvalidSignature

from fedsurv.link.dialler import LinkError
from fedsurv.link.keys import Credentials
from fedsurv.link.proxy import Proxy
from fedsurv.link.roster import split_address
from fedsurv.version import __version__

PATIENCE_SECONDS = 10
ASK_TO_LISTEN = "Ask the coordinator to start `fedsurv federation listen`"
SET_THE_CLOCK = "Set the clock that is wrong, best by NTP."


class _Found(Exception):
    """The cause, and its remedy."""


def diagnose(error: LinkError, address: str, credentials: Credentials, proxy: Proxy | None) -> str:
    """Goes the way that the line took, one step at a time. It sends nothing but the start of a handshake."""
    if error.status == grpc.StatusCode.PERMISSION_DENIED:
        return (
            "The coordinator turned this site away, as revoked or not on its roster. "
            "Ask it whether the site must enrol again, with a new home."
        )
    if error.status == grpc.StatusCode.UNIMPLEMENTED:
        return another_release("an older release")
    if error.status not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
        return f"The line broke: {error.details!r}. If that goes on, tell the coordinator."
    try:
        with _connect(address, proxy) as connection:
            _check_certificate(_certificate_at(connection, address), address, credentials)
        _check_dates(x509.load_pem_x509_certificate(credentials.certificate.encode()), "this site's")
    except _Found as found:
        return str(found)
    return (
        f"The coordinator at {address} can be reached, but the line broke: {error.details!r}. If that goes "
        "on, have it check its clock, and this site's certificate in `fedsurv federation list`."
    )


def another_release(theirs: str) -> str:
    return (
        f"The coordinator runs {theirs} of fedsurv, and this site release {__version__}. Install the same "
        "on both."
    )


def _connect(address: str, proxy: Proxy | None) -> socket.socket:
    first = proxy.address if proxy else address
    host, port = split_address(first)
    try:
        connection = socket.create_connection((host, port), PATIENCE_SECONDS)
    except (socket.gaierror, UnicodeError):
        remedy = (
            "Check the proxy's name."
            if proxy
            else "Check this machine's DNS. If only a proxy knows outside names, give it with --proxy."
        )
        raise _Found(f"The host name {host!r} is unknown here. {remedy}") from None
    except OSError as error:
        if proxy:
            cause = f"The proxy at {first} does not answer. Check its host and port."
        elif isinstance(error, ConnectionRefusedError):
            cause = (
                f"The port at {first} is closed. That is usual between runs. {ASK_TO_LISTEN}; if it stays "
                "closed, a firewall rejects the connection, or the coordinator has moved and you need a "
                "new invitation."
            )
        else:
            cause = (
                f"Nothing answers at {first} ({error.strerror or 'timed out'}). Have the firewall allow "
                "outbound TCP to that host and port, or give a proxy with --proxy."
            )
        raise _Found(cause) from None
    if proxy:
        try:
            _tunnel(connection, address, proxy)
        except _Found:
            connection.close()
            raise
    return connection


def _tunnel(connection: socket.socket, address: str, proxy: Proxy) -> None:
    login = f"Proxy-Authorization: {proxy.authorisation}\r\n" if proxy.authorisation else ""
    try:
        connection.sendall(f"CONNECT {address} HTTP/1.0\r\nHost: {address}\r\n{login}\r\n".encode())
        with http.client.HTTPResponse(connection, method="CONNECT") as response:
            response.begin()
    except (OSError, http.client.HTTPException):
        raise _Found(
            f"The proxy at {proxy.address} gave no answer to CONNECT. Check that it is an HTTP proxy, and "
            f"that it can reach {address}. {ASK_TO_LISTEN}."
        ) from None
    if response.status == http.HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        cause = "did not accept the user and password" if login else "wants a password"
        raise _Found(
            f"The proxy at {proxy.address} {cause}. Give it as http://USER:PASSWORD@HOST:PORT. Only Basic "
            "authentication is spoken, so ask for an exception if it wants NTLM or Kerberos."
        )
    if response.status // 100 != 2:
        raise _Found(
            f"The proxy at {proxy.address} did not connect to {address}, and answered {response.status}. "
            f"Have it allow CONNECT to that host and port. Between runs the port is closed. {ASK_TO_LISTEN}."
        )


def _certificate_at(connection: socket.socket, address: str) -> x509.Certificate:
    """It is only looked at, so any is accepted."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    try:
        with context.wrap_socket(connection, server_hostname=split_address(address)[0]) as secured:
            return x509.load_der_x509_certificate(secured.getpeercert(binary_form=True) or b"")
    except TimeoutError:
        raise _Found(
            f"{address} takes the connection and then stays silent. The coordinator may hang, so ask it to "
            "restart; or else a firewall drops TLS to that port."
        ) from None
    except (OSError, ValueError):
        raise _Found(
            f"Something answers at {address}, but does not complete a TLS handshake. Check the address with "
            "the coordinator, and have any firewall or load balancer on the way pass TLS through unchanged."
        ) from None


def _check_certificate(certificate: x509.Certificate, address: str, credentials: Credentials) -> None:
    try:
        certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(credentials.authority.encode()))
    except (ValueError, TypeError, InvalidSignature):
        issuer = certificate.issuer.rfc4514_string()
        if issuer == x509.load_pem_x509_certificate(credentials.authority.encode()).subject.rfc4514_string():
            raise _Found(
                f"Another federation's coordinator answers at {address}. Check the address with yours."
            ) from None
        raise _Found(
            f"The certificate at {address} was signed by {issuer[:200]!r}, and not by the federation. A "
            "proxy or firewall re-signs TLS, or another service has the port. Have that address exempted "
            "from TLS inspection."
        ) from None
    _check_dates(certificate, "the coordinator's")
    host = split_address(address)[0]
    names = [
        name.value
        for each in certificate.extensions
        if isinstance(each.value, x509.SubjectAlternativeName)
        for name in each.value
    ]
    if not any(_same_host(host, name) for name in names):
        raise _Found(
            f"The coordinator is no longer known as {host!r}. Ask it for a new invitation, and join."
        )


def _same_host(host: str, name: object) -> bool:
    try:
        return ipaddress.ip_address(host) == name
    except ValueError:
        return host.lower() == str(name).lower()


def _check_dates(certificate: x509.Certificate, whose: str) -> None:
    now = datetime.now(UTC)
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if not start <= now <= end:
        raise _Found(
            f"A clock is wrong: here it is {now:%Y-%m-%d}, and {whose} certificate holds from "
            f"{start:%Y-%m-%d %H:%M} UTC to {end:%Y-%m-%d}. {SET_THE_CLOCK}"
        )
