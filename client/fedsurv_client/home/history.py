"""A site's record of the patients of each run, as keyed hashes. It stays when an approval goes."""

import functools
import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.numpy

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.errors import InputError
from fedsurv.files import write_atomically
from fedsurv.privacy.small_numbers import is_small
from fedsurv.protocol.history import (
    BEFORE_SELECTION,
    EVENTS_TOPIC,
    PAIRS,
    SIZE_TOPIC,
    TRAINED_ON,
    History,
    Key,
    OwnCounts,
    Part,
    Point,
    Recollection,
    RunNotes,
    Trait,
    covariate_topic,
)
from fedsurv.protocol.messages import EarlierRun, RunId
from fedsurv.protocol.refusals import Refusal, Refused
from fedsurv.protocol.site import Rows
from fedsurv.schema import Schema, unless_set
from fedsurv.tables.cohort import Cohort
from fedsurv_client.home.approvals import Approval, Approvals
from fedsurv_client.home.home import Home
from fedsurv_client.home.patients import Patients, apart_from_digests, value_counts
from fedsurv_client.home.records import Damaged, read_record, read_records, records_in

FOLDER = "history"
KEY_FILE = "key"
KEY_BYTES = 32
REMEDY = "Restore it from a backup. Until then no run for exact sums can be compared with that one."
UNNAMED = EarlierRun(run=None, sites=())


class _Entry(Schema):
    format: Literal[1]
    run: RunId
    masked: bool
    covariates: list[str]
    outcome: list[str]
    notes: RunNotes
    own_counts: OwnCounts = {}  # noqa: RUF012  (pydantic copies it)
    groups: int = unless_set(0)


def history_key(home: Home) -> bytes:
    """Call it with the home's lock held."""
    path = home.path / FOLDER / KEY_FILE
    if not path.is_file():
        if any(records_in(path.parent)):
            raise InputError(
                f"{path} is missing, so earlier runs cannot be compared; restore it from a backup"
            )
        write_atomically(path, secrets.token_bytes(KEY_BYTES), private=True)
    if len(key := path.read_bytes()) != KEY_BYTES:
        raise Damaged(path)
    return key


def history_damage(home: Home) -> list[Damaged]:
    entries, damaged = read_records(records_in(home.path / FOLDER), _Entry, REMEDY)
    found = list(damaged.values())
    for entry in entries:
        try:
            _patients_at(home.path / FOLDER / f"{entry.run}.patients")
            if entry.groups:
                _groups_at(home.path / FOLDER / f"{entry.run}.groups")
        except Damaged as error:
            found.append(error)
    return found


def _patients_at(path: Path) -> tuple[Patients, Bools, Ints]:
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
        return Patients(arrays["keys"], arrays["traits"]), arrays["parts"], arrays["values"]
    except (FileNotFoundError, KeyError, safetensors.SafetensorError) as error:
        raise Damaged(path, REMEDY) from error


def _groups_at(path: Path) -> Bools:
    """(2, groups, patients): the members, and those of them who had the event."""
    try:
        return safetensors.numpy.load(path.read_bytes())["groups"]
    except (FileNotFoundError, KeyError, safetensors.SafetensorError) as error:
        raise Damaged(path, REMEDY) from error


