"""Filling the report's template. Its sections follow TRIPOD+AI."""

import jinja2
import numpy as np
import pandas as pd

from fedsurv.stats.metrics import METRIC_LABELS
from fedsurv.study import AdFed, Rounds
from fedsurv.study.models import MODELS
from fedsurv_server.methods.assess import SMALLEST_CELL
from fedsurv_server.report import estimates, plots
from fedsurv_server.report.fidelity import MAX_PANELS, fidelity_figures
from fedsurv_server.report.genes import top_genes
from fedsurv_server.report.tables import MEASURE_LABELS
from fedsurv_server.results import Results
from fedsurv_server.results_file import versions

SITES_PER_TABLE = 5


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(count="{:,}".format, number=_number, p=_p_value, g="{:g}".format)
    shared = {"metric_labels": METRIC_LABELS, "versions": versions()}
    return environment.get_template(template).render(**shared, **values)


def render_report(results: Results, tables: dict[str, pd.DataFrame]) -> str:
    finished = results.finished
    curves = tables["curves"].groupby("covariate", sort=False) if "curves" in tables else ()
    return render(
        "report.html",
        results=results,
        finished=finished,
        task=finished.task,
        study=results.study,
        method=finished.fitted.model.study.method,
        rehearsal=results.rehearsal,
        validation=results.validation,
        metrics=results.metrics,
        tables={name: table.to_dict("records") for name, table in tables.items() if name != "cohort"},
        cohort=_in_pages(tables["cohort"]) if "cohort" in tables else [],
        figures=_figures(results, tables),
        life_tables={name: estimates.life_table_curves(rows, results.study.outcome) for name, rows in curves},
        model_name=MODELS[finished.fitted.model.study.method.model].description,
        measure_labels=MEASURE_LABELS,
        max_panels=MAX_PANELS,
        max_forest_rows=estimates.MAX_FOREST_ROWS,
        smallest_cell=SMALLEST_CELL,
        odds_factor=np.exp(results.privacy.get("epsilon", 0)),
    )


def _figures(results: Results, tables: dict[str, pd.DataFrame]) -> dict[str, str]:
    fitted, rehearsal, figures = results.finished.fitted, results.rehearsal, {}
    if len(fitted.losses) > 1:
        step = "Rounds completed" if isinstance(results.study.method, Rounds | AdFed) else "Optimiser step"
        figures["training"] = plots.training_curve(fitted.losses, step)
    if rehearsal and rehearsal.scores:
        figures["arms"] = plots.arms(results.metrics)
    if rows := results.rows_at_hand:
        figures["risk_groups"] = plots.risk_groups(fitted.model, rows)
    if rehearsal and fitted.uploads:
        figures |= fidelity_figures(fitted, rehearsal.training_rows)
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
    sites = [column for column in columns[1:] if len(set(column[1:])) > 1 or column is columns[1]]
    pages = [[columns[0], *sites[at : at + SITES_PER_TABLE]] for at in range(0, len(sites), SITES_PER_TABLE)]
    return [[list(row) for row in zip(*page, strict=True)] for page in pages]


def _number(value: float, pattern: str = ".3f") -> str:
    return "n/a" if np.isnan(value) else format(value, pattern)


def _p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else _number(p)
