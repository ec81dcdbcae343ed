"""What a site has approved, each with the frozen rows or the stored upload that it answers from."""

import hashlib
import secrets
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import safetensors.numpy
from pydantic import Field

from fedsurv.errors import FedsurvError, InputError
from fedsurv.files import remove_partial_files, write_atomically
from fedsurv.models.model import Model
from fedsurv.protocol.messages import Opening, RunId
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.refusals import Refusal, Refused
from fedsurv.protocol.site import Rows
from fedsurv.schema import Schema
from fedsurv.tables.mapping import Mapping
from fedsurv_client.home.decisions import Decision, about_plan
from fedsurv_client.home.digests import Digests
from fedsurv_client.home.home import Home
from fedsurv_client.home.records import Damaged, Unreadable, read_record, read_records, records_in
from fedsurv_client.home.runs import RunRecord, RunState, forget_totals

# These are written only under the lock. A user may keep other folders in a home.
LOCKED_FOLDERS = ("approvals", "cohorts", "decisions", "history", "ledger", "models", "offers", "runs")
REMEDY = "Approve that study again, or withdraw it."


class Approval(Schema):
    """Format 1 has no ``settings`` and no ``patients``."""

    format: Literal[1, 2]
    id: str
    approved: datetime
    plan: Plan = Field(alias="task")
    settings: dict[str, Any] | None = None  # those in force when it was given
    roster: str
    charge: str | None  # the ledger entry with the upload
    rows: str | None  # otherwise the hash of the frozen rows
    patients: int | None = None  # and how many of them are trained on
    mapping: Mapping
    allows_small_change: bool = False
    run: RunId | None = None  # set by the first request

    @property
    def source(self) -> str | None:
        return self.charge or self.rows

    @property
    def must_be_given_again(self) -> bool:
        """Whoever approved sums under format 1 was not told that the other sites see the totals."""
        return self.format == 1 and not self.charge


