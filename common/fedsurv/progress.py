"""Progress on stderr: bars on a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

Progress = Callable[[str, int, int], None]  # a stage's name, the steps done and the steps in all
LINE_SECONDS = 10.0


def silent(stage: str, done: int, total: int) -> None:
    """Show nothing."""


@contextmanager
def progress_bars() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _plain_lines()
        return
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
    )
    tasks: dict[str, bars.TaskID] = {}
    display = bars.Progress(*columns, console=Console(stderr=True), redirect_stdout=False)

    def show(stage: str, done: int, total: int) -> None:
        if not tasks:
            display.start()
        if stage not in tasks:
            tasks[stage] = display.add_task(stage)
        elif not done:
            display.reset(tasks[stage])
        display.update(tasks[stage], completed=done, total=total)

    try:
        yield show
    finally:
        if tasks:
            display.stop()


def _plain_lines() -> Progress:
    """A line when a stage begins and when it ends, and one now and then between."""
    printed: dict[str, tuple[float, int]] = {}

    def show(stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        then, done_then = printed.get(stage, (-LINE_SECONDS, -1))
        if done != done_then and (done == total or stage not in printed or now - then >= LINE_SECONDS):
            printed[stage] = now, done
            print(f"{stage}: {done:,} of {total:,}", file=sys.stderr, flush=True)

    return show
