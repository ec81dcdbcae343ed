"""Table 3 of the AdFed paper on two public expression sets: each cohort is left out in turn."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import SVC
from xgboost import XGBClassifier

from cohorts import arguments, print_means, scored, splits, study_of
from fedsurv.results.rehearsal import Split, SplitOptions
from fedsurv.stats.censoring import own_status
from fedsurv.stats.metrics.classification import classification_scores
from fedsurv_server.simulation.simulate import federate

CLASSIFIERS = {
    "random forest": lambda: RandomForestClassifier(random_state=0),
    "XGBoost": lambda: XGBClassifier(n_jobs=1),
    "SVM": SVC,
}


def single_sites(split: Split, horizon: float) -> Iterator[dict[str, object]]:
    """The libraries' defaults, with the same weights for censoring."""
    for site in split.sites.values():
        failed, weight = own_status(site.response, horizon)
        for name, make in CLASSIFIERS.items():
            fitted = make().fit(site.values[weight > 0], failed[weight > 0], sample_weight=weight[weight > 0])
            rows = split.test.values
            chance = (
                expit(fitted.decision_function(rows)) if name == "SVM" else fitted.predict_proba(rows)[:, 1]
            )
            yield {
                "arm": f"one site, {name}",
                **classification_scores(split.test.response, np.asarray(chance), horizon),
            }


def main() -> None:
    data, results = arguments(__doc__).data, []
    for cohort in ("ovarian", "breast"):
        for number, split in splits(data, cohort, SplitOptions(site_column="cohort", leave_site_out=True)):
            if not number:
                continue
            for method in ("adfed", "fedavg", "fedprox"):
                study = study_of(data, cohort, name=method)
                model = federate(study, split.sites, seed=0).findings.fit.model
                results.append({"cohort": cohort, "arm": method, **scored(model, split.test)})
            results += [{"cohort": cohort, **arm} for arm in single_sites(split, study.outcome.horizon)]
    for metric in ("auc", "accuracy", "f1"):
        print_means(pd.DataFrame(results), "arm", "cohort", metric)


if __name__ == "__main__":
    main()
