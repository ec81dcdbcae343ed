"""The commands that make a home and bring it into a federation."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from fedsurv.errors import InputError
from fedsurv_client.cli.options import HomeArgument

app = Typer()
PANEL = "Join, once"


@app.command(rich_help_panel=PANEL)
def init(
    home: HomeArgument,
    name: Annotated[str, Option(help="The site's name, as reports will show it.")],
    out: Annotated[Path, Option(metavar="REQUEST", help="The file to send to the coordinator.")],
    address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="For adfed: where peers reach this site.")
    ] = None,
) -> None:
    """Make a site's home and its private keys, which never leave it."""
    from fedsurv.files import check_new_file, write_atomically
    from fedsurv_client.home.home import CARD, Home

    check_new_file(out)
    # For a home that exists this only writes its request again.
    site = Home(home) if (home / CARD).is_file() else Home.create(home, name, address)
    if (site.card.name, site.card.address) != (name, address):
        raise InputError(
            f"{home} is already the home of {site.card.name!r}, at {site.card.address or 'no address'}"
        )
    write_atomically(out, site.card.model_dump_json(indent=2))
    print(f"Send {out} to the coordinator. It holds no secret.\nFingerprint: {site.card.fingerprint}")


@app.command(rich_help_panel=PANEL)
def join(home: HomeArgument, invitation: Annotated[Path, Argument(metavar="INVITE")]) -> None:
    """Join a federation, or take a renewed certificate or a changed roster."""
    from fedsurv_client.home.home import Home

    joined = Home(home).join(invitation)
    print(f"Joined. Coordinator: {joined.address or 'none'}. Sites:\n{joined.roster.describe()}")
    print("Compare this fingerprint with the other sites directly, not through the coordinator.")
