"""Dividing one table into sites' training rows and common test rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedsurv.arrays import Bools, Ints
from fedsurv.cells import Cells
from fedsurv.cohort import Cohort, Intake
from fedsurv.errors import InputError
from fedsurv.table import Table

DEFAULT_TEST_FRACTION = 0.25
MAX_SITES = 1000


@dataclass(frozen=True)
class Design:
    """The options of ``fedsurv simulate``."""

    sites: int | None = None
    site_column: str | None = None
    test_fraction: float | None = None
    split_column: str | None = None
    repeats: int = 1
    seed: int = 0
    network: bool = False

    def __post_init__(self) -> None:
        if (self.sites is None) == (self.site_column is None):
            raise InputError("give either --sites or --site-column")
        if self.test_fraction is not None and self.split_column is not None:
            raise InputError("give --test-fraction or --split-column, not both")
        if not 0 <= self.test_share < 1:
            raise InputError("--test-fraction must be at least 0 and below 1")
        if self.repeats > 1 and not self.test_share:
            raise InputError("--repeats needs test rows, but --test-fraction is 0")

    @property
    def test_share(self) -> float:
        return DEFAULT_TEST_FRACTION if self.test_fraction is None else self.test_fraction

    @property
    def columns(self) -> list[str]:
        return [column for column in (self.site_column, self.split_column) if column is not None]


@dataclass(frozen=True)
class Split:
    sites: dict[str, Cohort]
    test: Cohort
    without_rows: list[str]  # sites of the table that have test rows only


class Splitter:
    def __init__(self, design: Design, table: Table, intake: Intake) -> None:
        self._design, self._cohort = design, intake.cohort
        self._site: Ints = np.zeros(len(intake.cohort), dtype=np.int64)
        self._is_test: Bools | None = None
        cells = Cells(table)
        if design.site_column is not None:
            labels = cells.text(design.site_column)
            cells.flag(design.site_column, (labels == "").to_numpy(dtype=bool) & intake.kept, "names no site")
            codes, names = pd.factorize(labels[intake.kept], sort=True)
            self._site, self._names = np.asarray(codes, dtype=np.int64), [str(name) for name in names]
        else:
            assert design.sites
            self._names = [f"site {n:0{len(str(design.sites))}}" for n in range(1, design.sites + 1)]
        if design.split_column is not None:
            part = cells.text(design.split_column).str.lower()
            neither = ~part.isin(["train", "test"]).to_numpy(dtype=bool) & intake.kept
            cells.flag(design.split_column, neither, "is neither 'train' nor 'test'")
            self._is_test = (part == "test").to_numpy(dtype=bool)[intake.kept]
        cells.raise_problems()
        if len(self._names) > MAX_SITES:
            raise InputError(f"{len(self._names):,} sites are too many; the limit is {MAX_SITES:,}")

    def split(self, repeat: int) -> Split:
        random = np.random.default_rng([self._design.seed, repeat])
        is_test = self._draw_test_rows(random) if self._is_test is None else self._is_test
        training, site = np.flatnonzero(~is_test), self._site[~is_test]
        if self._design.site_column is None:
            if len(training) < len(self._names):
                raise InputError(
                    f"{len(training):,} training rows cannot be dealt to {len(self._names):,} sites"
                )
            site = random.permutation(len(training)) % len(self._names)
        if not self._cohort.event[training].any():
            raise InputError("the training rows have no event; check outcome.event_values")
        if self._design.test_share and not is_test.any():
            raise InputError("there is no test row; use --test-fraction 0 to train on every row")
        ends = np.cumsum(np.bincount(site, minlength=len(self._names)))[:-1]
        rows = dict(zip(self._names, np.split(training[np.argsort(site, kind="stable")], ends), strict=True))
        return Split(
            sites={name: self._cohort[own] for name, own in rows.items() if len(own)},
            test=self._cohort[is_test],
            without_rows=[name for name, own in rows.items() if not len(own)],
        )

    def _draw_test_rows(self, random: np.random.Generator) -> Bools:
        """Evenly spaced picks from rows shuffled within site and status, so each group gives its share."""
        rows = len(self._cohort)
        order = np.lexsort((random.random(rows), self._cohort.event, self._site))
        picked = np.diff(np.floor(random.random() + self._design.test_share * np.arange(rows + 1))) > 0
        return picked[np.argsort(order)]
