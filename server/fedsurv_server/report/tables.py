"""The report's tables. Each is also saved as a CSV file under its name."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from fedsurv.models.importance import permutation_importance
from fedsurv.models.model import Model
from fedsurv.protocol.requests import PERFORMANCE, REQUESTS
from fedsurv.stats.life_table import Z_95, LifeTableCurve
from fedsurv.stats.metrics import METRIC_LABELS
from fedsurv.stats.validation import MEASURES, Measured
from fedsurv.study import Categorical, ExactCox
from fedsurv.tables.cohort import Cohort
from fedsurv_server.methods.assess import SMALLEST_CELL, Assessment
from fedsurv_server.methods.base import Fitted
from fedsurv_server.report.cohort_table import cohort_table
from fedsurv_server.report.genes import gene_table
from fedsurv_server.results import Results

ALL_SITES = "All sites"
MEASURE_LABELS = METRIC_LABELS | {"td_auc": "AUC at horizon", "observed_over_expected": "Observed / expected"}


def build_tables(results: Results) -> dict[str, pd.DataFrame]:
    finished, assessment = results.finished, results.finished.assessment
    tables = {
        "coefficients": coefficients(finished.fitted),
        "tests": _tests(results),
        "sent": _sent(results),
        **_patients(results),
    }
    if (model := finished.fitted.model).genes:
        modules = assessment.modules if assessment else {}
        tables["genes"] = gene_table(model).assign(
            module=lambda genes: genes.gene.map(modules).fillna(0).astype(int)
        )
        tables["dropped-genes"] = pd.DataFrame(
            {"gene": [model.study.genes[at] for at in model.encoder.dropped_genes]}
        )
    elif rows := results.rows_at_hand:
        tables["importance"] = importance(finished.fitted.model, rows)
    if results.rehearsal:
        tables["splits"] = pd.DataFrame(
            {"split": split, "arm": arm, **scores}
            for split, arms in results.rehearsal.scores.items()
            for arm, scores in arms.items()
        )
    if assessment:
        tables["cohort"] = cohort_table(assessment, finished.sites)
        tables["curves"] = _curves(assessment)
        tables["validation"] = _validation(assessment, finished.sites)
        tables["calibration"] = pd.DataFrame(
            assessment.validation.calibration if assessment.validation else []
        )
    return {name: table for name, table in tables.items() if not table.empty}


def coefficients(fitted: Fitted) -> pd.DataFrame:
    table, inference, method = fitted.model.coefficients(), fitted.inference, fitted.model.study.method
    if table is None:
        return pd.DataFrame()
    if inference:
        table.loc[inference.aliased, "coef"] = np.nan
    with np.errstate(over="ignore"):
        table["odds_ratio" if fitted.model.study.classifies else "hazard_ratio"] = np.exp(table.coef)
        if inference and isinstance(method, ExactCox) and not method.ridge:
            scale = np.array(fitted.model.encoder.scale)
            table["se"] = (inference.robust_se if method.robust else inference.model_se) / scale
            table["lower"], table["upper"] = table.coef - Z_95 * table.se, table.coef + Z_95 * table.se
            table["hazard_ratio_lower"] = np.exp(table.lower)
            table["hazard_ratio_upper"] = np.exp(table.upper)
            table["p"] = 2 * ndtr(-abs(table.coef / table.se))
            table["model_se"], table["robust_se"] = inference.model_se / scale, inference.robust_se / scale
    return table


def importance(model: Model, cohort: Cohort) -> pd.DataFrame:
    falls = permutation_importance(model, cohort, seed=0)
    columns = {
        "covariate": list(model.study.covariates),
        "importance": falls.mean(axis=0),
        "sd": falls.std(axis=0, ddof=1),
    }
    return pd.DataFrame(columns).dropna()


def _patients(results: Results) -> dict[str, pd.DataFrame]:
    assessment, rehearsal = results.finished.assessment, results.rehearsal
    if rehearsal:
        tally = rehearsal.intake.tally
        patients = len(rehearsal.intake.cohort)
        held_out = len(rehearsal.split.test)
    elif assessment:
        census = assessment.census
        tally, patients, held_out = census.tally, census.patients + census.held_out, census.held_out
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
    inference, assessment = results.finished.fitted.inference, results.finished.assessment
    columns, tests = list(results.study.covariates), []
    if inference:
        tests += [(name, "All terms", test) for name, test in inference.tests.items()]
        for at, test in inference.proportionality.items():
            tests.append(("Proportional hazards", "All terms" if at is None else columns[at], test))
    if assessment:
        tests += [("Log-rank", columns[at], test) for at, test in assessment.log_rank.items()]
    return pd.DataFrame({"test": name, "of": of, **test.figures} for name, of, test in tests)


def _curves(assessment: Assessment) -> pd.DataFrame:
    census = assessment.census
    groups = [("", "All patients", census.counts["life_table"])]
    for at, codes in assessment.levels.items():
        column, covariate = list(census.study.covariates.items())[at]
        assert isinstance(covariate, Categorical)
        groups += [
            (column, str(covariate.levels[code]), census.counts[f"life_table.{at}"][code]) for code in codes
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


def _validation(assessment: Assessment, sites: list[str]) -> pd.DataFrame:
    if not assessment.validation:
        return pd.DataFrame()
    measured = [(ALL_SITES, assessment.validation.measures)]
    for site in sites:
        if (sums := assessment.by_site.get(site, {}).get(PERFORMANCE)) is not None:
            measured.append((site, dict(zip(MEASURES, map(Measured.of, sums), strict=True))))
    rows: list[dict[str, Any]] = []
    for site, measures in measured:
        for name, each in measures.items():
            lower, upper = each.interval(np.inf if name == "observed_over_expected" else 1)
            rows.append(
                {
                    "site": site,
                    "measure": name,
                    "value": each.value,
                    "se": each.se,
                    "lower": lower,
                    "upper": upper,
                }
            )
    return pd.DataFrame(rows)


def _sent(results: Results) -> pd.DataFrame:
    masked = results.privacy.get("masked", False)
    return pd.DataFrame(
        {
            "site": site,
            "contents": REQUESTS[kind].contents,
            "masked": masked and not REQUESTS[kind].about_one_site,
            "replies": sent.messages,
            "bytes": sent.bytes,
        }
        for site, kinds in results.finished.traffic.replies.items()
        for kind, sent in kinds.items()
    )
