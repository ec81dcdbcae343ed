"""DeepHit on pooled rows and under FedAvg, at default settings."""

import pandas as pd

from cohorts import SITES, arguments, print_means, scored, splits, study_of
from fedsurv.cohort import Cohort
from fedsurv.models.central import fit_central
from fedsurv_server.simulation.simulate import federate
from fedsurv_server.simulation.splits import Design


def main() -> None:
    options, results = arguments(__doc__), []
    for cohort in ("flchain", "metabric", "gbsg"):
        # min_sites turns the masks off, which saves time and changes no result.
        study = study_of(options.data, cohort, name="fedavg", model="deephit", min_sites=1)
        for seed, split in splits(options.data, cohort, Design(sites=SITES[cohort], repeats=options.repeats)):
            models = {
                "pooled": fit_central(study, Cohort.join(list(split.sites.values())), seed).model,
                "fedavg": federate(study, split.sites, seed).fitted.model,
            }
            results += [
                {"cohort": cohort, "arm": arm, **scored(model, split.test)} for arm, model in models.items()
            ]
    for metric in ("c_index", "ibs"):
        print_means(pd.DataFrame(results), "arm", "cohort", metric)


if __name__ == "__main__":
    main()
