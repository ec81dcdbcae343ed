"""Filling the report's template. Its sections follow TRIPOD+AI."""

import math
from dataclasses import dataclass

import pandas as pd
from markupsafe import Markup

from fedsurv.analyses import analysis_of
from fedsurv.report import curves, estimates, plots, treatment
from fedsurv.report.canvas import Picture
from fedsurv.report.fidelity import MAX_PANELS, fidelity_figures
from fedsurv.report.filling import fill
from fedsurv.report.forest import MAX_FOREST_ROWS, forest
from fedsurv.report.genes import top_genes
from fedsurv.results.cohort_table import LEFT_OUT, WITHHELD
from fedsurv.results.equation import Equation
from fedsurv.results.forest import Ratio, Row, forest_rows
from fedsurv.results.headlines import effect_text, headlines, ratio_name
from fedsurv.results.illustrations import Illustrations
from fedsurv.results.labels import MEASURE_LABELS, METRIC_LABELS
from fedsurv.results.plans import subgroup_rows
from fedsurv.results.results import Results
from fedsurv.results.summary import versions
from fedsurv.results.treatment import arm_names
from fedsurv.study.columns import label_of, labels_of
from fedsurv.study.models import MODELS

SITES_PER_TABLE = 5


def render(template: str, **values: object) -> str:
    return fill(
        template,
        curve_figure=curve_figure,
        ratio_of=Ratio.of,
        effect_text=effect_text,
        arm_names=arm_names,
        metric_labels=METRIC_LABELS,
        versions=versions(),
        **values,
    )


@dataclass(frozen=True)
class Part:
    """What the page shows of a whole run, or of one analysis in a plan."""

    results: Results
    tables: dict[str, pd.DataFrame]
    figures: dict[str, Picture]  # by the name of their files
    forest: list[Row]

    @staticmethod
    def of(
        results: Results,
        tables: dict[str, pd.DataFrame],
        illustrations: Illustrations,
        at_risk: pd.DataFrame | None,
    ) -> "Part":
        """``at_risk`` is the whole cohort's."""
        rows = []
        if "subgroups" in tables:
            rows = subgroup_rows(results, tables["subgroups"])
        elif "coefficients" in tables:
            rows = forest_rows(results.fit, tables["coefficients"])
        figures = {"forest": forest(rows, _shared_ratio_name(results))} if rows else {}
        figures |= _curves(results, tables)
        figures |= {} if results.analyses else _model_figures(results, tables, illustrations)
        figures |= _treatment_figures(results, tables, at_risk)
        return Part(results, tables, figures, rows)

    @property
    def values(self) -> dict[str, object]:
        results = self.results
        fit = results.fit
        return {
            "results": results,
            "finished": results.finished,
            "fit": fit,
            "analysis": analysis_of(results.finished.plan),
            "plan": results.finished.plan,
            "study": results.study,
            "outcome": results.outcome,
            "method": fit.model.study.method,
            "rehearsal": results.rehearsal,
            "validation": results.performance,
            "metrics": results.metrics,
            "tables": {
                name: table.to_dict("records") for name, table in self.tables.items() if name != "cohort"
            },
            "cohort": _in_pages(self.tables["cohort"]) if "cohort" in self.tables else [],
            "figures": self.figures,
            "forest": self.forest,
            "headlines": headlines(results, self.tables, self.forest),
            "ratio_name": ratio_name(results),
            "equation": None if results.analyses or fit.treatment else Equation.of(fit.model),
            "model_name": MODELS[fit.model.study.method.model].description,
            "labels": dict(zip(results.study.covariates, labels_of(results.study.covariates), strict=True)),
        }


def render_report(whole: Part, analyses: dict[str, Part]) -> str:
    constants = {
        "measure_labels": MEASURE_LABELS,
        "max_panels": MAX_PANELS,
        "max_forest_rows": MAX_FOREST_ROWS,
    }
    values = whole.values
    if first := next((part for part in analyses.values() if "effects" in part.tables), None):
        values["headlines"] = [
            *headlines(first.results, first.tables, []),
            *headlines(whole.results, whole.tables, []),
        ]
    sections = {
        name: Markup(render("analysis.html", **part.values, **constants, name=name, level=3))
        for name, part in analyses.items()
    }
    return render("report.html", **values, **constants, sections=sections, name="", level=2)


def curve_figure(table: str, place: int | None) -> str:
    """A covariate's name may be no file's, so its figure goes by its place in the study."""
    return table if place is None else f"{table}-by-{place + 1}"


