"""The ``fedsurv`` command. Each subcommand imports what it needs, so that ``--help`` is quick."""

from fedsurv.command import new_command, run_command
from fedsurv_server.cli import applying, federation, rehearsing, running

app = new_command("Train one survival model across hospitals while every patient row stays at home.")
app.add_typer(rehearsing.app)
app.add_typer(federation.app, name="federation", rich_help_panel=running.PANEL)
app.add_typer(running.app)
app.add_typer(applying.app)


def main() -> None:
    run_command(app)
