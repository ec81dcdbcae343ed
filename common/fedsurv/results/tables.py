"""The report's tables. Each is also saved as a CSV file under its name."""

from dataclasses import asdict

import numpy as np
import pandas as pd
from scipy.special import ndtr

from fedsurv.analyses.assessment import Assessment
from fedsurv.analyses.assessment.performance import Performance
from fedsurv.analyses.fitting import Fit
from fedsurv.models.importance import permutation_importance
from fedsurv.models.model import Model
from fedsurv.progress import Progress, silent
from fedsurv.results.cohort_table import cohort_table
from fedsurv.results.flow import flow_tables
from fedsurv.results.results import Results
from fedsurv.stats.life_table import Z_95
from fedsurv.stats.validation import Measured
from fedsurv.tables.cohort import Cohort

ALL_SITES = "All sites"


def build_tables(results: Results, progress: Progress = silent) -> dict[str, pd.DataFrame]:
    assessment = results.assessment
    tables = {
        "coefficients": coefficients(results.fit),
        "tests": _tests(results),
        "sent": _sent(results),
        **flow_tables(results),
    }
    if (model := results.fit.model).genes:
        modules = assessment.modules if assessment else {}
        tables["genes"] = gene_table(model).assign(
            module=lambda genes: genes.gene.map(modules).fillna(0).astype(int)
        )
        tables["dropped-genes"] = pd.DataFrame(
            {"gene": [model.study.genes[at] for at in model.design.dropped_genes]}
        )
    elif at_hand := results.rows_at_hand:
        tables["importance"] = importance(results.fit.model, at_hand, progress)
    if results.rehearsal:
        tables["splits"] = pd.DataFrame(
            {"split": split, "arm": arm, **scores}
            for split, arms in results.rehearsal.scores.items()
            for arm, scores in arms.items()
        )
    if assessment:
        tables["cohort"] = cohort_table(assessment, results.finished.sites)
        tables["curves"] = _curves(assessment)
    if performance := results.performance:
        tables["validation"] = _validation(performance, results.performance_by_site)
        tables["calibration"] = pd.DataFrame(performance.calibration)
    rows = _rows_of_tables(results)
    return {
        name: table.assign(rows=rows[name]) if name in rows else table
        for name, table in tables.items()
        if not table.empty
    }


def _rows_of_tables(results: Results) -> dict[str, str]:
    """Which patients each is on."""
    counted = "all" if results.finished.plan.model else "training"
    fitted = "synthetic" if results.fit.model.study.method.synthesis else "training"
    left_out = results.rehearsal and results.rehearsal.options.leave_site_out
    return (
        {"coefficients": "training" if results.fit.unshrunk else fitted, "genes": fitted}
        | dict.fromkeys(["curves", "tests"], counted)
        | dict.fromkeys(["validation", "calibration"], results.scored_rows)
        | {"importance": results.kind_at_hand, "missingness": "read"}
        | {"splits": "site left out" if left_out else "test"}
    )


def coefficients(fit: Fit) -> pd.DataFrame:
    """With Wald intervals and tests, where the fit has standard errors."""
    table = fit.model.coefficients()
    inference = fit.inference
    if table is None:
        return pd.DataFrame()
    se = None
    further = {}
    if inference:
        table.loc[inference.aliased, "coef"] = np.nan
    if inference and inference.se is not None:
        scale = np.array(fit.model.design.scale)
        se = inference.se / scale
        further = {"model_se": inference.model_se / scale, "robust_se": inference.robust_se / scale}
    if fit.unshrunk:
        se = fit.unshrunk.se
        further = {"model_coef": table.coef.to_numpy()}
        table["coef"] = fit.unshrunk.coef
    with np.errstate(over="ignore"):
        table["odds_ratio" if fit.model.study.classifies else "hazard_ratio"] = np.exp(table.coef)
        if se is not None:
            table["se"] = se
            table["lower"] = table.coef - Z_95 * se
            table["upper"] = table.coef + Z_95 * se
            table["hazard_ratio_lower"] = np.exp(table.lower)
            table["hazard_ratio_upper"] = np.exp(table.upper)
            table["p"] = 2 * ndtr(-abs(table.coef / se))
    return table.assign(**further)


def gene_table(model: Model) -> pd.DataFrame:
    """Per standard deviation within a site, largest effect first."""
    genes = pd.DataFrame({"gene": model.genes, "coef": model.weights["coef"][len(model.design.terms) :]})
    return genes.sort_values("coef", key=abs, ascending=False, kind="stable")


def importance(model: Model, cohort: Cohort, progress: Progress = silent) -> pd.DataFrame:
    falls = permutation_importance(model, cohort, seed=0, progress=progress)
    columns = {
        "covariate": list(model.study.covariates),
        "importance": falls.mean(axis=0),
        "sd": falls.std(axis=0, ddof=1),
    }
    return pd.DataFrame(columns).dropna()


def _tests(results: Results) -> pd.DataFrame:
    inference = results.fit.inference
    columns = list(results.study.covariates)
    tests = []
    if inference:
        tests += [
            ("Likelihood ratio", "All terms", inference.likelihood_ratio),
            ("Wald", "All terms", inference.wald),
        ]
    if inference and (proportionality := inference.proportionality):
        tests += [
            ("Proportional hazards", columns[at], test) for at, test in proportionality.by_covariate.items()
        ]
        tests.append(("Proportional hazards", "All terms", proportionality.overall))
    if results.assessment:
        tests += [
            ("Log-rank", columns[at], groups.log_rank) for at, groups in results.assessment.groups.items()
        ]
    return pd.DataFrame({"test": name, "of": of, **asdict(test)} for name, of, test in tests if test)


def _curves(assessment: Assessment) -> pd.DataFrame:
    curves = [("", "All patients", assessment.curve)]
    for at, groups in assessment.groups.items():
        column = list(assessment.census.study.covariates)[at]
        curves += [(column, assessment.label(at, code), own) for code, own in groups.curves.items()]
    frames = [
        pd.DataFrame({"covariate": column, "level": level, **vars(own.curve)}).assign(
            at_risk=pd.Series(own.at_risk).astype("Int64"), about_at_risk=own.about_at_risk.astype(int)
        )
        for column, level, own in curves
    ]
    return pd.concat(frames, ignore_index=True)


def _validation(performance: Performance, by_site: dict[str, dict[str, Measured]]) -> pd.DataFrame:
    measured = [(ALL_SITES, performance.measures), *by_site.items()]
    return pd.DataFrame(
        {"site": site, "measure": name, **asdict(each)}
        for site, measures in measured
        for name, each in measures.items()
    )


def _sent(results: Results) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "site": site,
            "contents": disclosure.sentence,
            "masked": bool(results.privacy.masked) and disclosure.summed,
            "replies": sent.messages,
            "bytes": sent.bytes,
        }
        for site, replies in results.finished.traffic.replies.items()
        for disclosure, sent in replies.items()
    )
