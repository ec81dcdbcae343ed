"""The report's tables. Each is also saved as a CSV file under its name."""

from dataclasses import asdict

import numpy as np
import pandas as pd
from scipy.special import ndtr

from fedsurv.analyses.assessment import Assessment
from fedsurv.analyses.assessment.performance import Performance
from fedsurv.analyses.census.floors import SMALLEST_CELL
from fedsurv.analyses.fitting import Fit
from fedsurv.models.importance import permutation_importance
from fedsurv.models.model import Model
from fedsurv.results.cohort_table import cohort_table
from fedsurv.results.results import Results
from fedsurv.stats.life_table import Z_95
from fedsurv.stats.validation import Measured
from fedsurv.study import Categorical
from fedsurv.tables.cohort import Cohort

ALL_SITES = "All sites"


def build_tables(results: Results) -> dict[str, pd.DataFrame]:
    assessment = results.assessment
    tables = {
        "coefficients": coefficients(results.fit),
        "tests": _tests(results),
        "sent": _sent(results),
        **_patients(results),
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
        tables["importance"] = importance(results.fit.model, at_hand)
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
    fitted = "synthetic" if results.fit.model.study.method.upload else "training"
    left_out = results.rehearsal and results.rehearsal.options.leave_site_out
    return (
        dict.fromkeys(["coefficients", "genes"], fitted)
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
    if inference:
        table.loc[inference.aliased, "coef"] = np.nan
    with np.errstate(over="ignore"):
        table["odds_ratio" if fit.model.study.classifies else "hazard_ratio"] = np.exp(table.coef)
        if inference and inference.se is not None:
            scale = np.array(fit.model.design.scale)
            table["se"] = inference.se / scale
            table["lower"] = table.coef - Z_95 * table.se
            table["upper"] = table.coef + Z_95 * table.se
            table["hazard_ratio_lower"] = np.exp(table.lower)
            table["hazard_ratio_upper"] = np.exp(table.upper)
            table["p"] = 2 * ndtr(-abs(table.coef / table.se))
            table["model_se"] = inference.model_se / scale
            table["robust_se"] = inference.robust_se / scale
    return table


def gene_table(model: Model) -> pd.DataFrame:
    """Per standard deviation within a site, largest effect first."""
    genes = pd.DataFrame({"gene": model.genes, "coef": model.weights["coef"][len(model.design.terms) :]})
    return genes.sort_values("coef", key=abs, ascending=False, kind="stable")


def importance(model: Model, cohort: Cohort) -> pd.DataFrame:
    falls = permutation_importance(model, cohort, seed=0)
    columns = {
        "covariate": list(model.study.covariates),
        "importance": falls.mean(axis=0),
        "sd": falls.std(axis=0, ddof=1),
    }
    return pd.DataFrame(columns).dropna()


def _patients(results: Results) -> dict[str, pd.DataFrame]:
    assessment = results.assessment
    rehearsal = results.rehearsal
    if rehearsal:
        tally = rehearsal.intake.tally
        model = results.fit.model
        patients = len(rehearsal.intake.cohort)
        held_out = len(model.predictable(rehearsal.split.test))
        rare = int(model.has_rare_level(rehearsal.intake.cohort.values).sum())
    elif assessment:
        counts = assessment.census.counts
        tally = counts.tally
        held_out = round(counts.held_out)
        rare = round(counts.with_rare_level)
        patients = counts.patients + held_out + rare
    else:
        return {}
    flow = tally.flow(patients)
    if rare:
        flow["With a rare level"] = rare
    if held_out:
        flow["Held out"] = held_out
    if rare or held_out:
        flow["Scored" if results.finished.plan.model else "Used for training"] = patients - rare - held_out
    missing = pd.DataFrame({"covariate": list(results.study.covariates), "missing": tally.missing})
    return {
        "flow": pd.DataFrame(flow.items(), columns=["step", "rows"]),
        "missingness": missing.assign(share=missing.missing / flow["Rows read"]),
    }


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
        column, covariate = list(assessment.census.study.covariates.items())[at]
        assert isinstance(covariate, Categorical)
        curves += [(column, str(covariate.levels[code]), own) for code, own in groups.curves.items()]
    frames = []
    for column, level, own in curves:
        at_risk = [
            f"<{SMALLEST_CELL}" if 0 < count < SMALLEST_CELL else f"{count:.0f}" for count in own.at_risk
        ]
        frames.append(
            pd.DataFrame({"covariate": column, "level": level, **vars(own.curve), "at_risk": at_risk})
        )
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
