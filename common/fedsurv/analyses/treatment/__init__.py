"""The effect of a treatment: its arms, their weights, and adjusted curves."""

import math
from dataclasses import dataclass

from fedsurv.analyses.census.counts import causes_of
from fedsurv.analyses.sample import sample_quotas
from fedsurv.analyses.treatment.arms import ArmQuery, Arms, Balance, BalanceQuery
from fedsurv.analyses.treatment.curves import AdjustedCurves
from fedsurv.analyses.treatment.propensity import PropensityQuery, ScoreQuery
from fedsurv.analyses.treatment.standardised import StandardisedQuery
from fedsurv.analyses.treatment.weighted import ArmHazardQuery, InfluenceQuery
from fedsurv.arrays import Floats
from fedsurv.protocol.analysis import Quotas, summed
from fedsurv.stats.newton import MAX_EVALUATIONS
from fedsurv.study import Study


@dataclass(frozen=True)
class Treatment:
    arms: Arms
    balance: Balance
    scores: Floats | None  # (arms, bins): the patients by the log odds of their propensity
    curves: AdjustedCurves | None  # None if an arm has too few events

    @property
    def notices(self) -> list[str]:
        if not self.curves:
            return [
                "There are no adjusted curves, since an arm has too few events, or too few competing events, "
                'for its heaviest weight. estimand = "overlap" has the lightest.'
            ]
        horizons = self.curves.horizons
        return [
            f"An arm has too few events near {horizon:g} for its weights, so its risk there is not given."
            for horizon, risk in zip(horizons, self.curves.difference.estimate, strict=False)
            if math.isnan(risk)
        ]


def treatment_quotas(cohort: Study, study: Study) -> Quotas:
    if study.treatment is None:
        return {}
    quotas: Quotas = {ArmQuery: 1, BalanceQuery: 1}
    if not (propensity := study.of_propensity):
        return quotas | {StandardisedQuery: 1}
    tables = study.most_tables
    hazards = tables * len(causes_of(study.outcome))
    own: Quotas = {
        PropensityQuery: tables * MAX_EVALUATIONS,
        ScoreQuery: 1,
        ArmHazardQuery: hazards,
        InfluenceQuery: tables,
    }
    return summed(quotas, sample_quotas(cohort, propensity), own)
