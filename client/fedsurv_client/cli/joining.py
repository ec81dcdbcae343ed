"""The commands that make a home and bring it into a federation."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option, Typer

from fedsurv.command import ProxyOption, argument_text
from fedsurv.errors import FedsurvError, InputError
from fedsurv_client.cli.options import ByOption, HomeArgument

app = Typer()
PANEL = "Set up the site"


@app.command(rich_help_panel=PANEL)
def init(
    home: HomeArgument,
    name: Annotated[
        str,
        Option(
            "--name", metavar="NAME", parser=argument_text, help="The site's name, as reports will show it."
        ),
    ],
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
def join(
    home: HomeArgument,
    invitation: Annotated[Path, Argument(metavar="INVITE")],
    yes: Annotated[
        bool, Option("--yes", help="Do not ask before leaving one federation for another.")
    ] = False,
) -> None:
    """Join a federation, or take a renewed certificate, a new address or a changed roster."""
    from fedsurv.link.roster import Invitation
    from fedsurv_client.home.home import Home

    def confirm_leaving(held: Invitation) -> None:
        print(
            f"{invitation} is from another federation. This home is in the one at "
            f"{held.address or 'no address'}, with these sites:\n{held.roster.describe()}\nIt would leave "
            "that one, and its approvals would no longer hold. To be in both, make a second home."
        )
        if not (yes or typer.confirm("Leave it?")):
            raise FedsurvError("not joined; nothing was changed")

    joined = Home(home).join(invitation, confirm_leaving)
    print(f"Joined. Coordinator: {joined.address or 'none'}. Sites:\n{joined.roster.describe()}")
    print("Compare this fingerprint with the other sites directly, not through the coordinator.")


@app.command(rich_help_panel=PANEL)
def doctor(home: HomeArgument, proxy: ProxyOption = None) -> None:
    """Test the home and the line to the coordinator. It succeeds only if a run would work."""
    from fedsurv_client.answering.doctor import examine
    from fedsurv_client.home.home import Home

    faults = 0
    for verdict, text in examine(Home(home), proxy):
        print(f"{verdict:<8} {text}", flush=True)
        faults += verdict == "FAULT"
    if faults:
        raise FedsurvError("a run would not work")


@app.command(rich_help_panel=PANEL)
def policy() -> None:
    """Print a policy with the default limits, to be edited and saved as policy.toml in a home."""
    from fedsurv_client.home.policy import Policy

    print(Policy().to_toml(), end="")


@app.command(rich_help_panel=PANEL)
def recover(
    home: HomeArgument, yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False, by: ByOption = None
) -> None:
    """Let a home that was restored from an old backup answer again, with the budget that it forgot."""
    from fedsurv_client.home import restoring
    from fedsurv_client.home.decisions import decider
    from fedsurv_client.home.home import Home

    def confirm(consequences: str) -> None:
        print(consequences)
        if not (yes or typer.confirm("Recover?")):
            raise FedsurvError("nothing was changed")

    epsilon, delta = restoring.recover(Home(home), decider(by), confirm)
    print(
        f"Charged the forgotten epsilon {epsilon:g} and delta {delta:g}, and withdrew every approval. Check "
        "policy.toml, which is the backup's too. This site no longer knows the patients of its runs since "
        "the backup, so do not approve a study for exact sums on nearly the same patients as one of those."
    )