class Approvals:
    """Call these with the home's lock held."""

    def __init__(self, home: Home) -> None:
        self._home, self._folder = home, home.path / "approvals"

    def all(self) -> list[Approval]:
        """Those that can be read. No other is ever answered from."""
        return read_records(records_in(self._folder), Approval)[0]

    def damaged(self) -> dict[Path, Damaged]:
        return read_records(records_in(self._folder), Approval, REMEDY)[1]

    def find(self, plan_hash: str) -> Approval | None:
        path = self._path(plan_hash)
        return read_record(path, Approval, REMEDY) if path.is_file() else None

    def of_upload(self, plan: Plan) -> Approval:
        if not plan.upload:
            raise InputError(f"only syndsurv has an upload, and the study's method is {plan.purpose}")
        if not (approval := self.find(plan.hash)):
            raise InputError("only an approved study has an upload; run `fedsurv-site approve` first")
        return approval

    def grant(
        self,
        plan: Plan,
        roster: str,
        source: Rows | str,
        mapping: Mapping,
        model: Model | None = None,
        *,
        allow_small_change: bool = False,
        decision: Decision | None = None,
    ) -> None:
        """``source`` is the rows to freeze, or the charge whose upload is to be sent."""
        try:
            identifier = secrets.token_hex(8)
            self._forget_unused(each for each in self.all() if each.plan.hash == plan.hash)
            approval = Approval(
                format=2,
                id=identifier,
                approved=datetime.now(UTC),
                task=plan,
                settings=plan.settings,
                roster=roster,
                charge=source if isinstance(source, str) else None,
                rows=self._freeze(identifier, source) if isinstance(source, Rows) else None,
                patients=source.training.patients if isinstance(source, Rows) else None,
                mapping=mapping,
                allows_small_change=allow_small_change,
            )
            if model:
                model.save(self._model_path(identifier))
            self._home.log.append(
                "approved",
                **about_plan(plan),
                **(decision.store(self._home) if decision else {}),
                settings=plan.settings_hash,
                roster=roster,
                charge=approval.charge,
                rows=approval.rows,
                mapping=mapping.digest(),
                allows_small_change=allow_small_change,
            )
            self._save(approval)
        finally:
            self.tidy()

    def give_to_run(self, approval: Approval, opening: Opening, step: int) -> None:
        """That may be a run which an earlier approval of the same rows began."""
        if approval.rows:
            record = RunRecord(self._home, opening.run)
            state = record.state()
            if state and (state.opening, state.rows) != (opening, approval.rows):
                raise Refused(Refusal.OTHER_RUN)
            if state and state.refusal:
                raise Refused(state.refusal)
            if state and state.answer and state.answer.step and not record.totals.has(0):
                raise Refused(Refusal.WITHDRAWN)
            if not state and step > 1:
                raise Refused(Refusal.OUT_OF_STEP)
            if not state:
                record.save(RunState(format=2, opening=opening, rows=approval.rows))
            forget_totals(self._home, opening.plan, but=opening.run)
        self._save(approval.model_copy(update={"run": opening.run}))

    def withdraw(self, name: str | None, by: str) -> list[str]:
        """By the study's name, so that it works even if the file has been edited since. None is every study.

        It returns what each approval was for.
        """
        ending = {
            each.plan.hash: (about_plan(each.plan), each.plan.purpose)
            for each in self.all()
            if name in (None, each.plan.study.name)
        }
        if damaged := {path.stem for path in self.damaged()}:
            names = self._names_in_the_log()
            # One whose study cannot be told may be this one, and is of no use to any.
            ending |= {
                task: ({"study": names.get(task), "task": task}, "a damaged approval")
                for task in damaged
                if name is None or names.get(task, name) == name
            }
        self._end("withdrawn", {task: about | {"by": by} for task, (about, _) in ending.items()})
        return [purpose for _, purpose in ending.values()]

    def end_expired(self) -> None:
        expired = [each.plan for each in self.all() if each.plan.study.about.has_expired]
        self._end("expired", {plan.hash: about_plan(plan) for plan in expired})

    def tidy(self, ended: Collection[Approval] = ()) -> None:
        """Delete the rows that no run can use any more, and whatever a killed writer left."""
        remove_partial_files(self._home.path, ".*")
        for folder in LOCKED_FOLDERS:
            remove_partial_files(self._home.path / folder)
        approvals, damaged = read_records(records_in(self._folder), Approval)
        is_needed = {each.id: not self.ending_of(each) for each in approvals}
        is_needed |= {each.id: False for each in ended}
        # Rows that no approval names may belong to one that cannot be opened just now.
        in_doubt = any(isinstance(error, Unreadable) for error in damaged.values())
        for rows in records_in(self._home.path / "cohorts", "*.safetensors"):
            if not is_needed.get(rows.stem, in_doubt):
                rows.unlink()
        for model in records_in(self._home.path / "models", "*"):
            if not is_needed.get(model.name, in_doubt):
                shutil.rmtree(model)

    def ending_of(self, approval: Approval) -> Refusal | None:
        """What ended its run at this site, if anything has."""
        try:
            state = RunRecord(self._home, approval.run).state() if approval.run and approval.rows else None
        except (Unreadable, OSError):
            return None
        except Damaged:
            return None if approval.must_be_given_again else Refusal.STORAGE
        return state.refusal if state else None

    def _end(self, event: str, approvals: dict[str, dict[str, object]]) -> None:
        # They are removed first, so that a full disk cannot block that.
        ended = [each for each in self.all() if each.plan.hash in approvals]
        for task in approvals:
            self._path(task).unlink()
        try:
            self._forget_unused(ended)
            for task in approvals:
                forget_totals(self._home, task)
            self.tidy(ended)
        except (OSError, FedsurvError) as error:
            if not approvals:
                raise
            raise FedsurvError(f"the study is {event}, but its rows may still be there: {error}") from error
        finally:
            self._record(event, approvals.values())

    def _record(self, event: str, approvals: Iterable[dict[str, object]]) -> None:
        try:
            for about in approvals:
                self._home.log.append(event, **about)
        except (OSError, FedsurvError) as error:
            raise FedsurvError(f"the study is {event}, but the log could not record that: {error}") from error

    def _forget_unused(self, approvals: Iterable[Approval]) -> None:
        """The hashes that fedsurv 0.1.0 kept with an approval count as history only if a run used it."""
        for approval in approvals:
            if not approval.run:
                self._digests_path(approval.id).unlink(missing_ok=True)

    def _names_in_the_log(self) -> dict[str, str]:
        names = {}
        with suppress(FedsurvError):
            for entry in self._home.log.entries():
                if entry["event"] == "approved":
                    names[entry["task"]] = entry["study"]
        return names

    def frozen_rows(self, approval: Approval) -> Rows:
        path = self._rows_path(approval.id)
        content = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(content).hexdigest() != approval.rows:
            raise Damaged(f"{path} was changed after it was approved", REMEDY)
        return Rows.from_bytes(content)

    def frozen_model(self, approval: Approval) -> Model | None:
        if not approval.plan.model:
            return None
        model = Model.load(self._model_path(approval.id))
        if model.description.hash != approval.plan.model:
            raise InputError(f"{self._model_path(approval.id)} was changed after it was approved")
        return model

    def used_digests(self) -> list[list[Digests]]:
        """What fedsurv 0.1.0 kept of the patients of each run."""
        paths = records_in(self._home.path / "cohorts", "*.digests")
        unused = {approval.id for approval in self.all() if not approval.run} if paths else set()
        stored = (safetensors.numpy.load(path.read_bytes()) for path in paths if path.stem not in unused)
        return [[arrays[name] for name in sorted(arrays)] for arrays in stored]

    def _freeze(self, identifier: str, rows: Rows) -> str:
        content = rows.to_bytes()
        write_atomically(self._rows_path(identifier), content, private=True)
        return hashlib.sha256(content).hexdigest()

    def _save(self, approval: Approval) -> None:
        write_atomically(self._path(approval.plan.hash), approval.model_dump_json(indent=2), private=True)

    def _path(self, plan_hash: str) -> Path:
        return self._folder / f"{plan_hash}.json"

    def _rows_path(self, identifier: str) -> Path:
        return self._home.path / "cohorts" / f"{identifier}.safetensors"

    def _model_path(self, identifier: str) -> Path:
        return self._home.path / "models" / identifier

    def _digests_path(self, identifier: str) -> Path:
        return self._home.path / "cohorts" / f"{identifier}.digests"
