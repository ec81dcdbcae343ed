"""Table 2 and Figures 2 to 4 of the SYNDSURV paper, with the generator as published."""

import numpy as np
import pandas as pd
from DataSynthesizer.lib import PrivBayes
from sklearn.metrics import mutual_info_score

from cohorts import SITES, arguments, bounds, print_means, scored, splits, study_of
from curves import plot_curves
from fedsurv.cohort import Cohort
from fedsurv.models.central import fit_central
from fedsurv.synthesis.upload import make_upload
from fedsurv_server.simulation.splits import Design

ROWS = (10, 100, 1000, 3000)
NOISE = {"paper, no noise": 0, "paper, ε = 0.1": 0.1}
MODELS = ("cox", "deephit")


def one_parent_information(child: pd.Series, parents: pd.DataFrame) -> float:
    """The number that DataSynthesizer works out, without its slow joining of strings row by row."""
    return mutual_info_score(None, None, contingency=_counts(child, parents.squeeze(axis=1)))


def _counts(first: pd.Series, second: pd.Series) -> np.ndarray:
    rows, columns = pd.factorize(first)[0], pd.factorize(second)[0]
    counts = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(counts, (rows, columns), 1)
    return counts


def main() -> None:
    PrivBayes.mutual_information = one_parent_information
    options, rows = arguments(__doc__), []
    for cohort, sites in SITES.items():
        studies = {model: study_of(options.data, cohort, model=model) for model in MODELS}
        for seed, split in splits(options.data, cohort, Design(sites=sites, repeats=options.repeats)):
            arms = [
                {"model": model, **arm} for model in MODELS for arm in bounds(studies[model], split, seed)
            ]
            for arm, epsilon in NOISE.items():
                generator = study_of(options.data, cohort, generator="paper", epsilon=epsilon, rows=max(ROWS))
                uploads = [make_upload(generator, site).cohort for site in split.sites.values()]
                for count in ROWS:
                    synthetic = Cohort.join([upload[np.arange(count)] for upload in uploads])
                    for model in MODELS:
                        fitted = fit_central(studies[model], synthetic, seed)[0]
                        arms.append({"model": model, "arm": arm, "rows": count, **scored(fitted, split.test)})
            rows += [{"cohort": cohort, **arm} for arm in arms]
        results = pd.DataFrame(rows)
        for metric in ("c_index", "td_auc"):
            print_means(
                results[results.rows.isna() | (results.rows == 1000)], ["model", "arm"], "cohort", metric
            )
    for model, own in results.groupby("model"):
        plot_curves(own, "rows", "Rows per site", options.figures / f"paper-{model}.png")


if __name__ == "__main__":
    main()
