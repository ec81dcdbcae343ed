"""What the benchmarks share. ``--data`` is a folder with NAME.csv and NAME.toml for each cohort."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from fedsurv.models.central import fit_central
from fedsurv.models.model import Model
from fedsurv.results.rehearsal import Split, SplitOptions
from fedsurv.stats.metrics import score
from fedsurv.study import Study, load_study
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.expression import Source
from fedsurv.tables.intake import validate_cohort
from fedsurv_server.simulation.splits import Splitter

# The numbers of sites in the SYNDSURV paper.
SITES = {"flchain": 32, "metabric": 8, "support": 32, "gbsg": 16}


def arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--figures", type=Path, default=Path("docs/figures"))
    parser.add_argument("--only", default="", help="A pattern for the arms to run, in methods.py")
    return parser.parse_args()


def study_of(data: Path, cohort: str, **method: object) -> Study:
    return load_study(data / f"{cohort}.toml", [f"method.{key}={value}" for key, value in method.items()])


def splits(data: Path, name: str, design: SplitOptions) -> Iterator[tuple[int, Split]]:
    """The very splits that ``fedsurv simulate`` makes."""
    study = study_of(data, name)
    table = Source(data / f"{name}.csv").read(study, [*study.columns, *design.columns])
    splitter = Splitter(design, table, validate_cohort(study, table, design.site_column))
    return ((number, splitter.split(number)) for number in range(len(splitter)))


def scored(model: Model, test: Cohort) -> dict[str, float]:
    return score(
        test.response,
        model.curves(test.values),
        model.study.outcome.horizon,
        classifies=model.study.classifies,
    )


def bounds(study: Study, split: Split, seed: int) -> Iterator[dict[str, object]]:
    pooled = fit_central(study, Cohort.join(list(split.sites.values())), seed).model
    yield {"arm": "pooled", **scored(pooled, split.test)}
    alone = [fit_central(study, site, seed).model for site in split.sites.values() if site.event.any()]
    yield {"arm": "isolated", **pd.DataFrame([scored(model, split.test) for model in alone]).mean()}


def print_means(results: pd.DataFrame, rows: str | list[str], columns: str | list[str], metric: str) -> None:
    """A Markdown table of means over the repeats."""
    table = results.pivot_table(metric, rows, columns, sort=False)
    lines = [[metric, *table.columns], ["---"] * (1 + table.shape[1])]
    lines += [[label, *(f"{value:.4f}" for value in values)] for label, values in table.iterrows()]
    print(*("| " + " | ".join(map(str, line)) + " |" for line in lines), "", sep="\n", flush=True)