class HomeHistory(History):
    """As one run sees it. ``writing`` is entered around every write."""

    def __init__(
        self,
        home: Home,
        approval: Approval,
        run: str,
        rows: Rows,
        writing: Callable[[], AbstractContextManager[object]],
    ) -> None:
        self.allows_small_change = approval.allows_small_change
        self._home = home
        self._study = study = approval.plan.study.cohort
        self._outcome = [study.outcome.time_name, study.outcome.event]
        self._run = run
        self._rows = rows.by_patient()
        self._writing = writing
        self._roster = home.invitation.roster.names
        self._masked = approval.plan.is_masked(len(self._roster))
        end = study.outcome.max_time
        self._cohort = Cohort(self._rows.cohort.values, self._rows.cohort.response.until(end))
        self._events = np.bincount(
            rows.cohort.place_of_patient, rows.cohort.response.until(end).event
        ).astype(np.float64)
        self._patients = functools.cache(self._hashed)
        self._parsed = functools.cache(lambda path, *version: read_record(path, _Entry, REMEDY))
        self._value_counts = functools.cache(
            lambda analysed: value_counts(study, self._cohort, np.frombuffer(analysed, dtype=bool))
        )

    def earlier_runs(self) -> list[EarlierRun]:
        runs = [
            EarlierRun(
                run=entry.run,
                sites=tuple(sorted(set(entry.notes.min_cohort) & set(self._roster))),
                groups=entry.groups,
            )
            for entry in self._entries()
        ]
        return runs + [UNNAMED] * bool(Approvals(self._home).used_digests())

    def require_listed(self, listed: list[EarlierRun]) -> None:
        if not (self._entry(self._run) or set(self.earlier_runs()) <= set(listed)):
            raise Refused(Refusal.OVERTAKEN)

    def require_apart(self, parts: Bools, pairs: Bools, floor: int) -> None:
        for run in () if self._masked or self.allows_small_change else self.earlier_runs():
            entry = self._entry(run.run)
            recalled = None if entry and entry.masked else self.recall(run, parts, floor)
            if recalled and is_small(recalled.apart[pairs & self._both_have(parts, recalled)], floor).any():
                raise Refused(Refusal.SMALL_CHANGE)

    def recall(self, run: EarlierRun, parts: Bools, floor: int) -> Recollection | None:
        changed = np.zeros(len(self._study.covariates))
        if not run.run:
            earlier = Approvals(self._home).used_digests()
            if not earlier:
                return None
            apart = apart_from_digests(self._study, self._cohort, parts, earlier, floor)
            return Recollection(None, parts.sum(axis=1, dtype=np.float64), apart, changed)
        if not (entry := self._entry(run.run)):
            return None
        then, parts_then, values_then = self._stored(entry)
        apart = self._patients(tuple(entry.covariates)).apart(parts, then, parts_then, floor)
        sizes = parts_then.sum(axis=1, dtype=np.float64)
        values = self._value_counts(parts[Part.ALL].tobytes())
        for at, column in enumerate(self._study.covariates):
            if column in entry.covariates:
                moved = values[at] - values_then[entry.covariates.index(column)]
                changed[at] = min(np.maximum(moved, 0).sum(), floor)
        return Recollection(
            entry.notes, sizes, apart, changed, entry.outcome == self._outcome, bool(entry.own_counts)
        )

    def notes_of(self, run: EarlierRun) -> RunNotes | None:
        entry = self._entry(run.run)
        return entry.notes if entry else None

    def begin(self, listed: list[EarlierRun], parts: Bools, notes: RunNotes, floor: int) -> None:
        if self._entry(self._run):
            return
        self.require_apart(parts, ~BEFORE_SELECTION, floor)  # it may have missed the comparison
        covariates = list(self._study.covariates)
        arrays = vars(self._patients(tuple(covariates))) | {
            "parts": parts,
            "values": self._value_counts(parts[Part.ALL].tobytes()),
        }
        entry = _Entry(
            format=1,
            run=self._run,
            masked=self._masked,
            covariates=covariates,
            outcome=self._outcome,
            notes=notes,
        )
        with self._writing():
            self.require_listed(listed)
            write_atomically(self._path(self._run, "patients"), safetensors.numpy.save(arrays), private=True)
            self._save(entry)

    def groups_apart(self, run: EarlierRun, groups: Bools, floor: int, *, events: bool) -> Floats | None:
        if not (entry := self._entry(run.run)):
            return None
        then, parts_then, _ = self._stored(entry)
        earlier = parts_then[[Part.TRAINING]] & (then.with_event(self._key()) | (not events))
        if entry.groups:
            earlier = np.vstack([earlier, _groups_at(self._path(entry.run, "groups"))[int(events)]])
        counts = np.full((len(groups), 1 + run.groups, len(Key)), float(floor))
        now = self._patients(tuple(entry.covariates))
        counts[:, : len(earlier)] = now.groups_apart(groups, then, earlier[: 1 + run.groups], floor)
        return counts

    def note_groups(self, listed: list[EarlierRun], patients: Bools, events: Bools) -> None:
        entry = self._entry(self._run)
        if not entry or entry.groups or not len(patients):
            return
        content = safetensors.numpy.save({"groups": np.array([patients, events])})
        with self._writing():
            if not set(self.earlier_runs()) <= set(listed):
                raise Refused(Refusal.OVERTAKEN)
            write_atomically(self._path(self._run, "groups"), content, private=True)
            self._save(entry.model_copy(update={"groups": len(patients)}))

    def note_points(self, points: list[Point]) -> None:
        entry = self._entry(self._run)
        if entry and len(points) > len(entry.notes.points):
            self._save(entry.model_copy(update={"notes": entry.notes.model_copy(update={"points": points})}))

    def note_own_counts(self, counts: OwnCounts) -> None:
        if (entry := self._entry(self._run)) and not entry.own_counts:
            self._save(entry.model_copy(update={"own_counts": counts}))

    def too_close(self, parts: Bools, counts: OwnCounts, min_cell: int) -> set[str]:
        close = set()
        training = parts[Part.TRAINING]
        for run in self.earlier_runs():
            entry = self._entry(run.run)
            if (entry and not entry.own_counts) or not (recalled := self.recall(run, parts, min_cell)):
                continue
            small = is_small(recalled.apart[TRAINED_ON], min_cell)
            close |= {SIZE_TOPIC} if small[..., Trait.PRESENCE].any() else set()
            close |= {EVENTS_TOPIC} if small.any() else set()
            corrected = zip(self._study.covariates, is_small(recalled.changed, min_cell), strict=True)
            close |= {covariate_topic(column) for column, few in corrected if few}
            if not entry:
                continue
            then, parts_then, _ = self._stored(entry)
            if self._patients(tuple(entry.covariates)).overlap(training, then, parts_then[Part.TRAINING]):
                close |= {
                    topic
                    for topic, cells in entry.own_counts.items()
                    if is_small(_differences(counts.get(topic, {}), cells), min_cell).any()
                }
        return close

    def _both_have(self, parts: Bools, recalled: Recollection) -> Bools:
        """For each pair of parts."""
        now = parts.sum(axis=1)
        return np.array([now[part] > 0 and recalled.sizes[then] > 0 for part, then in PAIRS])

    def _hashed(self, covariates: tuple[str, ...]) -> Patients:
        return Patients.of(self._study, self._rows, self._cohort, self._events, covariates, self._key())

    def _key(self) -> bytes:
        with self._home.lock:
            return history_key(self._home)

    def _stored(self, entry: _Entry) -> tuple[Patients, Bools, Ints]:
        return _patients_at(self._path(entry.run, "patients"))

    def _entries(self) -> list[_Entry]:
        paths = records_in(self._home.path / FOLDER)
        return [self._entry_at(path) for path in paths if path.stem != self._run]

    def _entry(self, run: str | None) -> _Entry | None:
        return self._entry_at(self._path(run)) if run and self._path(run).is_file() else None

    def _entry_at(self, path: Path) -> _Entry:
        """A run consults each many times. One that another run adds to is read again."""
        status = path.stat()
        return self._parsed(path, status.st_mtime_ns, status.st_size)

    def _save(self, entry: _Entry) -> None:
        with self._writing():
            write_atomically(self._path(entry.run), entry.model_dump_json(), private=True)

    def _path(self, run: str, ending: str = "json") -> Path:
        return self._home.path / FOLDER / f"{run}.{ending}"


def _differences(now: dict[str, int], then: dict[str, int]) -> Floats:
    return np.array([count - then[cell] for cell, count in now.items() if cell in then], dtype=np.float64)
