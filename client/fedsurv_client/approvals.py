"""What a site has approved, each with the frozen rows or the stored upload that it answers from."""

import hashlib
import secrets
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import safetensors.numpy

from fedsurv.errors import FedsurvError, InputError
from fedsurv.files import write_atomically
from fedsurv.protocol.plan import Task
from fedsurv.protocol.records import RunId
from fedsurv.schema import Schema, read_json, reread
from fedsurv.study import Study
from fedsurv.tables.mapping import Mapping
from fedsurv_client.digests import Digests
from fedsurv_client.holding import Rows
from fedsurv_client.home import Home


class Approval(Schema):
    format: Literal[1]
    id: str
    approved: datetime
    task: Task
    roster: str
    charge: str | None  # the ledger entry with the upload
    rows: str | None  # otherwise the hash of the frozen rows
    mapping: Mapping
    run: RunId | None = None  # set by the first request


class Approvals:
    """Call these with the home's lock held."""

    def __init__(self, home: Home) -> None:
        self._home, self._folder = home, home.path / "approvals"

    def all(self) -> list[Approval]:
        return [read_json(path, Approval) for path in sorted(self._folder.glob("*.json"))]

    def find(self, task_hash: str) -> Approval | None:
        path = self._path(task_hash)
        return reread(path, Approval) if path.is_file() else None

    def exists(self, task_hash: str) -> bool:
        return self._path(task_hash).is_file()

    def grant(self, task: Task, roster: str, source: Rows | str, mapping: Mapping) -> Approval:
        """``source`` is the rows to freeze, or the charge whose upload is to be sent."""
        identifier, replaced, frozen = secrets.token_hex(8), self.find(task.hash), None
        if isinstance(source, Rows):
            content = source.to_bytes()
            frozen = hashlib.sha256(content).hexdigest()
            write_atomically(self._rows_path(identifier), content, private=True)
            digests = {str(number): each for number, each in enumerate(source.digests())}
            write_atomically(self._digests_path(identifier), safetensors.numpy.save(digests), private=True)
        charge = source if isinstance(source, str) else None
        approval = Approval(
            format=1,
            id=identifier,
            approved=datetime.now(UTC),
            task=task,
            roster=roster,
            charge=charge,
            rows=frozen,
            mapping=mapping,
        )
        self._home.log.append(
            "approved",
            **_about(approval),
            roster=roster,
            charge=charge,
            rows=frozen,
            mapping=mapping.digest(),
        )
        self.save(approval)
        if replaced:
            self._discard_rows(replaced)
        return approval

    def save(self, approval: Approval) -> None:
        write_atomically(self._path(approval.task.hash), approval.model_dump_json(indent=2), private=True)

    def withdraw(self, study: Study) -> list[Approval]:
        """By name, so that it works even if the study file has been edited since."""
        withdrawn = [approval for approval in self.all() if approval.task.study.name == study.name]
        for approval in withdrawn:
            # Removed first, so that a full disk cannot block a withdrawal.
            self._path(approval.task.hash).unlink()
            self._discard_rows(approval)
        try:
            for approval in withdrawn:
                self._home.log.append("withdrawn", **_about(approval))
        except (OSError, FedsurvError) as error:
            raise FedsurvError(
                f"the study is withdrawn, but the log could not record that: {error}"
            ) from error
        return withdrawn

    def frozen_rows(self, approval: Approval) -> Rows:
        content = self._rows_path(approval.id).read_bytes()
        if hashlib.sha256(content).hexdigest() != approval.rows:
            raise InputError(f"{self._rows_path(approval.id)} was changed after it was approved")
        return Rows.from_bytes(content)

    def earlier_cohorts(self, task: Task) -> list[Digests]:
        """Those whose sums have left or still can, once ``task`` is approved anew."""
        replaced = self.find(task.hash)
        unused = self._digests_path(replaced.id) if replaced and not replaced.run else None
        paths = (self._home.path / "cohorts").glob("*.digests")
        return [
            each for path in paths if path != unused for each in safetensors.numpy.load_file(path).values()
        ]

    def _discard_rows(self, approval: Approval) -> None:
        self._rows_path(approval.id).unlink(missing_ok=True)
        if not approval.run:
            self._digests_path(approval.id).unlink(missing_ok=True)

    def _path(self, task_hash: str) -> Path:
        return self._folder / f"{task_hash}.json"

    def _rows_path(self, identifier: str) -> Path:
        return self._home.path / "cohorts" / f"{identifier}.safetensors"

    def _digests_path(self, identifier: str) -> Path:
        return self._home.path / "cohorts" / f"{identifier}.digests"


def _about(approval: Approval) -> dict[str, object]:
    task = approval.task
    return {"study": task.study.name, "study_hash": task.study.hash, "model": task.model, "task": task.hash}
