"""What a site approves and a coordinator runs: a study, or the scoring of one model under a study."""

import hashlib
from functools import cached_property

from fedsurv.errors import InputError
from fedsurv.models.adfed_steps import SEARCH_ROUNDS
from fedsurv.models.model import Model
from fedsurv.protocol import requests
from fedsurv.protocol.requests import Request
from fedsurv.schema import Schema
from fedsurv.stats.newton import MAX_EVALUATIONS
from fedsurv.study import AdFed, ExactCox, Rounds, Study, Syndsurv

# With two, either could subtract its own share from the total.
FEWEST_MASKED_SITES = 3
SPARE_STEPS = 10


class Task(Schema):
    study: Study
    model: str | None = None  # the hash of the model to validate

    @staticmethod
    def validating(study: Study, model: Model) -> "Task":
        if not study.reads_tables_like(model.study):
            raise InputError("the model was made under a study with another outcome or other covariates")
        return Task(study=study, model=model.description.hash)

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(f"{self.study.hash} {self.model}".encode()).hexdigest()

    @property
    def purpose(self) -> str:
        return f"validation of model {self.model[:12]}" if self.model else self.study.method.name

    @property
    def upload(self) -> Syndsurv | None:
        """The method, if the task is one upload."""
        method = self.study.method
        return method if isinstance(method, Syndsurv) and not self.model else None

    @property
    def holdout(self) -> float:
        method = self.study.method
        return method.holdout if isinstance(method, Rounds | AdFed) and not self.model else 0.0

    @property
    def min_sites(self) -> int | None:
        return None if self.model else self.study.method.min_sites

    @property
    def among_peers(self) -> bool:
        return isinstance(self.study.method, AdFed) and not self.model

    @property
    def asynchronous(self) -> bool:
        method = self.study.method
        return isinstance(method, AdFed) and method.asynchronous and not self.model

    def is_masked(self, sites: int) -> bool:
        """Each party works this out for itself. No request can change it."""
        if self.upload or self.asynchronous:
            return False
        return sites >= FEWEST_MASKED_SITES and (self.min_sites or sites) >= sites

    @property
    def quotas(self) -> dict[type[Request], int]:
        """The most replies of each kind that one run can have."""
        if self.upload:
            return {requests.UploadRequest: 1}
        method = self.study.method
        fitting: dict[type[Request], int] = {}
        if isinstance(method, Rounds) and not self.model:
            fitting = {requests.TrainRequest: method.rounds, requests.BaselineRequest: 1}
        elif isinstance(method, ExactCox) and not self.model:
            fitting = {
                requests.NewtonRequest: MAX_EVALUATIONS,
                requests.DiagnosticsRequest: 1,
                requests.BaselineRequest: 1,
            }
        elif isinstance(method, AdFed) and not self.model:
            fitting = {
                requests.DescentRequest: 1 + SEARCH_ROUNDS + method.rounds,
                requests.BaselineRequest: 1,
            }
        if self.study.expression:
            fitting[requests.ProductRequest] = 1
        quotas: dict[type[Request], int] = {
            requests.CountRequest: 1,
            requests.MomentRequest: 1,
            **fitting,
            requests.LogRankRequest: 1,
            requests.RiskCountRequest: 1,
            requests.ValidationRequest: 1,
            requests.OfferRequest: 1,
            requests.FiguresRequest: 1,
        }
        # A step is asked again when the peer that was collecting it is lost.
        spare = SPARE_STEPS if self.among_peers and self.min_sites else 0
        return {request: quota + min(spare, 2 * quota) for request, quota in quotas.items()}
