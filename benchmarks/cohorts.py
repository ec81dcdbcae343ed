"""What the benchmarks share. ``--data`` is a folder with NAME.csv and NAME.toml for each cohort."""

import argparse
from pathlib import Path

from fedsurv.study import load_study
from fedsurv_server.results import Results
from fedsurv_server.simulation.simulate import simulate_file
from fedsurv_server.simulation.splits import Design

# The numbers of sites in the SYNDSURV paper.
SITES = {"flchain": 32, "metabric": 8, "support": 32, "gbsg": 16}


def arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=10)
    return parser.parse_args()


def rehearse(data: Path, name: str, design: Design, *overrides: str) -> Results:
    return simulate_file(load_study(data / f"{name}.toml", overrides), data / f"{name}.csv", design)


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(cells), "|", flush=True)
