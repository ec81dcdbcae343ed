"""Sites that differ in size, in their patients' risk, or in their length of follow-up."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cohorts import SITES, arguments, bounds, print_means, scored, splits, study_of
from fedsurv.models.central import fit_central
from fedsurv.results.rehearsal import SplitOptions
from fedsurv.tables.cohort import Cohort
from fedsurv_server.simulation.simulate import federate

LARGEST_OVER_SMALLEST = 30


def deals(
    rows: Cohort, risk: np.ndarray, sites: int, random: np.random.Generator
) -> dict[str, list[np.ndarray]]:
    def by_noisy_rank(values: np.ndarray) -> list[np.ndarray]:
        rank = pd.Series(values).rank(pct=True).to_numpy()
        return np.array_split(np.argsort(rank + random.normal(0, rank.std(), len(rows))), sites)

    sizes = np.geomspace(1, LARGEST_OVER_SMALLEST, sites)
    ends = (np.cumsum(sizes) / sizes.sum() * len(rows)).astype(int)[:-1]
    return {
        "size": np.split(random.permutation(len(rows)), ends),
        "case mix": by_noisy_rank(risk),
        "follow-up": by_noisy_rank(rows.time),
    }


def main() -> None:
    options, results = arguments(__doc__), []
    for cohort, sites in SITES.items():
        studies = {name: study_of(options.data, cohort, name=name) for name in ("syndsurv", "fedavg")}
        for seed, split in splits(options.data, cohort, SplitOptions(sites=1, repeats=options.repeats)):
            [rows] = split.sites.values()
            risk = fit_central(studies["fedavg"], rows, seed).model.curves(rows.values).risk
            for differ, parts in deals(rows, risk, sites, np.random.default_rng(seed)).items():
                dealt = replace(split, sites={str(number): rows[part] for number, part in enumerate(parts)})
                arms = list(bounds(studies["fedavg"], dealt, seed))
                for name, study in studies.items():
                    arms.append(
                        {
                            "arm": name,
                            **scored(federate(study, dealt.sites, seed).findings.fit.model, split.test),
                        }
                    )
                results += [{"cohort": cohort, "differ": differ, **arm} for arm in arms]
    print_means(pd.DataFrame(results), ["differ", "arm"], "cohort", "c_index")


if __name__ == "__main__":
    main()
