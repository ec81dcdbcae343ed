"""The report's tables. Each is also saved as a CSV file under its name."""

from dataclasses import asdict

import numpy as np
import pandas as pd

from fedsurv.analyses.assessment import Assessment
from fedsurv.analyses.assessment.groups import GroupCurve, axis_ticks, never_rising
from fedsurv.analyses.assessment.performance import Performance
from fedsurv.models.importance import permutation_importance
from fedsurv.models.model import Model
from fedsurv.progress import Progress, silent
from fedsurv.results.centres import effects_by_site, internal_external
from fedsurv.results.cohort_table import cohort_table
from fedsurv.results.effects import (
    Test,
    coefficients,
    contrasts,
    covariance,
    is_labelled,
    model_tests,
    tests_table,
)
from fedsurv.results.flow import flow_tables
from fedsurv.results.plans import analyses_table, subgroups_table
from fedsurv.results.results import Results
from fedsurv.results.shapes import curved_effects, effects_over_time
from fedsurv.results.treatment import treatment_tables
from fedsurv.stats.response import COMPETING, EVENT
from fedsurv.stats.validation import AT_HORIZON, Measured
from fedsurv.study import Study
from fedsurv.study.columns import labels_of
from fedsurv.tables.cohort import Cohort

ALL_SITES = "All sites"
CAUSE_NAMES = {EVENT: "event", COMPETING: "competing"}


def build_tables(results: Results, progress: Progress = silent) -> dict[str, pd.DataFrame]:
    """Those of a plan are about all its patients, and across its analyses."""
    tables = {"tests": tests_table(_tests(results), results.study)}
    if results.analyses:
        tables |= {"analyses": analyses_table(results), "subgroups": subgroups_table(results)}
    else:
        tables |= _model_tables(results, progress)
    if assessment := results.assessment:
        tables["cohort"] = cohort_table(assessment, results.finished.sites)
        tables["curves"] = _curves(assessment)
        tables["at-risk"] = _at_risk(assessment)
        tables["incidence"] = _incidence(assessment)
    if assessment or not results.sample:
        tables |= {"sent": _sent(results), **flow_tables(results)}
    rows = _rows_of_tables(results)
    return {
        name: _labelled(table, results.study).assign(**{"rows": rows[name]} if name in rows else {})
        for name, table in tables.items()
        if not table.empty
    }


def _model_tables(results: Results, progress: Progress) -> dict[str, pd.DataFrame]:
    fit = results.fit
    model = fit.model
    tables = {
        "coefficients": coefficients(fit),
        "covariance": covariance(fit),
        "contrasts": contrasts(fit),
        "splines": curved_effects(results),
        "over-time": effects_over_time(results),
        "competing-coefficients": coefficients(fit, competing=True),
        "competing-covariance": covariance(fit, competing=True),
    }
    if model.genes:
        modules = results.assessment.modules if results.assessment else {}
        tables["genes"] = gene_table(model).assign(
            module=lambda genes: genes.gene.map(modules).fillna(0).astype(int)
        )
        tables["dropped-genes"] = pd.DataFrame(
            {"gene": [model.study.genes[at] for at in model.design.dropped_genes]}
        )
    elif (at_hand := results.rows_at_hand) and not fit.treatment:
        tables["importance"] = importance(model, at_hand, progress)
    if results.rehearsal:
        tables["splits"] = pd.DataFrame(
            {"split": split, "arm": arm, **scores}
            for split, arms in results.rehearsal.scores.items()
            for arm, scores in arms.items()
        )
    if performance := results.performance:
        tables["validation"] = _validation(performance, results.performance_by_site)
        tables["calibration"] = pd.DataFrame(performance.calibration)
        tables["decision-curve"] = _net_benefit(performance)
    scored = results.finished.findings.scored
    tables["horizons"] = pd.DataFrame(
        {"time": time, "measure": name, **asdict(own.measures[name])}
        for time, own in scored.at_horizons.items()
        if results.scored_rows != "site left out"
        for name in AT_HORIZON
    )
    tables["by-site"] = effects_by_site(scored.by_site)
    tables["internal-external"] = internal_external(scored.by_site)
    return tables | treatment_tables(fit)


