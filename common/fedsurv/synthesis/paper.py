"""Algorithm 1 of SYNDSURV (Rollo et al. 2024) as published, for comparison. It protects no patient.

Its noise covers the covariates' network only. The domains, the labelling model and the time of
censoring all come straight from the real rows.
"""

import io
import secrets
import tempfile
import warnings
from contextlib import redirect_stdout
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost
from DataSynthesizer.DataDescriber import DataDescriber
from DataSynthesizer.DataGenerator import DataGenerator
from DataSynthesizer.lib import PrivBayes

from fedsurv.arrays import Floats
from fedsurv.design.terms import all_terms, expand
from fedsurv.study import Categorical, Numeric, Study
from fedsurv.study.methods import Synthesis
from fedsurv.tables.cohort import Cohort

# The paper does not give its settings. Shallow trees suit sites of a few hundred patients.
AFT = {
    "objective": "survival:aft",
    "aft_loss_distribution": "normal",
    "aft_loss_distribution_scale": 1.2,
    "learning_rate": 0.05,
    "max_depth": 2,
    "nthread": 1,
}
BOOSTING_ROUNDS = 100

# DataSynthesizer forks a pool at every step, which is unsafe beside gRPC's threads.
PrivBayes.Pool = lambda: ThreadPool(1)


def draw_as_published(study: Study, method: Synthesis, cohort: Cohort) -> Cohort:
    """Draw covariates from DataSynthesizer's Bayesian network, and label them with XGBoost's predicted times.

    A predicted time beyond the longest real follow-up is censored there (Rollo et al. 2024).
    """
    values = _draw_covariates(study, method, cohort.values)
    terms = all_terms(study.covariates)
    longest = cohort.time.max()
    # The model is for the logarithm of time, so a time of zero is moved up a little.
    lower = np.maximum(cohort.time, study.outcome.max_time * 1e-4)
    real = xgboost.DMatrix(
        expand(cohort.values, terms),
        label_lower_bound=lower,
        label_upper_bound=np.where(cohort.event, lower, np.inf),
    )
    labeller = xgboost.train(AFT | {"base_score": float(np.median(lower))}, real, BOOSTING_ROUNDS)
    time = labeller.predict(xgboost.DMatrix(expand(values, terms))).astype(np.float64)
    return Cohort.of(values, np.minimum(time, longest), time <= longest)


def _draw_covariates(study: Study, method: Synthesis, values: Floats) -> Floats:
    specs = list(study.covariates.values())
    # DataSynthesizer passes column names to eval, so it never sees the study's own.
    frame = pd.DataFrame(values).add_prefix("x")
    for name, spec in zip(frame, specs, strict=True):
        known = frame[name].dropna().to_numpy()
        lowest = 0 if isinstance(spec, Categorical) else spec.typical_range[0]
        frame[name] = frame[name].fillna(np.quantile(known, 0.5, method="lower") if len(known) else lowest)
    settings = {
        "dataset_file": io.StringIO(frame.to_csv(index=False)),
        "epsilon": method.epsilon,
        "attribute_to_datatype": dict.fromkeys(frame, "Float"),
        "attribute_to_is_categorical": {
            n: True for n, s in zip(frame, specs, strict=True) if isinstance(s, Categorical)
        },
        "attribute_to_is_candidate_key": dict.fromkeys(frame, False),
        "seed": secrets.randbits(32),
    }
    describer = DataDescriber()
    generator = DataGenerator()
    # It also passes its own printed numbers to eval, and cannot read the way NumPy 2 prints them.
    with (
        np.printoptions(legacy="1.25"),
        redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
        tempfile.TemporaryDirectory() as folder,
    ):
        if min(frame.shape) > 1:
            describer.describe_dataset_in_correlated_attribute_mode(k=method.parents, **settings)
            generate = generator.generate_dataset_in_correlated_attribute_mode
        else:
            describer.describe_dataset_in_independent_attribute_mode(**settings)
            generate = generator.generate_dataset_in_independent_mode
        description = Path(folder) / "description.json"
        describer.save_dataset_description_to_file(description)
        generate(method.rows, description, seed=secrets.randbits(32))
    # Its CSV reader can round a value just past the real extremes.
    drawn = generator.synthetic_dataset.to_numpy(dtype=np.float64).clip(
        frame.min().to_numpy(), frame.max().to_numpy()
    )
    whole = [isinstance(spec, Numeric) and spec.integer for spec in specs]
    return np.asarray(np.where(whole, drawn.round(), drawn))
