"""How far curves, predictions and the proportional hazards test are from R's, on all rows of each cohort."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from cohorts import SITES, arguments, splits, study_of
from fedsurv.analyses.fitting import Findings
from fedsurv.results.rehearsal import SplitOptions
from fedsurv.tables.cohort import Cohort
from fedsurv_server.simulation.simulate import federate

DESIGNS = {cohort: SplitOptions(sites=sites, test_fraction=0) for cohort, sites in SITES.items()} | {
    "hodgkin": SplitOptions(sites=4, test_fraction=0),
    "tcga_brca": SplitOptions(site_column="region", test_fraction=0),
}


def distances(findings: Findings, sites: list[Cohort], folder: Path) -> dict[str, object]:
    model = findings.fit.model
    sites = [model.predictable(site) for site in sites]
    cohort = Cohort.join(sites)
    event_times = np.quantile(cohort.time[cohort.event], np.linspace(0.05, 0.95, 50), method="nearest")
    times = np.append(event_times, np.linspace(event_times[0], event_times[-1], 50))
    log_risk, predicted, _ = vars(model.predict_values(cohort.values, times)).values()

    columns = {"stop": cohort.time, "event": cohort.event.astype(int), "log_risk": log_risk}
    columns["site"] = np.repeat(np.arange(len(sites)), [len(site) for site in sites])
    columns |= {} if cohort.response.start is None else {"start": cohort.response.start}
    columns |= {f"value{at}": cells for at, cells in enumerate(cohort.values.T)}
    columns |= {f"term{at}": cells for at, cells in enumerate(model.design.matrix(cohort.values).T)}
    pd.DataFrame(columns).to_csv(folder / "rows.csv", index=False)
    curves = [("all", 0, findings.assessment.curve)]
    for at, groups in findings.assessment.groups.items():
        curves += [(f"value{at}", level, own) for level, own in groups.curves.items()]
    points = (pd.DataFrame({"covariate": at, "level": level, **vars(own.curve)}) for at, level, own in curves)
    pd.concat(points).to_csv(folder / "points.csv", index=False)
    np.savetxt(folder / "times.txt", times)
    subprocess.run(
        ["Rscript", Path(__file__).with_name("survfit.R"), folder], check=True, capture_output=True
    )

    points = pd.read_csv(folder / "points.csv")
    gaps = pd.DataFrame(
        {key: abs(points[key] - points[f"r_{key}"]) for key in ("survival", "lower", "upper")}
    )
    overall = points.covariate == "all"
    allowed = np.fmax(0.005, points.r_se * np.where(overall, 1 / 4, 1 / 2))
    expected = np.exp(-np.outer(np.exp(log_risk - log_risk.mean()), np.loadtxt(folder / "hazard.txt")))
    test = findings.fit.inference and findings.fit.inference.proportionality.overall.chi_square
    return {
        "events": cohort.event.sum(),
        "curve": gaps.survival[overall].max(),
        "band": gaps[overall][["lower", "upper"]].max(axis=None),
        "groups": gaps.survival[~overall].max(),
        "their bands": gaps[~overall][["lower", "upper"]].max(axis=None),
        "share of target": (gaps.max(axis=1) / allowed).max(),
        "prediction": abs(predicted - expected).mean(axis=0).max(),
        "test": test,
        "R's test": float(np.loadtxt(folder / "test.txt")),
    }


def main() -> None:
    data = arguments(__doc__).data
    results = {}
    for cohort, design in DESIGNS.items():
        [(seed, split)] = splits(data, cohort, design)
        for method in ("cox", "fedavg"):
            findings = federate(study_of(data, cohort, name=method), split.sites, seed).findings
            with tempfile.TemporaryDirectory() as folder:
                results[cohort, method] = distances(findings, list(split.sites.values()), Path(folder))
    print(pd.DataFrame.from_dict(results, orient="index").round(4).to_string())


if __name__ == "__main__":
    main()
