"""The studies that the coordinator has offered. They are data, and none is acted on until approved."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from fedsurv.errors import InputError
from fedsurv.files import file_stem, write_atomically
from fedsurv.link.greeting import Holdup, Offer
from fedsurv.protocol.messages import RunId
from fedsurv.protocol.plan import Plan
from fedsurv.schema import Schema, explain
from fedsurv.study.limits import check_limits
from fedsurv_client.home.approvals import Approvals
from fedsurv_client.home.decisions import about_plan
from fedsurv_client.home.home import Home
from fedsurv_client.home.records import Damaged, read_records, records_in
from fedsurv_client.home.runs import RunRecord

MOST_KEPT = 20

No = Literal["declined", "withdrawn"]


class Offered(Schema):
    format: Literal[1]
    received: datetime
    run: RunId
    plan: Plan
    answer: No | None = None  # the run is then told so, and does not wait


class Offers:
    """The latest under each name. One that is damaged is simply fetched again."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._folder = home.path / "offers"

    def all(self) -> list[Offered]:
        return sorted(read_records(records_in(self._folder), Offered)[0], key=lambda each: each.received)

    def named(self, name: str) -> Offered | None:
        return next(iter(read_records(self._folder.glob(self._path(name).name), Offered)[0]), None)

    def receive(self, offer: Offer) -> Offered:
        """Raises InputError if it is no study that this site could read from a file."""
        kept = self.all()
        for known in kept:
            if (known.run, known.plan.hash) == (offer.run, offer.plan_hash):
                return known
        try:
            plan = Plan.model_validate_json(offer.plan or "")
        except ValidationError as error:
            raise InputError(f"it cannot be read here: {explain(error)[0]!r}") from error
        if plan.hash != offer.plan_hash:
            raise InputError("it has another hash here, as under another release")
        check_limits(plan.study, "it")
        offered = Offered(format=1, received=datetime.now(UTC), run=offer.run, plan=plan)
        with self._home.lock:
            self._home.log.append("offered", **about_plan(plan), run=offer.run)
            for old in kept[: 1 - MOST_KEPT]:
                self._path(old.plan.study.name).unlink(missing_ok=True)
            self._save(offered)
        return offered

    def set_answer(self, name: str, answer: No | None) -> None:
        """Call it with the home's lock held."""
        if (offered := self.named(name)) and offered.answer != answer:
            self._save(offered.model_copy(update={"answer": answer}))

    def answer_to(self, run: str) -> No | None:
        return next((each.answer for each in self.all() if each.run == run), None)

    def state(self, offered: Offered) -> str:
        """In words."""
        approvals = Approvals(self._home)
        approval = next((each for each in approvals.all() if each.plan == offered.plan), None)
        if approval and approval.run in (None, offered.run):
            return "approved, and its run has ended" if approvals.ending_of(approval) else "approved"
        return offered.answer or ("waits for a decision" if self.holdup(offered) else "no longer approved")

    def holdup(self, offered: Offered) -> Holdup | None:
        """None if the run can be answered, be it with a refusal."""
        if self.answer_to(offered.run):
            return None
        try:
            approval = Approvals(self._home).find(offered.plan.hash)
            if RunRecord(self._home, offered.run).state():
                return None
        except Damaged:
            return None
        if not approval:
            return "unapproved"
        return None if approval.run in (None, offered.run) else "used"

    def _save(self, offered: Offered) -> None:
        write_atomically(self._path(offered.plan.study.name), offered.model_dump_json(), private=True)

    def _path(self, name: str) -> Path:
        return self._folder / f"{file_stem(name)}.json"
