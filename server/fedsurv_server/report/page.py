"""Filling the report's template."""

import jinja2
import numpy as np

from fedsurv.metrics import METRIC_LABELS
from fedsurv.protocol import REQUESTS
from fedsurv.study import Syndsurv
from fedsurv_server.report import plots
from fedsurv_server.report.fidelity import MAX_PANELS, fidelity_figures
from fedsurv_server.results import Results, versions


def render_report(results: Results) -> str:
    fitted, rehearsal = results.fitted, results.rehearsal
    is_syndsurv = isinstance(results.study.method, Syndsurv)
    tested = rehearsal is not None and len(rehearsal.split.test) > 0

    figures = {
        "training": plots.training_curve(
            fitted.losses, "Optimiser step" if is_syndsurv else "Rounds completed"
        )
    }
    if rehearsal and tested:
        figures["arms"] = plots.arms(results.metrics)
        figures["risk_groups"] = plots.risk_groups(fitted.model, rehearsal.split.test)
    elif is_syndsurv:
        figures["risk_groups"] = plots.risk_groups(fitted.model, fitted.synthetic)
    elif rehearsal:
        figures["risk_groups"] = plots.risk_groups(fitted.model, rehearsal.intake.cohort)
    if rehearsal and is_syndsurv:
        figures |= fidelity_figures(fitted, rehearsal.training_rows)

    coefficients = fitted.model.coefficients()
    if coefficients is not None:
        with np.errstate(over="ignore"):
            coefficients["hazard_ratio"] = np.exp(coefficients["coef"])
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["count"] = "{:,}".format
    return environment.get_template("report.html").render(
        results=results,
        study=results.study,
        method=results.study.method,
        rehearsal=rehearsal,
        is_syndsurv=is_syndsurv,
        tested=tested,
        max_panels=MAX_PANELS,
        odds_factor=np.exp(results.privacy.get("epsilon", 0)),
        figures=figures,
        metrics=results.metrics,
        metric_labels=METRIC_LABELS,
        coefficients=None if coefficients is None else coefficients.to_dict("records"),
        kinds={
            kind: request.contents
            for kind, request in REQUESTS.items()
            if any(kind in sent for sent in results.traffic.values())
        },
        versions=versions(),
    )
