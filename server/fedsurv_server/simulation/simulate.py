"""A federated run beside its two bounds: all rows pooled, and each site alone."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedsurv.analyses.alone import fit_alone
from fedsurv.analyses.assessment.performance import performance_at_hand, safe_beside
from fedsurv.analyses.fitting import Findings
from fedsurv.coordination.adder import Finished
from fedsurv.coordination.job import Job
from fedsurv.design.terms import has_level
from fedsurv.design.time_grid import with_ties_fixed
from fedsurv.errors import InputError
from fedsurv.models.central import fit_central
from fedsurv.models.model import Model
from fedsurv.progress import Progress, silent
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.site import Rows
from fedsurv.results.labels import METRIC_LABELS
from fedsurv.results.rehearsal import Rehearsal, Scores, Split, SplitOptions
from fedsurv.results.results import Results
from fedsurv.stats.censoring import own_status
from fedsurv.stats.curves import Curves
from fedsurv.stats.metrics import score
from fedsurv.stats.response import Response
from fedsurv.study import Study
from fedsurv.synthesis.forecast import too_small
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.expression import SMALLEST_BATCH, Source
from fedsurv.tables.intake import Tally, validate_cohort
from fedsurv.tables.table import Table
from fedsurv_client.answering.rehearsal import Part
from fedsurv_client.home.policy import Policy, load_policy
from fedsurv_server.app import run_job
from fedsurv_server.simulation.in_process import in_process
from fedsurv_server.simulation.peers import run_peers
from fedsurv_server.simulation.processes import site_processes
from fedsurv_server.simulation.splits import Splitter

DEFAULT_POLICY = Policy()


def simulate_source(
    study: Study, source: Source, options: SplitOptions, policy_file: Path | None, progress: Progress
) -> Results:
    policy = load_policy(policy_file) if policy_file else DEFAULT_POLICY
    table = source.read(study, [*study.columns, *options.columns])
    return simulate(study, table, options, progress, policy)


def simulate(
    study: Study,
    table: Table,
    options: SplitOptions,
    progress: Progress = silent,
    policy: Policy = DEFAULT_POLICY,
) -> Results:
    """Metrics cover every split with test rows. The model and all else come from the first split."""
    intake = validate_cohort(study, table, options.site_column)
    splitter = Splitter(options, table, intake)
    scores: dict[str, dict[str, dict[str, Scores]]] = defaultdict(dict)  # by analysis, split and arm
    left_out: dict[str, dict[str, tuple[Response, Curves]]] = defaultdict(dict)
    for number in range(len(splitter)):
        if len(splitter) > 1:
            progress("Splits", number, len(splitter))
        split, seed = splitter.split(number), options.seed + number
        Plan(study=study).check_roster(len(split.sites))
        held_out = {} if number else split.held_out
        finished = federate(
            study, split.sites, seed, held_out, intake.tally, options.network, progress, policy
        )
        if not number:
            first, first_split = finished, split
        for name, findings in (finished.findings.analyses or {"": finished.findings}).items():
            model = findings.fit.model
            if len(test := model.predictable(split.test)):
                scores[name][split.label] = _score_arms(model, split, test, seed, progress, policy)
                if options.leave_site_out:
                    response = with_ties_fixed(test.response, model.study.outcome)
                    left_out[name][split.label] = response, model.curves(test.values)
    if len(splitter) > 1:
        progress("Splits", len(splitter), len(splitter))

    def rehearsal_of(name: str, findings: Findings, notices: list[str]) -> Rehearsal:
        rehearsal = Rehearsal(options, intake, first_split, scores[name], notices, policy.limits)
        if not left_out[name]:
            return rehearsal
        own = findings.fit.model.study
        performance, by_site = performance_at_hand(
            left_out[name], own.outcome, policy.min_total, has_slope=not own.classifies
        )
        if performance and findings.sample:
            performance = safe_beside(findings.sample, performance, on_training=True)
        return replace(rehearsal, performance=performance, by_site=by_site)

    notices = (
        intake.warnings
        + _lost_site_notices(splitter, first_split, first.findings)
        + _notices(study, first_split, list(scores[""].values()))
        + too_small(study, list(first_split.sites.values()))
        + _policy_notices(first.plan, first_split, policy)
    )
    analyses = {name: rehearsal_of(name, findings, []) for name, findings in first.findings.analyses.items()}
    rehearsal = replace(rehearsal_of("", first.findings, notices), analyses=analyses)
    return Results(first, "link" if options.network else "in-process", rehearsal)


def cast(
    study: Study,
    cohorts: dict[str, Cohort],
    held_out: dict[str, Cohort] | None = None,
    tally: Tally | None = None,
    policy: Policy = DEFAULT_POLICY,
) -> dict[str, Part]:
    rows = {}
    for name, cohort in cohorts.items():
        rows[name] = Rows(
            cohort, (held_out or {}).get(name, cohort[np.arange(0)]), tally or Tally.empty(study)
        )
        tally = None  # only its total is used, so the first site carries the whole table's
    return Part.cast(Plan(study=study), rows, policy)


def federate(
    study: Study,
    cohorts: dict[str, Cohort],
    seed: int,
    held_out: dict[str, Cohort] | None = None,
    tally: Tally | None = None,
    network: bool = False,
    progress: Progress = silent,
    policy: Policy = DEFAULT_POLICY,
) -> Finished:
    plan = Plan(study=study)
    parts = cast(study, cohorts, held_out, tally, policy)
    job = Job(plan, list(parts), seed, progress, among_peers=network and plan.among_peers)
    if job.among_peers:
        return run_peers(job, parts)
    with site_processes(parts) if network else nullcontext(in_process(parts)) as grid:
        return run_job(job, grid)


def _score_arms(
    federated: Model, split: Split, test: Cohort, seed: int, progress: Progress, policy: Policy
) -> dict[str, Scores]:
    study = federated.study

    def scores_of(model: Model | None) -> Scores:
        if not model:
            return dict.fromkeys(own, np.nan)
        return score(
            test.response, model.curves(test.values), study.outcome.horizon, classifies=study.classifies
        )

    own = scores_of(federated)
    sites = [site.within(study) for site in split.sites.values()]
    cohorts = [Cohort.join(sites), *(site for site in sites if _can_fit_alone(study, site))]
    models = []
    progress("Pooled and isolated", 0, len(cohorts))
    for cohort in cohorts:
        models.append(_fit_alone(study, cohort, seed, policy))
        progress("Pooled and isolated", len(models), len(cohorts))
    alone = [scores_of(model) for model in models[1:] if model]
    isolated = {metric: float(np.mean([site[metric] for site in alone] or np.nan)) for metric in own}
    return {"federated": own, "pooled": scores_of(models[0]), "isolated": isolated}


def _fit_alone(study: Study, cohort: Cohort, seed: int, policy: Policy) -> Model | None:
    """None if these patients do not allow the model, as when they are too few for its knots."""
    with suppress(InputError):
        if study.method.among_peers:
            return fit_alone(study, cohort, seed, policy.limits.model_copy(update={"min_total": 1}))
        return (
            fit_alone(study, cohort, seed) if study.method.exact else fit_central(study, cohort, seed).model
        )
    return None


def _can_fit_alone(study: Study, site: Cohort) -> bool:
    """adfed's own checks on the counts are those of a whole study."""
    enough = not study.method.among_peers or len(site) >= SMALLEST_BATCH
    return (
        bool(site.event.any())
        and enough
        and not (study.classifies and own_status(site.response, study.outcome.horizon) is None)
    )


