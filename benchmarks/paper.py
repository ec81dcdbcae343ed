"""Table 2 and Figures 2 to 4 of the SYNDSURV paper, with the generator as published."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from DataSynthesizer.lib import PrivBayes
from sklearn.metrics import mutual_info_score

from cohorts import SITES, arguments, bounds, print_means, scored, splits, study_of
from curves import plot_curves
from fedsurv.models.central import fit_central
from fedsurv.results.rehearsal import Split, SplitOptions
from fedsurv.synthesis.upload import make_upload
from fedsurv.tables.cohort import Cohort

ROWS = (10, 100, 1000, 3000)
NOISE = {"paper, no noise": 0, "paper, ε = 0.1": 0.1}
# The paper adds noise only under DeepHit, which is slow and so gets fewer splits.
MODELS_BY_ARM = {"paper, no noise": ("cox", "deephit"), "paper, ε = 0.1": ("deephit",)}
DEEPHIT_REPEATS = 3


def one_parent_information(child: pd.Series, parents: pd.DataFrame) -> float:
    """The number that DataSynthesizer works out, without its slow joining of strings row by row."""
    return mutual_info_score(None, None, contingency=_counts(child, parents.squeeze(axis=1)))


def _counts(first: pd.Series, second: pd.Series) -> np.ndarray:
    rows, columns = pd.factorize(first)[0], pd.factorize(second)[0]
    counts = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(counts, (rows, columns), 1)
    return counts


def one_split(data: Path, cohort: str, split: Split, seed: int) -> Iterator[dict[str, object]]:
    models = ("cox", "deephit") if seed < DEEPHIT_REPEATS else ("cox",)
    studies = {model: study_of(data, cohort, model=model) for model in models}
    for model, study in studies.items():
        yield from ({"model": model, **arm} for arm in bounds(study, split, seed))
    for arm, epsilon in NOISE.items():
        if not (wanted := [model for model in models if model in MODELS_BY_ARM[arm]]):
            continue
        generator = study_of(data, cohort, generator="paper", epsilon=epsilon, rows=max(ROWS))
        uploads = [make_upload(generator, site).cohort for site in split.sites.values()]
        for count, model in itertools.product(ROWS, wanted):
            synthetic = Cohort.join([upload[np.arange(count)] for upload in uploads])
            fitted = fit_central(studies[model], synthetic, seed).model
            yield {"model": model, "arm": arm, "rows": count, **scored(fitted, split.test)}


def main() -> None:
    PrivBayes.mutual_information = one_parent_information
    options = arguments(__doc__)
    results = pd.DataFrame(
        {"cohort": cohort, **arm}
        for cohort, sites in SITES.items()
        for seed, split in splits(options.data, cohort, SplitOptions(sites=sites, repeats=options.repeats))
        for arm in one_split(options.data, cohort, split, seed)
    )
    for metric in ("c_index", "td_auc"):
        print_means(results[results.rows.isna() | (results.rows == 1000)], ["model", "arm"], "cohort", metric)
    for model, own in results.groupby("model"):
        plot_curves(own, "rows", "Rows per site", options.figures / f"paper-{model}.png")


if __name__ == "__main__":
    main()
