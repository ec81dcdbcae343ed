"""The privacy budget that a site has spent, across all studies.

A charge and the upload that it paid for are one file, written atomically and never changed. So there is
no moment at which an upload could leave without its charge, or a charge without its upload. A joint run is
charged under its own id, before its first share is worked out.
"""

import hashlib
import json
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from fedsurv.errors import FedsurvError
from fedsurv.files import write_atomically
from fedsurv.protocol.refusals import Refusal, Refused
from fedsurv.schema import Schema
from fedsurv.study import Study
from fedsurv.study.methods import Synthesis
from fedsurv.synthesis.upload import Upload
from fedsurv.tables.cohort import Cohort
from fedsurv_client.home.digests import combined, patient_digests, row_digests
from fedsurv_client.home.home import Home
from fedsurv_client.home.records import Damaged, read_record, read_records, records_in

REMEDY = "Restore it from a backup. Until then no more of the privacy budget can be spent."


class Charge(Schema):
    format: Literal[1, 2]  # format 1 always has an upload
    id: str
    made: datetime
    study_name: str
    question: str  # a hash of the settings that shape what leaves
    patients: str
    layout: str
    epsilon: float
    delta: float
    private: bool
    upload: str | None  # a joint run has none


class Ledger:
    def __init__(self, home: Home) -> None:
        self._home, self._folder = home, home.path / "ledger"

    def charges(self) -> list[Charge]:
        """All of them, or else an error, so that nothing is spent while any is in doubt."""
        charges, damaged = self.readable()
        for error in damaged:
            raise error
        if lost := self._home.log.charges() - {charge.id for charge in charges}:
            raise FedsurvError(
                f"the charge {lost.pop()} is in the audit log but not in {self._folder}; restore it"
            )
        return charges

    def readable(self) -> tuple[list[Charge], list[Damaged]]:
        charges, damaged = read_records(records_in(self._folder), Charge, REMEDY)
        return sorted(charges, key=lambda charge: charge.made), list(damaged.values())

    def upload(self, charge: str) -> bytes:
        upload = read_record(self._path(charge), Charge, REMEDY).upload
        assert upload
        return upload.encode()

    def has(self, charge: str | None) -> bool:
        return charge is not None and self._path(charge).is_file()

    def charge_upload(self, study: Study, cohort: Cohort, upload: Upload) -> Charge:
        return self._charge(secrets.token_hex(8), study, cohort, upload.to_bytes().decode())

    def require_room(self, study: Study, run: str) -> None:
        """Refuses a new joint run that the policy leaves no budget for, or that takes a paid one's id."""
        if self.has(run):
            raise Refused(Refusal.OTHER_RUN)
        method = study.method.joint
        assert method
        epsilon, delta = spent(self.charges())
        if objections := self._home.policy.overspending(epsilon + method.epsilon, delta + method.delta):
            raise Refused(Refusal.POLICY) from ValueError("; ".join(objections))

    def charge_run(self, study: Study, cohort: Cohort, run: str) -> None:
        """Once, however often it is called."""
        if not self.has(run):
            self.require_room(study, run)
            self._charge(run, study, cohort, None)
        if run not in self._home.log.charges():
            self._home.log.append(
                "charged",
                study=study.name,
                study_hash=study.hash,
                run=run,
                charge=run,
                **study.method.model_dump(include={"epsilon", "delta"}),
            )

    def charge_forgotten(self, epsilon: float, delta: float) -> Charge:
        """For what was spent after the backup that this home was restored from."""
        charge = Charge(
            format=2,
            id=secrets.token_hex(8),
            made=datetime.now(UTC),
            study_name="Charges lost with a restored backup",
            question="",
            patients="",
            layout="",
            epsilon=epsilon,
            delta=delta,
            private=True,
            upload=None,
        )
        write_atomically(self._path(charge.id), charge.model_dump_json(), private=True)
        return charge

    def _path(self, charge: str) -> Path:
        return self._folder / f"{charge}.json"

    def _charge(self, identifier: str, study: Study, cohort: Cohort, upload: str | None) -> Charge:
        method = study.method.synthesis
        assert method
        private = method.generator == "private"
        charge = Charge(
            format=2,
            id=identifier,
            made=datetime.now(UTC),
            study_name=study.name,
            question=question_of(study),
            patients=combined(patient_digests(cohort)),
            layout=layout_of(study, cohort),
            epsilon=method.epsilon * private,
            delta=method.delta * private,
            private=private,
            upload=upload,
        )
        write_atomically(self._path(identifier), charge.model_dump_json(), private=True)
        return charge


def spent(charges: Sequence[Charge | Synthesis]) -> tuple[float, float]:
    """Plain sums, which hold for any releases and which anyone can check."""
    return sum(charge.epsilon for charge in charges), sum(charge.delta for charge in charges)


def question_of(study: Study) -> str:
    """Blind to the study's name, its columns' names and order, and the coordinator's model."""
    assert study.method.synthesis
    settings = [
        study.method.synthesis.release_settings,
        sorted(covariate.digest() for covariate in study.covariates.values()),
        [study.outcome.max_time, study.outcome.horizon, study.missing],
    ]
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


def layout_of(study: Study, cohort: Cohort) -> str:
    """An upload can be sent again only if each column still holds the same covariate."""
    columns = [covariate.digest() for covariate in study.covariates.values()]
    return hashlib.sha256(json.dumps([*columns, combined(row_digests(cohort.matrix))]).encode()).hexdigest()