def _lost_site_notices(splitter: Splitter, split: Split, findings: Findings) -> list[str]:
    lost = list(splitter.lost)
    if findings.assessment:
        selection = findings.assessment.census.selection
        eligible = {name: own.within(selection.study).values for name, own in split.sites.items()}
        lost += [name for name, values in eligible.items() if has_level(values, selection.left_out).all()]
    return [f"Every row was left out at {_listed(lost)}. The flow of patients says why."] if lost else []


def _notices(study: Study, split: Split, scores: list[dict[str, Scores]]) -> list[str]:
    notices = []
    if split.without_rows:
        notices.append(f"Not taking part, for lack of training rows: {_listed(split.without_rows)}.")
    if scores and (
        eventless := [name for name, site in split.sites.items() if not _can_fit_alone(study, site)]
    ):
        notices.append(
            f"Left out of the isolated arm, for lack of events or follow-up: {_listed(eventless)}."
        )
    undefined = [
        label
        for key, label in METRIC_LABELS.items()
        if any(np.isnan(s["federated"].get(key, 0)) for s in scores)
    ]
    if undefined:
        notices.append(
            f"Undefined where test rows lack events or end before the horizon: {', '.join(undefined)}."
        )
    return notices


def _policy_notices(plan: Plan, split: Split, policy: Policy) -> list[str]:
    objections = policy.objections(plan, len(split.sites), min(own.patients for own in split.sites.values()))
    if plan.synthesis and plan.synthesis.generator == "private":
        objections += policy.overspending(plan.synthesis.epsilon, plan.synthesis.delta)
    whose = "A real site's default" if policy is DEFAULT_POLICY else "The given"
    return [f"{whose} policy would refuse this study: {objection}." for objection in objections]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
