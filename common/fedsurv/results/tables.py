"""The report's tables. Each is also saved as a CSV file under its name."""

from dataclasses import asdict

import numpy as np
import pandas as pd
from scipy.special import ndtr

from fedsurv.analyses.assessment import Assessment
from fedsurv.analyses.census import SMALLEST_CELL
from fedsurv.analyses.fitting import Fit
from fedsurv.models.importance import permutation_importance
from fedsurv.models.model import Model
from fedsurv.results.cohort_table import cohort_table
from fedsurv.results.results import Results
from fedsurv.stats.life_table import Z_95, LifeTableCurve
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
    elif rows := results.rows_at_hand:
        tables["importance"] = importance(results.fit.model, rows)
    if results.rehearsal:
        tables["splits"] = pd.DataFrame(
            {"split": split, "arm": arm, **scores}
            for split, arms in results.rehearsal.scores.items()
            for arm, scores in arms.items()
        )
    if assessment:
        tables["cohort"] = cohort_table(assessment, results.finished.sites)
        tables["curves"] = _curves(assessment)
        tables["validation"] = _validation(assessment)
        tables["calibration"] = pd.DataFrame(
            assessment.performance.calibration if assessment.performance else []
        )
    return {name: table for name, table in tables.items() if not table.empty}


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
        patients = len(rehearsal.intake.cohort)
        held_out = len(rehearsal.split.test)
    elif assessment:
        counts = assessment.census.counts
        tally = counts.tally
        held_out = round(counts.held_out)
        patients = counts.patients + held_out
    else:
        return {}
    flow = tally.flow(patients) | (
        {"Held out": held_out, "Used for training": patients - held_out} if held_out else {}
    )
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
    census = assessment.census
    groups = [("", "All patients", census.counts.life_table)]
    for at, compared in assessment.groups.items():
        column, covariate = list(census.study.covariates.items())[at]
        assert isinstance(covariate, Categorical)
        groups += [
            (column, str(covariate.levels[code]), census.counts.life_tables[at][code])
            for code in compared.levels
        ]
    frames = []
    for column, level, counts in groups:
        curve = LifeTableCurve.of(counts)
        at_risk = [
            f"<{SMALLEST_CELL}" if 0 < count < SMALLEST_CELL else f"{count:.0f}" for count in curve.at_risk
        ]
        points = vars(curve) | {"at_risk": at_risk}
        frames.append(
            pd.DataFrame({"covariate": column, "level": level, "time": census.study.outcome.edges, **points})
        )
    return pd.concat(frames, ignore_index=True)


def _validation(assessment: Assessment) -> pd.DataFrame:
    if not assessment.performance:
        return pd.DataFrame()
    measured = [(ALL_SITES, assessment.performance.measures)]
    measured += [(site, own.performance) for site, own in assessment.by_site.items() if own.performance]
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
