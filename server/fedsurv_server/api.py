"""Studies from Python. The commands of the same names call these, and docs/commands.md has their options.

Imports are within the functions, so that `fedsurv --help` stays quick.
"""

import tempfile
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedsurv.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from fedsurv.output.stored import StudyResults
    from fedsurv.progress import Progress

DAY = 24 * 3600
AnyPath = str | PathLike[str]
AnyStudy = AnyPath | dict[str, Any]  # a file, or its keys
Writer = Callable[[Path], None]  # into a folder


def simulate(
    study: AnyStudy,
    table: "AnyPath | pd.DataFrame",
    out: AnyPath | None = None,
    *,
    sites: int | None = None,
    site_column: str | None = None,
    overrides: Sequence[str] | None = None,
    test_fraction: float | None = None,
    split_column: str | None = None,
    matrix: AnyPath | None = None,
    mapping: AnyPath | None = None,
    leave_site_out: bool = False,
    repeats: int = 1,
    seed: int = 0,
    network: bool = False,
    policy: AnyPath | None = None,
    progress: "Progress | None" = None,
) -> "StudyResults":
    """Rehearse a study on one table. Without ``out``, the report is drawn only once it is wanted."""
    from fedsurv.output.folder import write_output, write_summary, write_tables
    from fedsurv.progress import silent
    from fedsurv.results.rehearsal import SplitOptions
    from fedsurv.study import load_study
    from fedsurv.tables.expression import Source
    from fedsurv_server.simulation.simulate import simulate_source

    options = SplitOptions(
        sites, site_column, test_fraction, split_column, repeats, seed, network, leave_site_out
    )
    loaded = load_study(_as_path(study), _listed(overrides))
    source = Source(_as_path(table), _as_path(matrix), _as_path(mapping))
    show = progress or silent

    def write(folder: Path) -> Writer | None:
        results = simulate_source(loaded, source, options, _as_path(policy), show)
        if out is not None:
            write_output(folder, results, show)
            return None
        write_report = write_tables(folder, results, show)
        write_summary(folder, results)
        return write_report

    return _results_in(out, write)


def compare(
    study: AnyStudy,
    table: "AnyPath | pd.DataFrame",
    out: AnyPath | None = None,
    *,
    models: str | Sequence[str] = "all",
    repeats: int = 20,
    test_fraction: float = 0.25,
    overrides: Sequence[str] | None = None,
    seed: int = 0,
    mapping: AnyPath | None = None,
    jobs: int | None = None,
    progress: "Progress | None" = None,
) -> "StudyResults":
    """Compare models on one table. ``summary["verdict"]`` says whether any beats Cox."""
    from fedsurv.progress import silent
    from fedsurv.results.rehearsal import SplitOptions
    from fedsurv.tables.expression import Source
    from fedsurv_server.comparison import output, trials

    if repeats < 2 or not 0.01 <= test_fraction <= 0.9:
        raise InputError("repeats must be at least 2, and test_fraction from 0.01 to 0.9")
    loaded = trials.load_for_comparison(_as_path(study), _listed(overrides))
    chosen = trials.choose_models(models)
    options = SplitOptions(sites=1, test_fraction=test_fraction, repeats=repeats, seed=seed)
    source = Source(_as_path(table), mapping=_as_path(mapping))

    def write(folder: Path) -> None:
        output.write_comparison(
            folder, trials.compare(loaded, source, chosen, options, jobs, progress or silent)
        )

    return _results_in(out, write)


def run(
    federation: AnyPath,
    study: AnyStudy,
    out: AnyPath,
    *,
    resume: bool = False,
    deadline: float = DAY,
    listen: str | None = None,
    overrides: Sequence[str] | None = None,
    seed: int = 0,
    progress: "Progress | None" = None,
) -> "StudyResults":
    """Run a study with the enrolled sites. The logger ``fedsurv_server`` says whom it is waiting for."""
    from fedsurv.coordination.job import Job
    from fedsurv.output.stored import StudyResults
    from fedsurv.progress import silent
    from fedsurv.protocol.plan import Plan
    from fedsurv.study import load_study
    from fedsurv_server.deployment import deploy
    from fedsurv_server.federation.registry import Federation

    if not 0 <= seed <= 2**32:
        raise InputError("seed must be from 0 to 2^32")
    enrolled = Federation(Path(federation))
    plan = Plan(study=load_study(_as_path(study), _listed(overrides)))
    job = Job(plan, enrolled.roster.names, seed, progress or silent, deadline=deadline)
    deploy(enrolled, job, Path(out), listen, resume=resume)
    return StudyResults.load(Path(out))


def _results_in(out: AnyPath | None, write: Callable[[Path], Writer | None]) -> "StudyResults":
    """``write`` gives what it has put off."""
    from fedsurv.output.folder import check_unused
    from fedsurv.output.stored import StudyResults, files_in

    if out is not None:
        check_unused(Path(out))
        write(Path(out))
        return StudyResults.load(Path(out))

    def written_by(writer: Callable[[Path], Any]) -> tuple[Any, dict[str, bytes]]:
        with tempfile.TemporaryDirectory() as folder:
            return writer(Path(folder)), files_in(Path(folder))

    put_off, files = written_by(write)
    return StudyResults(files, put_off and (lambda: written_by(put_off)[1]))


def _as_path(given: object) -> Any:
    """Keys, a frame and None stay as they are."""
    return Path(given) if isinstance(given, str | PathLike) else given


def _listed(overrides: Sequence[str] | None) -> list[str]:
    if overrides is None:
        return []
    return [overrides] if isinstance(overrides, str) else list(overrides)
