"""The commands that go online."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from fedsurv.command import (
    ProxyOption,
    SetOption,
    StudyArgument,
)
from fedsurv_client.cli.options import HomeArgument, NamedStudyArgument

app = Typer()
PANEL = "Take part"


@app.command(rich_help_panel=PANEL)
def run(
    home: HomeArgument,
    once: Annotated[bool, Option("--once", help="Exit when this site's part in one run is done.")] = False,
    proxy: ProxyOption = None,
) -> None:
    """Dial the coordinator and answer what has been approved, until stopped."""
    from fedsurv_client.answering.service import serve

    serve(home, proxy, once=once)


@app.command(rich_help_panel=PANEL)
def peer(
    home: HomeArgument,
    study_file: StudyArgument,
    out: Annotated[Path, Option(metavar="DIR", help="For the results. Give it again to go on after a stop.")],
    deadline: Annotated[
        float | None,
        Option(
            min=1, metavar="SECONDS", help="How long to wait for a peer. Default: a day; with min_sites, 120."
        ),
    ] = None,
    seed: Annotated[
        int, Option(min=0, metavar="S", help="The same at every peer. A new run needs a new one.")
    ] = 0,
    listen: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Where to listen, if not on the roster's port.")
    ] = None,
    proxy: ProxyOption = None,
    overrides: SetOption = None,
) -> None:
    """Run an approved adfed study with the other sites, without a coordinator."""
    from fedsurv.protocol.plan import Plan
    from fedsurv.study import load_study
    from fedsurv_client.approving.libraries import naming_the_full_image
    from fedsurv_client.home.home import Home

    with naming_the_full_image():
        from fedsurv_client.peer.peer import run_peer

    plan = Plan(study=load_study(study_file, overrides))
    run_peer(Home(home), plan, out, seed, deadline or (120 if plan.min_sites else 24 * 3600), proxy, listen)


@app.command(rich_help_panel=PANEL)
def report(
    home: HomeArgument,
    study: NamedStudyArgument,
    out: Annotated[Path, Option(metavar="FILE.html", help="A new file.")],
    run: Annotated[
        str | None, Option(metavar="ID", help="The start of a run's id. Default: the latest.")
    ] = None,
    proxy: ProxyOption = None,
) -> None:
    """Fetch the final report of a run that this site took part in."""
    from fedsurv_client.answering.reports import fetch_report
    from fedsurv_client.approving.naming import name_of
    from fedsurv_client.home.home import Home

    fetched = fetch_report(Home(home), name_of(study), run, proxy, out)
    print(f"Wrote the report of run {fetched[:12]} to {out}.")
