"""An analysis in plain words, for the approval and the report."""

from fedsurv.study.methods import ExactCox
from fedsurv.study.models import MODELS
from fedsurv.study.study import Study


def in_words(study: Study) -> str:
    method = study.method
    model = "a Fine-Gray model" if method.subdistribution else MODELS[method.model].description
    treatment, propensity = method.exposure
    parts = [
        f"{model} of {method.formula or 'every covariate'}",
        *([] if method.exact else [f"by the method {method.name}"]),
        *([f"stratified by {' and '.join(method.stratified_by)}"] if method.stratified_by else []),
        *(
            f"with an effect of {column} that changes at {' and '.join(f'{time:g}' for time in times)}"
            for column, times in method.periods.items()
        ),
        *([f"for the effect of {treatment}"] if treatment else []),
        *([_weights(method)] if isinstance(method, ExactCox) and propensity else []),
        f"among patients with {method.where}" if method.where else "among all patients",
        f"followed for {study.followed.max_time:g} {study.outcome.unit}",
    ]
    return ", ".join(parts)


def _weights(method: ExactCox) -> str:
    like = {"ate": "all", "att": "the treated", "overlap": "the overlap of the arms"}[method.estimand]
    site = " and the site" * method.propensity_by_site
    return f"weighted to resemble {like} by its propensity given {method.propensity}{site}"
