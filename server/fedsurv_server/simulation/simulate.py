"""A federated run beside its two bounds: all rows pooled, and each site alone."""

from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from fedsurv.cohort import Cohort, validate_cohort
from fedsurv.metrics import METRIC_LABELS, score
from fedsurv.models.central import fit_central
from fedsurv.models.model import Model
from fedsurv.progress import Progress, silent
from fedsurv.study import Study
from fedsurv.table import Table, read_table
from fedsurv_server.app import Finished, Job, run_job
from fedsurv_server.results import Rehearsal, Results, Scores
from fedsurv_server.simulation.in_process import InProcessGrid
from fedsurv_server.simulation.processes import site_processes
from fedsurv_server.simulation.splits import Design, Split, Splitter


def simulate_file(study: Study, path: Path, design: Design, progress: Progress = silent) -> Results:
    return simulate(study, read_table(path, [*study.columns, *design.columns]), design, progress)


def simulate(study: Study, table: Table, design: Design, progress: Progress = silent) -> Results:
    """Metrics cover every repeat. The model and all else come from the first."""
    intake = validate_cohort(study, table)
    splitter = Splitter(design, table, intake)
    scores: list[dict[str, Scores]] = []
    for repeat in range(design.repeats):
        if design.repeats > 1:
            progress("Repeats", repeat, design.repeats)
        split, seed = splitter.split(repeat), design.seed + repeat
        finished = federate(study, split.sites, seed, network=design.network, progress=progress)
        if not repeat:
            first, first_split = finished, split
        if len(split.test):
            scores.append(_score_arms(finished.fitted.model, split, seed, progress))
    if design.repeats > 1:
        progress("Repeats", design.repeats, design.repeats)
    rehearsal = Rehearsal(design, table.source, intake, first_split, scores, _notices(first_split, scores))
    return Results(first.fitted, first.traffic, "link" if design.network else "in-process", rehearsal)


def federate(
    study: Study, cohorts: dict[str, Cohort], seed: int, *, network: bool = False, progress: Progress = silent
) -> Finished:
    with site_processes(study, cohorts) if network else nullcontext(InProcessGrid.of(study, cohorts)) as grid:
        return run_job(Job(study, len(cohorts), seed, progress), grid)


def _score_arms(federated: Model, split: Split, seed: int, progress: Progress) -> dict[str, Scores]:
    study, test = federated.study, split.test

    def scores_of(model: Model) -> Scores:
        return score(test.time, test.event, model.curves(test.values), study.outcome.horizon)

    cohorts = [
        Cohort.join(list(split.sites.values())),
        *(site for site in split.sites.values() if site.event.any()),
    ]
    central: list[Scores] = []
    progress("Pooled and isolated", 0, len(cohorts))
    for cohort in cohorts:
        central.append(scores_of(fit_central(study, cohort, seed)[0]))
        progress("Pooled and isolated", len(central), len(cohorts))
    pooled, *alone = central
    isolated = {metric: float(np.mean([site[metric] for site in alone])) for metric in METRIC_LABELS}
    return {"federated": scores_of(federated), "pooled": pooled, "isolated": isolated}


def _notices(split: Split, scores: list[dict[str, Scores]]) -> list[str]:
    notices = []
    if split.without_rows:
        notices.append(f"Not taking part, for lack of training rows: {_listed(split.without_rows)}.")
    if scores and (eventless := [name for name, site in split.sites.items() if not site.event.any()]):
        notices.append(f"Left out of the isolated arm, for lack of events: {_listed(eventless)}.")
    undefined = [
        label
        for metric, label in METRIC_LABELS.items()
        if any(np.isnan(repeat["federated"][metric]) for repeat in scores)
    ]
    if undefined:
        notices.append(
            f"Undefined where test rows lack events or end before the horizon: {', '.join(undefined)}."
        )
    return notices


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
