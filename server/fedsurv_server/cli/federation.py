"""The ``fedsurv federation`` commands."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from fedsurv.command import argument_text
from fedsurv.errors import InputError
from fedsurv_server.cli.options import FederationArgument, ListenOption

app = Typer(help="Enrol the sites that may connect.", no_args_is_help=True)

NameArgument = Annotated[str, Argument(metavar="NAME", help="A site's name.", callback=argument_text)]
DaysOption = Annotated[int, Option(min=1, max=3650, help="How long the certificate lasts.")]
DEFAULT_DAYS = 730


@app.command()
def init(
    folder: FederationArgument,
    address: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="Where sites will reach the coordinator. Peers alone need none."),
    ] = None,
) -> None:
    """Make a federation and its certificate authority."""
    from fedsurv_server.federation.registry import Federation

    Federation.create(folder, address)
    print(f"Made the federation {folder}. Keep it private, and back it up.")


@app.command()
def enrol(
    folder: FederationArgument,
    request: Annotated[Path, Argument(metavar="REQUEST", help="From `fedsurv-site init`.")],
    days: DaysOption = DEFAULT_DAYS,
) -> None:
    """Add a site."""
    from fedsurv.link.roster import Card
    from fedsurv.schema import read_json
    from fedsurv_server.federation.registry import Federation

    card = read_json(request, Card)
    Federation(folder).enrol(card, timedelta(days=days))
    print(f"Enrolled {card.name!r}. Confirm its fingerprint with the site: {card.fingerprint}")


@app.command()
def invite(
    folder: FederationArgument,
    name: NameArgument,
    out: Annotated[Path, Option(metavar="INVITE", help="The file to send to the site.")],
) -> None:
    """Write a site's certificate, the address and the roster. Do this once all sites are enrolled."""
    from fedsurv.files import check_new_file, write_atomically
    from fedsurv_server.federation.registry import Federation

    check_new_file(out)
    invitation = Federation(folder).invitation(name)
    write_atomically(out, invitation.model_dump_json(indent=2))
    print(f"Send {out} to {name!r}. It holds no secret.\nRoster fingerprint: {invitation.roster.fingerprint}")


@app.command()
def renew(folder: FederationArgument, name: NameArgument, days: DaysOption = DEFAULT_DAYS) -> None:
    """Give a site a new certificate for its key. The roster and its approvals stay valid."""
    from fedsurv_server.federation.registry import Federation

    Federation(folder).renew(name, timedelta(days=days))
    print(f"Renewed. Now send {name!r} a new invitation.")


@app.command()
def revoke(folder: FederationArgument, name: NameArgument) -> None:
    """Shut a site's key out for good, from a running coordinator too."""
    from fedsurv_server.federation.registry import Federation

    Federation(folder).revoke(name)
    print(f"Revoked {name!r}. The roster has changed, so send every other site a new invitation.")


@app.command()
def move(
    folder: FederationArgument,
    address: Annotated[str, Option(metavar="HOST:PORT", help="Where sites will reach the coordinator now.")],
) -> None:
    """Give the coordinator another address. The roster and its approvals stay valid."""
    from fedsurv_server.federation.registry import Federation

    Federation(folder).move(address)
    print(
        f"The address is now {address}. Send every site a new invitation, since it dials the old one until "
        "it joins."
    )


@app.command()
def listen(folder: FederationArgument, listen: ListenOption = None) -> None:
    """Answer connection tests and hand out reports between runs, until stopped. It gives way to a run."""
    from fedsurv_server.deployment import listen_between_runs
    from fedsurv_server.federation.registry import Federation

    listen_between_runs(Federation(folder), listen)


@app.command(name="list")
def list_sites(folder: FederationArgument) -> None:
    """Show the sites, their fingerprints, when their certificates expire and when each was last seen."""
    from fedsurv.link.roster import expiry, has_expired
    from fedsurv_server.federation.desk import Desk
    from fedsurv_server.federation.registry import Federation

    federation = Federation(folder)
    print(f"Address: {federation.address or 'none'}")
    for member in federation.members:
        state = "expired" if has_expired(member.certificate) else "expires"
        state = "revoked" if member.revoked else f"{state} {expiry(member.certificate):%Y-%m-%d}"
        try:
            seen = Desk(federation).last_seen(member.card)
            last = (
                f"last seen {seen.time:%Y-%m-%d %H:%M} UTC, on release {seen.release}"
                if seen
                else "never seen"
            )
        except InputError as error:
            last = " ".join(str(error).splitlines())
        print(f"  {member.card.fingerprint}  {state:<18}  {member.card.name}: {last}")
    if any(not member.revoked for member in federation.members):
        print(f"Roster fingerprint: {federation.roster.fingerprint}")
