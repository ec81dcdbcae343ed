"""The private generator's accuracy against its epsilon, with Cox at the coordinator."""

import pandas as pd

from cohorts import SITES, arguments, bounds, print_means, scored, splits, study_of
from curves import plot_curves
from fedsurv_server.simulation.simulate import federate
from fedsurv_server.simulation.splits import Design

EPSILONS = (0.3, 1, 3, 10)


def main() -> None:
    options, rows = arguments(__doc__), []
    for cohort, sites in SITES.items():
        for seed, split in splits(options.data, cohort, Design(sites=sites, repeats=options.repeats)):
            arms = list(bounds(study_of(options.data, cohort), split, seed))
            for epsilon in EPSILONS:
                model = federate(
                    study_of(options.data, cohort, epsilon=epsilon), split.sites, seed
                ).fitted.model
                arms.append({"arm": "private", "epsilon": epsilon, **scored(model, split.test)})
            rows += [{"cohort": cohort, **arm} for arm in arms]
    results = pd.DataFrame(rows)
    results["label"] = results.arm.where(results.epsilon.isna(), results.epsilon.map("ε = {:g}".format))
    for metric in ("c_index", "ibs"):
        print_means(results, "label", "cohort", metric)
    plot_curves(results, "epsilon", "ε", options.figures / "epsilon.png")


if __name__ == "__main__":
    main()
