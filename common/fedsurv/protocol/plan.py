"""What a site approves and a coordinator runs: a study, or the scoring of one model under a study."""

import hashlib
import json
from functools import cached_property
from typing import Any

from fedsurv.errors import InputError
from fedsurv.models.model import Model
from fedsurv.schema import Schema
from fedsurv.study import Study, Syndsurv

# With two, either could subtract its own share from the total.
FEWEST_MASKED_SITES = 3


class Plan(Schema):
    study: Study
    model: str | None = None  # the hash of the model to validate

    @staticmethod
    def validating(study: Study, model: Model) -> "Plan":
        if not study.reads_tables_like(model.study):
            raise InputError("the model was made under a study with another outcome or other covariates")
        return Plan(study=study, model=model.description.hash)

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(f"{self.study.hash} {self.model}".encode()).hexdigest()

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that is in force. The hash leaves out defaults, which another release may have changed."""
        return self.study.settings_in_force()

    @cached_property
    def settings_hash(self) -> str:
        return hashlib.sha256(json.dumps(self.settings).encode()).hexdigest()

    @property
    def purpose(self) -> str:
        return f"validation of model {self.model[:12]}" if self.model else self.study.method.name

    @property
    def upload(self) -> Syndsurv | None:
        """The method, if the plan is one upload."""
        return None if self.model else self.study.method.upload

    @property
    def holdout(self) -> float:
        return 0.0 if self.model else self.study.method.held_out_share

    @property
    def min_sites(self) -> int | None:
        return None if self.model else self.study.method.min_sites

    @property
    def among_peers(self) -> bool:
        return self.study.method.among_peers and not self.model

    @property
    def asynchronous(self) -> bool:
        return self.study.method.at_own_pace and not self.model

    def fewest_sites(self, sites: int) -> int:
        """How few of the roster's sites a total may come from."""
        return min(self.min_sites or sites, sites)

    def is_masked(self, sites: int) -> bool:
        """Each party works this out for itself. No message can change it."""
        if self.upload or self.asynchronous:
            return False
        return self.fewest_sites(sites) == sites >= FEWEST_MASKED_SITES
