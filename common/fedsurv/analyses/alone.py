"""Running an analysis on rows that are all in one place, with no message or mask."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fedsurv.analyses import analysis_of
from fedsurv.analyses.fitting import FromSums, lay_groundwork
from fedsurv.models.model import Model
from fedsurv.privacy.small_numbers import Limits
from fedsurv.protocol.analysis import Procedure, Run
from fedsurv.protocol.layout import flatten, unflatten
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.query import Query
from fedsurv.protocol.site import Rows, Site
from fedsurv.study import Study
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.intake import Tally

Result = TypeVar("Result")
NO_LIMITS = Limits(min_total=1, min_cohort=1, min_patients_per_term=0.0)


def run_alone(
    procedure: Procedure[Result],
    site: Site,
    watch: Callable[[Query[Any], Any], None] = lambda query, reply: None,
) -> Result:
    answers: Any = None
    while True:
        try:
            queries = procedure.send(answers)
        except StopIteration as finished:
            result: Result = finished.value
            return result
        answers = []
        for query in queries:
            reply = unflatten(query.blank(), flatten(query.compute(site)))
            watch(query, reply)
            answers.append(reply if query.summed else {site.name: reply})


def fit_alone(study: Study, cohort: Cohort, seed: int, limits: Limits = NO_LIMITS) -> Model:
    """For a model that is only scored, and so needs no floor."""
    plan = Plan(study=study)
    analysis = analysis_of(plan)
    assert isinstance(analysis, FromSums)
    site = Site("alone", Rows(cohort, cohort[np.arange(0)], Tally.empty(study)), limits, min_cell=1)
    run = Run([site.name], seed, site_limits={site.name: limits})
    groundwork = run_alone(lay_groundwork(plan, run, keeps_its_sites=True, sparse=True), site)
    return run_alone(analysis.fit_on(run, groundwork, ""), site)[1].model
