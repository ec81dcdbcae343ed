"""FedAvg, FedProx and FedAdam against pooled and isolated training, at default settings."""

import pandas as pd

from cohorts import SITES, arguments, bounds, print_means, scored, splits, study_of
from fedsurv_server.simulation.simulate import federate
from fedsurv_server.simulation.splits import Design


def main() -> None:
    options, results = arguments(__doc__), []
    designs = {cohort: Design(sites=sites, repeats=options.repeats) for cohort, sites in SITES.items()}
    designs["tcga_brca"] = Design(site_column="region", split_column="split")
    for cohort, design in designs.items():
        for seed, split in splits(options.data, cohort, design):
            arms = list(bounds(study_of(options.data, cohort), split, seed))
            # min_sites turns the masks off, which saves time and changes no result.
            for method in ("fedavg", "fedprox", "fedadam"):
                model = federate(
                    study_of(options.data, cohort, name=method, min_sites=1), split.sites, seed
                ).fitted.model
                arms.append({"arm": method, **scored(model, split.test)})
            results += [{"cohort": cohort, **arm} for arm in arms]
    print_means(pd.DataFrame(results), "arm", "cohort", "c_index")


if __name__ == "__main__":
    main()