def _net_benefit(performance: Performance) -> pd.DataFrame:
    """Of acting on those at or above each calibration group's least risk t (Vickers and Elkin 2006).

    It is the share of patients who are acted on and have the event, less t / (1 - t) for each who does not.
    """
    groups = pd.DataFrame(performance.calibration)
    if len(groups) < 3:
        return pd.DataFrame()
    shares = groups.patients / groups.patients.sum()
    true, false = ((shares * own)[::-1].cumsum()[::-1] for own in (groups.observed, 1 - groups.observed))
    odds = groups.from_risk / (1 - groups.from_risk)
    return pd.DataFrame(
        {"threshold": groups.from_risk, "model": true - odds * false, "everyone": true[0] - odds * false[0]}
    )


def _labelled(table: pd.DataFrame, study: Study) -> pd.DataFrame:
    if table.columns[0] != "covariate" or not is_labelled(study):
        return table
    return table.assign(
        label=table.covariate.map(dict(zip(study.covariates, labels_of(study.covariates), strict=True)))
    )


def _rows_of_tables(results: Results) -> dict[str, str]:
    """Which patients each is on."""
    counted = "all" if results.finished.plan.model else "training"
    fitted = "synthetic" if results.fit.model.study.method.synthesis else "training"
    left_out = results.rehearsal and results.rehearsal.options.leave_site_out
    return (
        {"coefficients": "training" if results.fit.unshrunk else fitted, "genes": fitted}
        | dict.fromkeys(["curves", "incidence", "tests"], counted)
        | dict.fromkeys(["validation", "calibration", "decision-curve", "horizons"], results.scored_rows)
        | {"importance": results.kind_at_hand, "missingness": "read"}
        | {"splits": "site left out" if left_out else "test"}
    )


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


def _tests(results: Results) -> list[Test]:
    inference = None if results.analyses else results.fit.inference
    tests = model_tests(results.fit.model, inference) if inference else []
    if assessment := results.assessment:
        columns, labels = list(results.study.covariates), labels_of(results.study.covariates)
        tests += [
            ("Log-rank", columns[at], labels[at], own.log_rank) for at, own in assessment.groups.items()
        ]
        of_incidence = assessment.incidence.tests if assessment.incidence else {}
        tests += [("Gray", columns[at], labels[at], test) for at, test in of_incidence.items()]
    return tests


def _incidence(assessment: Assessment) -> pd.DataFrame:
    if not (incidence := assessment.incidence):
        return pd.DataFrame()
    curves = [("", "All patients", incidence.overall)]
    for at, levels in incidence.by_level.items():
        column = list(assessment.census.study.covariates)[at]
        curves += [(column, assessment.label(at, code), own) for code, own in levels.items()]
    frames = [
        pd.DataFrame({"covariate": column, "level": level, "cause": CAUSE_NAMES[cause], **vars(curve)})
        for column, level, by_cause in curves
        for cause, curve in by_cause.items()
    ]
    return pd.concat(frames, ignore_index=True)


def _each_curve(assessment: Assessment) -> list[tuple[str, str, GroupCurve]]:
    curves = [("", "All patients", assessment.curve)]
    for at, groups in assessment.groups.items():
        column = list(assessment.census.study.covariates)[at]
        curves += [(column, assessment.label(at, code), own) for code, own in groups.curves.items()]
    return curves


def _at_risk(assessment: Assessment) -> pd.DataFrame:
    """At the ticks of the time axis. They are those of the curve where it has a point."""
    ticks = axis_ticks(assessment.census.study.outcome)
    frames = []
    for column, level, own in _each_curve(assessment):
        points = pd.DataFrame({"exact": own.at_risk, "about": own.about_at_risk}, own.curve.time).reindex(
            ticks
        )
        about = np.where(points.about.isna(), own.under_ticks, points.about)
        if not assessment.census.study.outcome.entry:
            about = never_rising(about, points.exact.to_numpy())
        counts = {"at_risk": points.exact.astype("Int64").array, "about_at_risk": about.astype(int)}
        frames.append(pd.DataFrame({"covariate": column, "level": level, "time": ticks, **counts}))
    return pd.concat(frames, ignore_index=True)


def _curves(assessment: Assessment) -> pd.DataFrame:
    frames = [
        pd.DataFrame({"covariate": column, "level": level, **vars(own.curve)}).assign(
            at_risk=pd.Series(own.at_risk).astype("Int64"), about_at_risk=own.about_at_risk.astype(int)
        )
        for column, level, own in _each_curve(assessment)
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
