"""Scoring a stored model, which each site approved by its hash and holds a copy of."""

from fedsurv.analyses.census import Census
from fedsurv.analyses.fitting import Fit, FromSums
from fedsurv.protocol.analysis import Procedure, Quotas, Run


class ValidationAnalysis(FromSums[object]):
    paragraph = "validation"

    def fitting_quotas(self) -> Quotas:
        return {}

    def fit(self, run: Run, census: Census) -> Procedure[Fit]:
        assert run.model
        yield from ()
        return Fit(run.model)
