"""The ``fedsurv-site`` command. Each subcommand imports what it needs, so that ``--help`` is quick."""

from fedsurv.command import new_command, run_command
from fedsurv_client.cli import approving, joining, records, running

app = new_command("Take part in a federated survival study. Patient rows stay on this machine.")
for commands in (joining, approving, running, records):
    app.add_typer(commands.app)


def main() -> None:
    run_command(app)
