"""What a site remembers of its earlier runs, so that no two runs differ by a few patients."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from fedsurv.arrays import Bools, Floats
from fedsurv.protocol.messages import EarlierRun
from fedsurv.schema import Schema


class Part(IntEnum):
    """A set of patients that sums are taken over."""

    READ = 0  # the eligible training patients, before any with a rare level is left out
    TRAINING = 1
    HELD_OUT = 2
    ALL = 3


class Key(IntEnum):
    """A way to know a patient again. No setting changes any, but a new table or study may change some."""

    ID = 0
    FOLLOW_UP = 1  # as recorded, before it is censored at ``max_time``
    COVARIATES = 2


class Trait(IntEnum):
    """What a patient can differ in."""

    PRESENCE = 0
    EVENT = 1
    STATUS_AT_HORIZON = 2
    FITTED_OUTCOME = 3  # the event by the horizon for a logistic model, or else the event
    ENTRY = 4


# A part now and a part then. Two held-out parts are not compared, since different models score them.
PAIRS = (
    (Part.READ, Part.READ),
    (Part.TRAINING, Part.TRAINING),
    (Part.TRAINING, Part.HELD_OUT),
    (Part.TRAINING, Part.ALL),
    (Part.HELD_OUT, Part.TRAINING),
    (Part.ALL, Part.TRAINING),
    (Part.ALL, Part.ALL),
)
AS_READ, TRAINED_ON, EVERYONE = (PAIRS.index((part, part)) for part in (Part.READ, Part.TRAINING, Part.ALL))
VIEWS = (len(PAIRS), len(Key), len(Trait))
BEFORE_SELECTION = np.array([now == Part.READ for now, _ in PAIRS])
OwnCounts = dict[str, dict[str, int]]  # about one site: by topic, then by cell
SIZE_TOPIC, EVENTS_TOPIC = "size", "events"


def covariate_topic(column: str) -> str:
    return f"of {column}"


class Point(Schema):
    """A running count that results gave exactly."""

    covariate: str  # empty for the curve of all patients
    of: str  # events, censored or entered; or incident or competing, which divide the events
    total: int
    # By level. The patients without one have an empty name.
    given: dict[str, int]
    cover: dict[str, int]


class RunNotes(Schema):
    """What all sites of a run know of it."""

    min_cohort: dict[str, int]  # of each site that took part
    sizes: list[int]  # by part, at all sites together
    points: list[Point] = []  # noqa: RUF012  (pydantic copies it)


@dataclass(frozen=True)
class Recollection:
    """One earlier run, beside this run's patients."""

    notes: RunNotes | None  # fedsurv 0.1.0 kept none
    sizes: Floats  # (parts,): this site's, then
    apart: Floats  # VIEWS: how many patients differ, counted no further than the floor
    changed: Floats  # (covariates,): at least how many have another value, likewise
    same_outcome: bool = False  # whether it named the same columns
    gave_figures: bool = False  # whether it had figures by site


class History:
    """This one is empty, as at a site of a simulation. ``parts`` are from ``members``."""

    allows_small_change = False

    def earlier_runs(self) -> list[EarlierRun]:
        return []

    def require_listed(self, listed: list[EarlierRun]) -> None:
        """Refuses unless this run is compared with all earlier ones."""

    def require_apart(self, parts: Bools, pairs: Bools, floor: int) -> None:
        """Refuses if this site's own sums can be seen, and differ little from an earlier run's."""

    def recall(self, run: EarlierRun, parts: Bools, floor: int) -> Recollection | None:
        return None

    def notes_of(self, run: EarlierRun) -> RunNotes | None:
        return None

    def begin(self, listed: list[EarlierRun], parts: Bools, notes: RunNotes, floor: int) -> None:
        """Before the first count of these patients leaves."""

    def groups_apart(self, run: EarlierRun, groups: Bools, floor: int, *, events: bool) -> Floats | None:
        """How many patients differ between each of ``groups`` (groups, patients) and each of that run's.

        Its training patients come first: (groups, 1 + run.groups, keys). With ``events``, its groups are only
        those of their patients who had the event.
        """
        return None

    def note_groups(self, listed: list[EarlierRun], patients: Bools, events: Bools) -> None:
        """Before the first sum over any of them leaves."""

    def note_points(self, points: list[Point]) -> None:
        """All that this run has added so far."""

    def note_own_counts(self, counts: OwnCounts) -> None:
        """Those that are released, or follow from other sites' figures."""

    def too_close(self, parts: Bools, counts: OwnCounts, min_cell: int) -> set[str]:
        """The topics whose figures would differ from an earlier run's by a few of this site's patients."""
        return set()


def members(eligible: Bools, analysed: Bools, training: int) -> Bools:
    """(parts, patients), for all frozen patients, of whom the first ``training`` are not held out."""
    trained = np.arange(len(analysed)) < training
    return np.array([trained & eligible, trained & analysed, ~trained & analysed, analysed])
