"""How time and memory grow from ten thousand rows to a hundred thousand, and on to a million."""

import itertools
import math
import multiprocessing
import timeit
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow

from fedsurv.models.central import fit_central
from fedsurv.stats.curves import GridCurves
from fedsurv.stats.metrics import score
from fedsurv.study import Study, load_study
from fedsurv.synthesis.upload import make_upload
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.expression import Source
from fedsurv.tables.intake import read_cohort
from fedsurv_server.simulation.simulate import federate
from speed.generated import ANALYSES, study_text, wide_patients
from speed.measure import MB, Row, duration

SIZES = (10_000, 100_000, 1_000_000)
ANALYSIS_SIZES = (20_000, 200_000)
SITES, RUNS, SAMPLE_SECONDS, MOST = 8, 2, 2.0, 12

Work = Callable[[], object]


def _reader(study: Study, table: Path) -> Work:
    return lambda: read_cohort(study, Source(table))


def _metrics(study: Study, table: Path) -> Work:
    cohort = _cohort(table)
    curves = fit_central(study, cohort[np.arange(SIZES[0])], 0).model.curves(cohort.values)
    return lambda: score(cohort.response, curves, study.outcome.horizon)


def _metrics_of_crossing_curves(study: Study, table: Path) -> Work:
    cohort, edges = _cohort(table), np.linspace(0, study.outcome.max_time, 11)
    survival = fit_central(study, cohort[np.arange(SIZES[0])], 0).model.curves(cohort.values).survival(edges)
    bent = survival ** np.random.default_rng(0).uniform(1, 1.2, survival.shape)
    curves = GridCurves(edges, np.minimum.accumulate(bent, axis=1))
    return lambda: score(cohort.response, curves, study.outcome.horizon)


def _whole_run(study: Study, table: Path) -> Work:
    cohort = _cohort(table)
    sites = {str(site): cohort[cohort.place_of_patient % SITES == site] for site in range(SITES)}
    return lambda: federate(study, sites, 0)


def _synthesis(study: Study, table: Path) -> Work:
    cohort = _cohort(table)
    return lambda: make_upload(study, cohort)


WORKS = {
    "Reader": ("cox", _reader),
    "Metrics": ("cox", _metrics),
    "Metrics of curves that cross": ("cox", _metrics_of_crossing_curves),
    "Exact Cox": ("cox", _whole_run),
    "FedAvg": ("fedavg", _whole_run),
    "Private synthesis": ("syndsurv", _synthesis),
}


def at_ten_times_the_rows(folder: Path) -> Iterator[Row]:
    tables = [folder / f"{size}.csv" for size in SIZES]
    for size, table in zip(SIZES, tables, strict=True):
        wide_patients(size).to_csv(table, index=False)
    # A new process for each, so that none inherits another's heap.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, (method, _) in WORKS.items():
            (folder / "study.toml").write_text(study_text(method))
            seconds, memory = zip(*pool.map(_measure, itertools.repeat(name), tables), strict=True)
            worst = [max(b / a for a, b in itertools.pairwise(each)) for each in (seconds, memory)]
            yield Row(
                f"{name}, a million rows",
                f"{duration(seconds[2])}, {memory[2] / MB:,.0f} MB",
                f"A tenth and a hundredth: {duration(seconds[1])} and {duration(seconds[0])}. "
                f"Worst step: {worst[0]:.1f} times the time, {worst[1]:.1f} the memory",
                f"At most {MOST} times",
                max(worst) <= MOST,
            )


def of_each_analysis(folder: Path) -> Iterator[Row]:
    tables = [folder / f"{size}.csv" for size in ANALYSIS_SIZES]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, make in ANALYSES.items():
            for size, table in zip(ANALYSIS_SIZES, tables, strict=True):
                frame, text = make(size)
                frame.to_csv(table, index=False)
            (folder / "study.toml").write_text(text)
            (short, little), (seconds, memory) = pool.map(_measure, itertools.repeat("Exact Cox"), tables)
            yield Row(
                f"A run with {name}, {ANALYSIS_SIZES[1]:,} rows",
                f"{duration(seconds)}, {memory / MB:,.0f} MB",
                f"A tenth: {duration(short)}. {seconds / short:.1f} times the time, {memory / little:.1f} "
                "the memory",
                f"At most {MOST} times",
                max(seconds / short, memory / little) <= MOST,
            )


def _cohort(table: Path) -> Cohort:
    return read_cohort(load_study(table.with_name("study.toml")), Source(table)).cohort


def _measure(name: str, table: Path) -> tuple[float, int]:
    """The best time, and the most that the work itself has allocated at once, by Python, NumPy and Arrow."""
    work = WORKS[name][1](load_study(table.with_name("study.toml")), table)
    # Quick work is repeated, since a short sample can catch a quiet moment that a long one cannot.
    number = math.ceil(SAMPLE_SECONDS / timeit.timeit(work, number=1))
    # Arrow's peak cannot be reset, so it is read before the repeats.
    in_arrow = pyarrow.default_memory_pool().max_memory() if name == "Reader" else 0
    seconds = min(timeit.repeat(work, number=number, repeat=RUNS)) / number
    tracemalloc.start()
    work()
    return seconds, tracemalloc.get_traced_memory()[1] + in_arrow