def _shared_ratio_name(results: Results) -> str:
    names = {ratio_name(each) for each in results.analyses.values() or [results]}
    return names.pop() if len(names) == 1 else "Ratio" if "Odds ratio" in names else "Hazard ratio"


def _curves(results: Results, tables: dict[str, pd.DataFrame]) -> dict[str, Picture]:
    """Under competing risks, the incidence takes the place of survival."""
    name = "incidence" if "incidence" in tables else "curves"
    columns = list(results.study.covariates)
    figures = {}
    for column, rows in tables[name].groupby("covariate", sort=False) if name in tables else ():
        at_risk = tables["at-risk"][tables["at-risk"].covariate == column]
        place = columns.index(str(column)) if column else None
        title = "" if place is None else label_of(results.study.covariates, place)
        figures[curve_figure(name, place)] = curves.steps(
            rows, at_risk, results.outcome, title, tied=results.has_few_times
        )
    return figures


def _model_figures(
    results: Results, tables: dict[str, pd.DataFrame], illustrations: Illustrations
) -> dict[str, Picture]:
    fit = results.fit
    study = fit.model.study
    figures = {}
    if len(fit.losses) > 1 and not fit.inference:
        step = "Optimiser step" if fit.synthetic else "Rounds completed"
        figures["training"] = plots.training_curve(fit.losses, step)
    if results.rehearsal and results.rehearsal.scores and not fit.treatment:
        figures["arms"] = plots.arms(results.metrics)
    if illustrations.risk_groups:
        figures["risk_groups"] = plots.risk_groups(illustrations.risk_groups, study)
    if illustrations.profiles:
        figures |= fidelity_figures(results.study, illustrations.profiles)
    name = ratio_name(results)
    if "competing-coefficients" in tables:
        figures["competing-forest"] = forest(forest_rows(fit, tables["competing-coefficients"]), name)
    if "splines" in tables:
        panels = {
            label_of(study.covariates, list(study.covariates).index(str(column)), with_unit=True): rows
            for column, rows in tables["splines"].groupby("covariate", sort=False)
        }
        figures["splines"] = curves.ratio_panels(panels, "value", name)
    if "over-time" in tables:
        panels = {str(label): rows for label, rows in tables["over-time"].groupby("label", sort=False)}
        figures["over-time"] = curves.ratio_panels(panels, "time", name, f"Time ({study.outcome.unit})")
    if fit.treatment:  # such a model is not for predicting
        return figures
    drawers = {
        "calibration": estimates.calibration,
        "decision-curve": estimates.decision_curve,
        "importance": estimates.importance,
        "genes": top_genes,
    }
    if "internal-external" in tables:
        figures["internal-external"] = estimates.by_site(tables["internal-external"], summary=-1)
    elif results.performance_by_site:
        figures["validation"] = estimates.by_site(tables["validation"], summary=0)
    return figures | {name: draw(tables[name]) for name, draw in drawers.items() if name in tables}


def _treatment_figures(
    results: Results, tables: dict[str, pd.DataFrame], at_risk: pd.DataFrame | None
) -> dict[str, Picture]:
    study = results.fit.model.study
    figures = {}
    if "adjusted-curves" in tables and study.treatment is not None:
        title = label_of(study.covariates, study.treatment)
        if at_risk is not None:
            at_risk = at_risk[at_risk.covariate == list(study.covariates)[study.treatment]]
            is_everyone = results.sample and not results.sample.subset.is_narrowed
            at_risk = at_risk if is_everyone and at_risk.level.nunique() == 2 else None
        figures["adjusted-curves"] = curves.steps(
            tables["adjusted-curves"],
            at_risk,
            study.outcome,
            title,
            tied=results.has_few_times,
        )
    if "overlap" in tables:
        figures["balance"] = treatment.overlap_and_balance(tables["overlap"], tables["balance"])
    if "by-site" in tables:
        figures["by-site"] = treatment.by_site(tables["by-site"], ratio_name(results))
    return figures


def _in_pages(cohort: pd.DataFrame) -> list[list[list[str]]]:
    """A few sites at a time, to fit on paper. Sites that withheld everything are not shown."""
    columns = [[str(name), *cells] for name, cells in cohort.items()]
    sites = [
        column for column in columns[1:] if set(column[1:]) - {WITHHELD, LEFT_OUT, ""} or column is columns[1]
    ]
    each = math.ceil(len(sites) / math.ceil(len(sites) / SITES_PER_TABLE))
    pages = [[columns[0], *sites[at : at + each]] for at in range(0, len(sites), each)]
    return [[list(row) for row in zip(*page, strict=True) if any(row[1:])] for page in pages]
