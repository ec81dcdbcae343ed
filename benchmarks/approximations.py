"""How far the fits that cannot equal R's are from it, in standard errors.

``--data`` holds rhc, dialysis and smarto, each with a column `centre`. R supplies veteran and pbcseq.
"""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from cohorts import arguments
from fedsurv.schema import toml_keys
from fedsurv_server import simulate

Keys = dict[str, Any]

DEATHS = {"unit": "days", "event": "event", "event_values": [1], "censored_values": [0]}
VISITS = {"rows": "intervals", "id": "id", "entry": "tstart", "time": "tstop"}
EXAMPLES = {
    "veteran": {
        "outcome": DEATHS | {"time": "time", "max_time": 1000, "horizon": 180},
        "covariates": {
            "trt": {"levels": [1, 2]},
            "celltype": {"levels": ["squamous", "smallcell", "adeno", "large"]},
            "karno": {"range": [0, 100]},
            "age": {"range": [18, 100]},
        },
    },
    "pbcseq": {
        "outcome": DEATHS | VISITS | {"max_time": 5300, "horizon": 1826},
        "covariates": {
            "age": {"range": [18, 100]},
            "log_bili": {"range": [-3, 4]},
            "albumin": {"range": [1, 9]},
        },
    },
}


def run_r(folder: Path, task: str) -> None:
    subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), folder, task], check=True)


def distances(study: Keys, rows: pd.DataFrame, folder: Path, task: str) -> pd.Series:
    outcome = study["outcome"]
    named = {"start": outcome.get("entry"), "stop": outcome["time"], "event": "event", "site": "centre"}
    columns = {name: rows[column] for name, column in named.items() if column}
    for at, (column, own) in enumerate(study["covariates"].items()):
        if "levels" in own:
            columns[f"level{at}"] = rows[column].map({level: n for n, level in enumerate(own["levels"])})
        else:
            columns[f"number{at}"] = rows[column]
    pd.DataFrame(columns).to_csv(folder / "rows.csv", index=False)
    run_r(folder, task)
    theirs = pd.read_csv(folder / "estimates.csv")
    ours = simulate(study, rows, site_column="centre", test_fraction=0).tables["coefficients"]
    return (abs(ours.coef - theirs.coef) / theirs.se).set_axis(ours.term)


def shortcut_distances(study: Keys, rows: pd.DataFrame) -> pd.Series:
    shortcut = simulate(study, rows, site_column="centre", test_fraction=0).tables["internal-external"]
    refitted = simulate(study, rows, site_column="centre", leave_site_out=True).tables["validation"]
    both = shortcut.merge(refitted, on=["site", "measure"], suffixes=("", "_refitted"))
    return (abs(both.value - both.value_refitted) / both.se_refitted).groupby(both.measure).max()


def show(heading: str, figures: pd.Series) -> None:
    print(heading, figures.round(3).to_string(header=False), "", sep="\n", flush=True)


def main() -> None:
    data = arguments(__doc__).data
    cohorts = {
        name: (toml_keys(data / f"{name}.toml"), pd.read_csv(data / f"{name}.csv"))
        for name in ("rhc", "dialysis", "smarto")
    }
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        run_r(folder, "examples")
        for name, keys in EXAMPLES.items():
            rows = pd.read_csv(folder / f"{name}.csv")
            cohorts[name] = keys | {"name": name}, rows.assign(centre=rows.get("id", rows.index) % 3)

        for name in ("rhc", "dialysis", *EXAMPLES):
            study, rows = cohorts[name]
            study = study | {"method": {"name": "cox", "stratify_by_site": False}}
            show(f"One baseline on {name}", distances(study, rows, folder, "pooled"))
        show("Internal-external figures on dialysis", shortcut_distances(*cohorts["dialysis"]))
        study, rows = cohorts["smarto"]
        study |= {"missing": "multiple", "imputations": 50}
        show("Imputations of smarto", distances(study, rows, folder, "imputed"))


if __name__ == "__main__":
    main()
