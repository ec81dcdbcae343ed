"""Filling the report's template. Its sections follow TRIPOD+AI."""

import pandas as pd

from fedsurv.analyses import analysis_of
from fedsurv.report import estimates, plots
from fedsurv.report.fidelity import MAX_PANELS, fidelity_figures
from fedsurv.report.filling import fill
from fedsurv.report.genes import top_genes
from fedsurv.results.cohort_table import LEFT_OUT, WITHHELD
from fedsurv.results.illustrations import Illustrations
from fedsurv.results.labels import MEASURE_LABELS, METRIC_LABELS
from fedsurv.results.results import Results
from fedsurv.results.summary import versions
from fedsurv.study.models import MODELS

SITES_PER_TABLE = 5


def render(template: str, **values: object) -> str:
    return fill(template, metric_labels=METRIC_LABELS, versions=versions(), **values)


def render_report(results: Results, tables: dict[str, pd.DataFrame], illustrations: Illustrations) -> str:
    finished = results.finished
    curves = tables["curves"].groupby("covariate", sort=False) if "curves" in tables else ()
    return render(
        "report.html",
        results=results,
        finished=finished,
        fit=results.fit,
        analysis=analysis_of(finished.plan),
        plan=finished.plan,
        study=results.study,
        method=results.fit.model.study.method,
        rehearsal=results.rehearsal,
        validation=results.performance,
        metrics=results.metrics,
        tables={name: table.to_dict("records") for name, table in tables.items() if name != "cohort"},
        cohort=_in_pages(tables["cohort"]) if "cohort" in tables else [],
        figures=_figures(results, tables, illustrations),
        life_tables={name: estimates.life_table_curves(rows, results.study.outcome) for name, rows in curves},
        model_name=MODELS[results.fit.model.study.method.model].description,
        measure_labels=MEASURE_LABELS,
        max_panels=MAX_PANELS,
        max_forest_rows=estimates.MAX_FOREST_ROWS,
    )


def _figures(
    results: Results, tables: dict[str, pd.DataFrame], illustrations: Illustrations
) -> dict[str, str]:
    fit = results.fit
    figures = {}
    if len(fit.losses) > 1:
        step = "Optimiser step" if fit.inference or fit.synthetic else "Rounds completed"
        figures["training"] = plots.training_curve(fit.losses, step)
    if results.rehearsal and results.rehearsal.scores:
        figures["arms"] = plots.arms(results.metrics)
    if illustrations.risk_groups:
        figures["risk_groups"] = plots.risk_groups(illustrations.risk_groups, fit.model.study)
    if illustrations.profiles:
        figures |= fidelity_figures(results.study, illustrations.profiles)
    drawers = {
        "coefficients": estimates.forest,
        "calibration": estimates.calibration,
        "validation": estimates.by_site,
        "importance": estimates.importance,
        "genes": top_genes,
    }
    return figures | {name: draw(tables[name]) for name, draw in drawers.items() if name in tables}


def _in_pages(cohort: pd.DataFrame) -> list[list[list[str]]]:
    """A few sites at a time, to fit on paper. Sites that withheld everything are not shown."""
    columns = [[str(name), *cells] for name, cells in cohort.items()]
    sites = [
        column for column in columns[1:] if set(column[1:]) - {WITHHELD, LEFT_OUT} or column is columns[1]
    ]
    pages = [[columns[0], *sites[at : at + SITES_PER_TABLE]] for at in range(0, len(sites), SITES_PER_TABLE)]
    return [[list(row) for row in zip(*page, strict=True)] for page in pages]
