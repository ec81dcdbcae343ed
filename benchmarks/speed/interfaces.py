"""Each feature as users call it, by its command and from Python, on a small table and a large one."""

import functools
import itertools
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

import fedsurv_server
from speed.generated import FEATURES
from speed.measure import Row, duration
from support import succeed

SIZES = (2_000, 100_000)
COMPARED_SIZES = (500, 5_000)
SITES = 4
MODELS = "cox,rsf"

Calls = tuple[tuple[object, ...], Callable[[], object]]  # a command's arguments, and the same in Python


def by_command_and_api(folder: Path) -> Iterator[Row]:
    works = {f"`simulate`: {name}": (make, _simulating, SIZES) for name, make in FEATURES.items()}
    works["`predict`"] = FEATURES["exact Cox"], _predicting, SIZES
    works[f"`compare`: {MODELS}, three repeats"] = FEATURES["exact Cox"], _comparing, COMPARED_SIZES
    outs = (folder / f"out{number}" for number in itertools.count())
    for name, (make, calls, sizes) in works.items():
        by_command, in_python = [], []
        for size in sizes:
            frame, text = make(size)
            frame.to_csv(folder / "table.csv", index=False)
            (folder / "study.toml").write_text(text)
            arguments, call = calls(folder / "study.toml", folder / "table.csv", frame, next(outs))
            by_command.append(timeit.timeit(functools.partial(succeed, "fedsurv", *arguments), number=1))
            if size == sizes[0]:
                call()  # a notebook loads the libraries only once
            in_python.append(timeit.timeit(call, number=1))
        yield Row(
            f"{name}, {sizes[0]:,} and {sizes[1]:,} rows",
            " and ".join(map(duration, by_command)),
            "From Python: " + " and ".join(map(duration, in_python)),
        )


def _simulating(study: Path, table: Path, frame: pd.DataFrame, out: Path) -> Calls:
    arguments = ("simulate", study, table, "--sites", SITES, "--out", out)
    return arguments, lambda: fedsurv_server.simulate(study, frame, sites=SITES)


def _predicting(study: Path, table: Path, frame: pd.DataFrame, out: Path) -> Calls:
    model = fedsurv_server.simulate(study, frame[: SIZES[0]], out, sites=SITES).model
    arguments = ("predict", out / "model", table, "--times", "365,1000", "--out", out / "predicted.csv")
    return arguments, lambda: model.predict_survival(frame, [365, 1000])


def _comparing(study: Path, table: Path, frame: pd.DataFrame, out: Path) -> Calls:
    arguments = ("compare", study, table, "--models", MODELS, "--repeats", 3, "--out", out)
    return arguments, lambda: fedsurv_server.compare(study, frame, models=MODELS, repeats=3)
