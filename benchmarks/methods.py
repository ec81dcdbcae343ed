"""Each method's accuracy beside its traffic, at default settings, between pooled and isolated training."""

import re
from dataclasses import asdict
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed

from cohorts import SITES, arguments, bounds, print_means, scored, splits, study_of
from curves import plot_curves
from fedsurv.models.central import fit_central
from fedsurv.results.rehearsal import Split, SplitOptions
from fedsurv.tables.cohort import Cohort
from fedsurv_server.simulation.simulate import federate

ARMS: dict[str, dict[str, object]] = {
    **{name: {"name": name, "model": "cox"} for name in ("cox", "fedavg", "fedprox", "fedadam", "adfed")},
    **{f"syndsurv, ε = {epsilon}": {"name": "syndsurv", "epsilon": epsilon} for epsilon in (0.3, 1, 3, 10)},
    **{
        f"joint, ε = {epsilon}": {"name": "syndsurv-joint", "epsilon": epsilon}
        for epsilon in (0.1, 0.3, 1, 3)
    },
    "joint, ε = 1, DeepHit": {"name": "syndsurv-joint", "model": "deephit"},
    "fedavg, DeepHit": {"name": "fedavg", "model": "deephit"},
}


def one_split(data: Path, cohort: str, split: Split, seed: int, only: str) -> list[dict[str, object]]:
    arms = list(bounds(study_of(data, cohort), split, seed))
    if re.search(only, "pooled, DeepHit"):
        rows = Cohort.join(list(split.sites.values()))
        pooled = fit_central(study_of(data, cohort, model="deephit"), rows, seed)
        arms.append({"arm": "pooled, DeepHit", **scored(pooled.model, split.test)})
    for arm, method in ARMS.items():
        if not re.search(only, arm):
            continue
        finished = federate(study_of(data, cohort, **method), split.sites, seed, split.held_out)
        figures = scored(finished.findings.fit.model, split.test) | asdict(finished.traffic.busiest)
        arms.append({"arm": arm, "epsilon": method.get("epsilon"), **figures})
    return [{"cohort": cohort, **arm} for arm in arms]


def main() -> None:
    options = arguments(__doc__)
    designs = {cohort: SplitOptions(sites=sites, repeats=options.repeats) for cohort, sites in SITES.items()}
    designs["tcga_brca"] = SplitOptions(site_column="region", split_column="split")
    done = Parallel(n_jobs=-1)(
        delayed(one_split)(options.data, cohort, split, seed, options.only)
        for cohort, design in designs.items()
        for seed, split in splits(options.data, cohort, design)
    )
    results = pd.DataFrame([arm for arms in done for arm in arms])
    for figure in ("c_index", "ibs", "round_trips", "bytes_sent", "bytes_received"):
        print_means(results, "arm", "cohort", figure)
    private = results.assign(arm=results.arm.str.replace(r", ε = [\d.]+$", "", regex=True))
    shown = private.arm.isin(["pooled", "isolated", "syndsurv", "joint"]) & private.cohort.isin(SITES)
    plot_curves(private[shown], "epsilon", "ε", options.figures / "epsilon.png")


if __name__ == "__main__":
    main()
