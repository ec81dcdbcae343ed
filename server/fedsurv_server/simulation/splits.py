"""Dividing one table into sites' training rows and common test rows."""

import numpy as np
import pandas as pd

from fedsurv.arrays import Bools, Ints
from fedsurv.errors import InputError
from fedsurv.link.roster import MAX_SITES
from fedsurv.results.rehearsal import Split, SplitOptions
from fedsurv.tables.cells import Cells
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.intake import Intake
from fedsurv.tables.table import Table


class Splitter:
    def __init__(self, options: SplitOptions, table: Table, intake: Intake) -> None:
        self._options, self._cohort = options, intake.cohort
        self._site: Ints = np.zeros(len(intake.cohort), dtype=np.int64)
        self._is_test: Bools | None = None
        self.lost: list[str] = []  # sites of the table that have no usable row
        cells = Cells(table)
        if options.site_column is not None:
            labels = cells.text(options.site_column)
            cells.flag(
                options.site_column, (labels == "").to_numpy(dtype=bool) & intake.kept, "names no site"
            )
            codes, names = pd.factorize(labels[intake.kept], sort=True)
            self._site, self._names = np.asarray(codes, dtype=np.int64), [str(name) for name in names]
            self.lost = sorted(set(labels.unique()).difference(self._names, [""]))
        else:
            assert options.sites
            self._names = [f"site {n:0{len(str(options.sites))}}" for n in range(1, options.sites + 1)]
        if options.split_column is not None:
            part = cells.text(options.split_column).str.lower()
            neither = ~part.isin(["train", "test"]).to_numpy(dtype=bool) & intake.kept
            cells.flag(options.split_column, neither, "is neither 'train' nor 'test'")
            self._is_test = (part == "test").to_numpy(dtype=bool)[intake.kept]
        patient = self._cohort.place_of_patient
        first = self._cohort.response.first_of_each()
        if options.split_column is not None and self._is_test is not None:
            divided = np.zeros(len(intake.kept), dtype=bool)
            divided[intake.kept] = self._is_test != self._is_test[first][patient]
            cells.flag(options.split_column, divided, "differs between the rows of one patient")
            self._is_test = self._is_test[first]
        self._site = self._site[first]  # from here on, all is by patient
        self._event = self._cohort.any_row(self._cohort.event)
        cells.raise_problems()
        if len(self._names) > MAX_SITES:
            raise InputError(f"{len(self._names):,} sites are too many; the limit is {MAX_SITES:,}")
        if options.leave_site_out and len(self._names) < 2:
            raise InputError("--leave-site-out needs at least two sites")

    def __len__(self) -> int:
        return 1 + len(self._names) if self._options.leave_site_out else self._options.repeats

    def split(self, number: int) -> Split:
        """Under ``leave_site_out`` the first has every site, and each later one tests on a site."""
        options = self._options
        random = np.random.default_rng([options.seed, 0 if options.leave_site_out else number])
        is_test = self._draw_test_rows(random) if self._is_test is None else self._is_test
        site, label = self._site.copy(), str(number + 1)
        if options.site_column is None:
            if (rows := np.sum(~is_test)) < len(self._names):
                raise InputError(f"{rows:,} training rows cannot be dealt to {len(self._names):,} sites")
            for part in (~is_test, is_test):
                site[part] = random.permutation(part.sum()) % len(self._names)
        if options.leave_site_out and number:
            is_test, label = site == number - 1, self._names[number - 1]
        if not self._event[~is_test].any():
            raise InputError("the training rows have no event; check outcome.event_values")
        if options.test_share and not is_test.any():
            raise InputError("there is no test row; set --test-fraction to 0 to train on every row")
        is_test, site = is_test[self._cohort.place_of_patient], site[self._cohort.place_of_patient]
        training = self._by_site(~is_test, site)
        absent = [name for name in self._names if name not in training]
        return Split(label, training, self._by_site(is_test, site), self._cohort[is_test], absent)

    def _by_site(self, chosen: Bools, site: Ints) -> dict[str, Cohort]:
        rows = np.flatnonzero(chosen)[np.argsort(site[chosen], kind="stable")]
        parts = np.split(rows, np.cumsum(np.bincount(site[chosen], minlength=len(self._names)))[:-1])
        return {name: self._cohort[own] for name, own in zip(self._names, parts, strict=True) if len(own)}

    def _draw_test_rows(self, random: np.random.Generator) -> Bools:
        """Evenly spaced picks from rows shuffled within site and status, so each group gives its share."""
        rows = len(self._site)
        order = np.lexsort((random.random(rows), self._event, self._site))
        picked = np.diff(np.floor(random.random() + self._options.test_share * np.arange(rows + 1))) > 0
        return picked[np.argsort(order)]
