"""An HTTP CONNECT proxy. Its password goes into one header, and never into a message or a log."""

import base64
from dataclasses import dataclass, field
from urllib import request
from urllib.parse import unquote_to_bytes

from fedsurv.errors import InputError
from fedsurv.link.roster import split_address


@dataclass(frozen=True)
class Proxy:
    address: str
    authorisation: str = field(default="", repr=False)  # the header's value

    @staticmethod
    def parse(url: str, source: str) -> "Proxy":
        """All before the last @ is the user and the password, so these need no escaping but of %."""
        user, _, address = url.removeprefix("http://").rpartition("@")
        address = address.removesuffix("/")
        try:
            split_address(address)
            valid = url.startswith("http://")
        except ValueError:
            valid = False
        if not valid:
            raise InputError(f"{source} must be given as http://HOST:PORT or http://USER:PASSWORD@HOST:PORT")
        return Proxy(address, f"Basic {base64.b64encode(unquote_to_bytes(user)).decode()}" if user else "")


def proxy_for(address: str, option: str | None) -> Proxy | None:
    """``--proxy`` always holds. Without it ``https_proxy`` does, unless ``no_proxy`` names the host."""
    if option:
        return Proxy.parse(option, "--proxy")
    url = request.getproxies_environment().get("https")
    exempt = request.proxy_bypass_environment(address)  # type: ignore[attr-defined]
    return Proxy.parse(url, "https_proxy in the environment") if url and not exempt else None
