"""What a simulation adds to a run's results."""

from dataclasses import dataclass, field

from fedsurv.analyses.assessment.performance import Performance
from fedsurv.errors import InputError
from fedsurv.privacy.small_numbers import Limits
from fedsurv.stats.validation import Measured
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.intake import Intake

Scores = dict[str, float]
DEFAULT_TEST_FRACTION = 0.25


@dataclass(frozen=True)
class SplitOptions:
    """The options of ``fedsurv simulate``."""

    sites: int | None = None
    site_column: str | None = None
    test_fraction: float | None = None
    split_column: str | None = None
    repeats: int = 1
    seed: int = 0
    network: bool = False
    leave_site_out: bool = False

    def __post_init__(self) -> None:
        if (self.sites is None) == (self.site_column is None):
            raise InputError("give either --sites or --site-column")
        if self.repeats < 1 or (self.sites is not None and self.sites < 1):
            raise InputError("--sites and --repeats must be at least 1")
        if not 0 <= self.seed <= 2**32:
            raise InputError("--seed must be from 0 to 2^32")
        if (self.test_fraction is not None) + (self.split_column is not None) + self.leave_site_out > 1:
            raise InputError("give only one of --test-fraction, --split-column and --leave-site-out")
        if self.leave_site_out and self.repeats > 1:
            raise InputError("--leave-site-out makes one split per site, so it takes no --repeats")
        if not 0 <= self.test_share < 1:
            raise InputError("--test-fraction must be at least 0 and below 1")
        if self.repeats > 1 and not self.test_share:
            raise InputError("--repeats needs test rows, but --test-fraction is 0")

    @property
    def test_share(self) -> float:
        if self.leave_site_out:
            return 0.0
        return DEFAULT_TEST_FRACTION if self.test_fraction is None else self.test_fraction

    @property
    def columns(self) -> list[str]:
        return [column for column in (self.site_column, self.split_column) if column is not None]


@dataclass(frozen=True)
class Split:
    label: str
    sites: dict[str, Cohort]
    held_out: dict[str, Cohort]  # each site's share of the test rows
    test: Cohort
    without_rows: list[str]  # sites of the table that have test rows only


@dataclass(frozen=True)
class Rehearsal:
    """What only a simulation knows, because it holds every row."""

    options: SplitOptions
    intake: Intake
    split: Split
    scores: dict[str, dict[str, Scores]]  # by split, then by arm
    notices: list[str]
    limits: Limits
    # Under ``leave_site_out``: on each site's patients, of the model that was fitted without them.
    performance: Performance | None = None
    by_site: dict[str, dict[str, Measured]] = field(default_factory=dict)
    analyses: dict[str, "Rehearsal"] = field(default_factory=dict)

    @property
    def training_rows(self) -> Cohort:
        return Cohort.join(list(self.split.sites.values()))
