"""The output folder of a real run, which can be resumed."""

import json
import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import Field

from fedsurv.coordination.adder import Finished
from fedsurv.coordination.checkpoints import Checkpoints
from fedsurv.coordination.exchange import SiteRefused
from fedsurv.coordination.job import Job
from fedsurv.errors import DeadEnd, FedsurvError, InputError, Stopped
from fedsurv.files import remove_partial_files, write_atomically
from fedsurv.link.roster import Roster
from fedsurv.locks import only_process
from fedsurv.output.folder import check_unused, write_output
from fedsurv.protocol.messages import RunId
from fedsurv.protocol.refusals import Refusal
from fedsurv.results.results import Results, Transport
from fedsurv.results.summary import RESULTS_FILE
from fedsurv.schema import Schema, read_json, read_text, unless_set

log = logging.getLogger(__name__)

RUN_FILE, LOCK_FILE = "run.json", ".lock"
ALWAYS_RESUMING = ("peers", "files")  # the transports whose commands have no --resume


class _Run(Schema):
    format: Literal[1, 2]  # the checkpoints of format 1 have no tags, so no site could verify them
    id: RunId
    plan: str = Field(alias="task")
    roster: str
    seed: int
    cards: list[str] = []  # noqa: RUF012  (the fingerprints of its sites)
    stopped: str | None = unless_set()


def run_into(
    out: Path,
    job: Job,
    roster: Roster,
    run: Callable[[Job], Finished],
    transport: Transport,
    *,
    resume: bool,
    once_written: Callable[[], None] = lambda: None,
) -> Results | None:
    """None if the run had finished already."""
    job.plan.check_roster(len(job.sites))
    if not (out / RUN_FILE).is_file():
        check_unused(out)
        if resume and transport not in ALWAYS_RESUMING:
            log.info("There is no run to resume in %s, so a new one begins.", out)
        fresh = _Run(
            format=2,
            id=job.run,
            task=job.plan.hash,
            roster=roster.fingerprint,
            seed=job.seed,
            cards=[card.fingerprint for card in roster.cards],
        )
        write_atomically(out / RUN_FILE, fresh.model_dump_json(indent=2))
    elif not resume:
        raise InputError(f"{out} holds a run already; add --resume to go on with it, or give a new folder")
    with only_process(out / LOCK_FILE, f"another coordinator is using {out}"):
        remove_partial_files(out)
        begun = read_json(out / RUN_FILE, _Run)
        if begun.plan != job.plan.hash:
            raise InputError(f"the run in {out} was begun with another study or model")
        results = None
        try:
            if not (out / RESULTS_FILE).is_file():
                _check_can_go_on(out, begun, job, roster)
                job = replace(job, run=begun.id, roster=begun.roster, seed=begun.seed, out=out)
                results = _run_and_write(out, job, run, transport)
        except DeadEnd as error:
            Checkpoints(out).discard()
            if not begun.stopped:
                stopped = begun.model_copy(update={"stopped": str(error)})
                write_atomically(out / RUN_FILE, stopped.model_dump_json(indent=2))
            raise
        once_written()
        Checkpoints(out).discard()
        return results


def _check_can_go_on(out: Path, begun: _Run, job: Job, roster: Roster) -> None:
    if begun.stopped:
        raise Stopped(
            f"the run in {out} cannot go on; start one in a new folder. It stopped with: {begun.stopped}"
        )
    if begun.format == 1 and not job.plan.upload:
        raise Stopped(
            f"the run in {out} was begun by fedsurv 0.1.0, and cannot go on, because sites now "
            "verify every total. Have the sites approve the study again, and start in a new folder"
        )
    if begun.roster != roster.fingerprint:
        # A revoked site cannot come back. Any other change can be undone, as can naming another federation.
        kept = set(begun.cards).intersection(card.fingerprint for card in roster.cards)
        kind = Stopped if 0 < len(kept) < len(begun.cards) else InputError
        raise kind(f"the roster has changed since the run in {out} began; start one in a new folder")


def _run_and_write(out: Path, job: Job, run: Callable[[Job], Finished], transport: Transport) -> Results:
    try:
        results = Results(run(job), transport)
        write_output(out, results, job.progress)
    except (InputError, DeadEnd):
        raise
    except (FedsurvError, OSError) as error:
        refusal = error.refusal if isinstance(error, SiteRefused) else None
        if refusal == Refusal.WITHDRAWN:
            raise DeadEnd(str(error)) from error
        if refusal and refusal.ends_the_run:
            raise DeadEnd(f"{error}\nThis run cannot go on. A new one needs new approvals.") from error
        option = "resume=true" if transport == "superlink" else "--resume"
        advice = "Run the same command to go on." if transport in ALWAYS_RESUMING else f"Go on with {option}."
        raise FedsurvError(f"{error}\nWhat has arrived is kept in {out}. {advice}") from error
    return results


def sites_of_run(out: Path) -> tuple[str, list[str]]:
    """The id of the finished run in ``out``, and the sites that took part in it."""
    sites = json.loads(read_text(out / RESULTS_FILE))["sites"]
    return read_json(out / RUN_FILE, _Run).id, [
        each["name"] for each in sites if each["missing_from_step"] != 1
    ]
