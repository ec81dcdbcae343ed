"""``fedsurv demo``: two methods on a public cohort, with three site processes over TLS."""

import itertools
import sys
from importlib.resources import as_file, files
from pathlib import Path

import pandas as pd

from fedsurv.csv_files import write_csv
from fedsurv.files import check_new_file, write_atomically
from fedsurv.output.folder import check_unused, write_output
from fedsurv.output.stored import StudyResults
from fedsurv.output.terminal import cost_of, estimates_of, print_metrics, print_notices
from fedsurv.progress import progress_bars
from fedsurv.report import REPORT_FILE
from fedsurv.results.rehearsal import SplitOptions
from fedsurv.results.summary import RESULTS_FILE
from fedsurv.study import Study, load_study
from fedsurv.tables.table import Table
from fedsurv_server.simulation.simulate import simulate

DEFAULT_FOLDER = "fedsurv-demo"
METHODS = ("syndsurv", "fedavg")
SITES = 3


def demo_study(method: str) -> Study:
    with as_file(files(__package__) / "flchain.toml") as path:
        return load_study(path, [f"method.name={method}"])


def demo_frame() -> pd.DataFrame:
    """Serum free light chain and mortality (Dispenzieri et al. 2012), as scikit-survival ships it."""
    from sksurv.datasets import load_flchain

    covariates, outcome = load_flchain()
    frame: pd.DataFrame = covariates.assign(futime=outcome["futime"], death=outcome["death"].astype(int))
    return frame[demo_study(METHODS[0]).columns]


def write_demo_data(out: Path) -> None:
    frame, study = demo_frame(), (files(__package__) / "flchain.toml").read_bytes()
    parts = {out: frame} | {out / f"site-{site + 1}": frame[site::SITES] for site in range(SITES)}
    for folder in parts:
        check_new_file(folder / "patients.csv")
        check_new_file(folder / "study.toml")
    for folder, rows in parts.items():
        write_csv(folder / "patients.csv", rows)
        write_atomically(folder / "study.toml", study)


def run_demo(out: Path | None) -> None:
    numbered = (Path(f"{DEFAULT_FOLDER}-{number}") for number in itertools.count(2))
    out = out or next(path for path in itertools.chain([Path(DEFAULT_FOLDER)], numbered) if not path.exists())
    check_unused(out)
    table, metrics, costs = Table("FLCHAIN", demo_frame()), {}, {}
    for method in METHODS:
        print(f"{method} on FLCHAIN, with {SITES} site processes over mutual TLS", file=sys.stderr)
        with progress_bars() as progress:
            rehearsed = simulate(demo_study(method), table, SplitOptions(sites=SITES, network=True), progress)
            write_output(out / method, rehearsed, progress)
        results = StudyResults.load(out / method, RESULTS_FILE)
        print_notices(results)
        arms = estimates_of(results)
        metrics[method], costs[method] = arms.pop("federated"), cost_of(results)
    print_metrics(metrics | arms, costs)
    for method in METHODS:
        print(f"Report for {method}: {out / method / REPORT_FILE}")
