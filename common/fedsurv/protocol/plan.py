"""What a site approves and a coordinator runs: a study, or the scoring of one model under a study."""

import hashlib
import json
from functools import cached_property
from typing import Any

from fedsurv.errors import InputError
from fedsurv.models.model import Model
from fedsurv.schema import Schema
from fedsurv.study import Study
from fedsurv.study.methods import Synthesis

# With two, either could subtract its own share from the total.
FEWEST_MASKED_SITES = 3


class Plan(Schema):
    study: Study
    model: str | None = None  # the hash of the model to validate

    @staticmethod
    def validating(study: Study, model: Model) -> "Plan":
        if not study.reads_tables_like(model.study):
            raise InputError("the model was made under a study with another outcome or other covariates")
        fitted = model.study.method
        if fitted.where and fitted.where != study.cohort.method.where:
            raise InputError(
                f"the model is for patients with {fitted.where}, who are not this study's cohort. Validating "
                "it would give that subgroup curves and counts of its own, which could be subtracted from "
                "the cohort's. For other sites, give a study without [analyses] that has it as method.where"
            )
        if study.analyses or any(
            each.formula or each.where or each.censor_at or each.exposure[0]
            for each in (fitted, study.method)
        ):
            # It is scored on the kind of patient, and over the time, that it was fitted to.
            study = study.model_copy(update={"method": fitted, "analyses": {}})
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
        if self.study.analyses:
            return f"plan of {len(self.study.analyses)} analyses"
        return f"validation of model {self.model[:12]}" if self.model else self.study.method.name

    @property
    def synthesis(self) -> Synthesis | None:
        """The method, if it is ``upload`` or ``joint``."""
        return None if self.model else self.study.method.synthesis

    @property
    def upload(self) -> Synthesis | None:
        return None if self.model else self.study.method.upload

    @property
    def joint(self) -> Synthesis | None:
        return None if self.model else self.study.method.joint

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

    def check_roster(self, sites: int) -> None:
        """Raises InputError if no policy could allow the plan with a roster of this size."""
        if (self.min_sites or 0) > sites:
            raise InputError(f"method.min_sites is {self.min_sites}, but the number of sites is {sites}")
        self.check_masks(sites)

    def check_in_date(self) -> None:
        if self.study.about.has_expired:
            raise InputError(f"the study expired after {self.study.about.expires}, as its [about] says")

    def check_masks(self, sites: int) -> None:
        if self.joint and not self.is_masked(sites):
            cause = (
                f"there {'is 1 site' if sites == 1 else f'are {sites} sites'}"
                if sites < FEWEST_MASKED_SITES
                else f"method.min_sites is {self.min_sites} of {sites}"
            )
            raise InputError(
                f"syndsurv-joint needs at least {FEWEST_MASKED_SITES} sites and all of them in every pass, "
                f"because only masks hide each site's small part of the noise, but {cause}. "
                "syndsurv has no such need"
            )
