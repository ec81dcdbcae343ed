"""The privacy budget that a site has spent, across all studies.

A charge and the upload that it paid for are one file, written atomically and never changed. So there is
no moment at which an upload could leave without its charge, or a charge without its upload.
"""

import hashlib
import json
import secrets
from datetime import UTC, datetime
from typing import Literal

from fedsurv.errors import FedsurvError
from fedsurv.files import write_atomically
from fedsurv.schema import Schema, read_json
from fedsurv.study import Study
from fedsurv.synthesis.upload import Upload
from fedsurv.tables.cohort import Cohort
from fedsurv_client.home.digests import combined, patient_digests, row_digests
from fedsurv_client.home.home import Home


class Charge(Schema):
    format: Literal[1]
    id: str
    made: datetime
    study_name: str
    question: str  # a hash of the settings that shape an upload
    patients: str
    layout: str
    epsilon: float
    delta: float
    private: bool
    upload: str


class Ledger:
    def __init__(self, home: Home) -> None:
        self._home, self._folder = home, home.path / "ledger"

    def charges(self) -> list[Charge]:
        charges = [read_json(path, Charge) for path in self._folder.glob("*.json")]
        logged = {entry["charge"] for entry in self._home.log.entries() if entry.get("charge")}
        if lost := logged - {charge.id for charge in charges}:
            raise FedsurvError(
                f"the charge {lost.pop()} is in the audit log but not in {self._folder}; restore it"
            )
        return sorted(charges, key=lambda charge: charge.made)

    def upload(self, charge: str) -> bytes:
        return read_json(self._folder / f"{charge}.json", Charge).upload.encode()

    def charge(self, study: Study, cohort: Cohort, upload: Upload) -> Charge:
        method = study.method.upload
        assert method
        private = method.generator == "private"
        charge = Charge(
            format=1,
            id=secrets.token_hex(8),
            made=datetime.now(UTC),
            study_name=study.name,
            question=question_of(study),
            patients=combined(patient_digests(cohort)),
            layout=layout_of(study, cohort),
            epsilon=method.epsilon * private,
            delta=method.delta * private,
            private=private,
            upload=upload.to_bytes().decode(),
        )
        write_atomically(self._folder / f"{charge.id}.json", charge.model_dump_json(), private=True)
        return charge


def spent(charges: list[Charge]) -> tuple[float, float]:
    """Plain sums, which hold for any uploads and which anyone can check."""
    return sum(charge.epsilon for charge in charges), sum(charge.delta for charge in charges)


def question_of(study: Study) -> str:
    """Blind to the study's name, its columns' names and order, and the coordinator's model."""
    assert study.method.upload
    settings = [
        study.method.upload.upload_settings,
        sorted(covariate.digest() for covariate in study.covariates.values()),
        [study.outcome.max_time, study.outcome.horizon, study.missing],
    ]
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


def layout_of(study: Study, cohort: Cohort) -> str:
    """An upload can be sent again only if each column still holds the same covariate."""
    columns = [covariate.digest() for covariate in study.covariates.values()]
    return hashlib.sha256(json.dumps([*columns, combined(row_digests(cohort.matrix))]).encode()).hexdigest()
