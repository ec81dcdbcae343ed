"""Reading results as linear equations, to see which counts of patients they determine.

The unknowns are the patients in each cell of site, levels, time and status. An equation or a count is a set
of cells. A count that is found to be zero empties all its cells, which can determine more.
"""

import io
import itertools
import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import orth
from scipy.special import ndtri

from fedsurv.csv_files import csv_text
from fedsurv.results.tables import build_tables

GROUPS = {"grade": ["low", "mid", "high", "odd"], "arm": ["a", "b"]}
STUDY = """\
name = "sparse"
missing = "{missing}"

[outcome]
time = "months"
unit = "months"
event = "died"
event_values = [1]
censored_values = [0]
max_time = {max_time}
horizon = {horizon}
{grid}
[covariates]
grade = {{ levels = ["low", "mid", "high", "odd"] }}
arm = {{ levels = ["a", "b"] }}
{numbers}
[method]
name = "cox"
"""


def study_text(missing="impute", max_time=36, horizon=12, grid=None, numbers=("age",)):
    return STUDY.format(
        missing=missing,
        max_time=max_time,
        horizon=horizon,
        grid=f"grid = {list(grid)}\n" if grid else "",
        numbers="".join(f"{name} = {{ range = [0, 120] }}\n" for name in numbers),
    )


def sparse_cohort(seed):
    """With a rare level, a few missing values, a tiny site, and tied times so that bands invert exactly."""
    random = np.random.default_rng(seed)
    rows = int(random.integers(120, 500))
    grade = random.choice(GROUPS["grade"][:3], rows, p=random.dirichlet([8, 4, 1])).astype(object)
    grade[: random.integers(0, 8)] = "odd"
    arm = random.choice(GROUPS["arm"], rows).astype(object)
    arm[random.choice(rows, random.choice([0, 1, 3, 7]), replace=False)] = None
    death = random.exponential(random.choice([8, 30, 200]), rows) / (1 + (grade == "high"))
    leaves = random.exponential(random.choice([25, 400, 3000]), rows)
    visit = random.choice([1, 3])
    site = random.choice(list("ABC"), rows)
    site[random.choice(rows, random.choice([1, 4, 14]), replace=False)] = "D"
    return pd.DataFrame(
        {
            "site": site,
            "grade": grade,
            "arm": arm,
            "age": random.normal(60, 10, rows).round(1),
            "months": np.ceil(np.minimum(np.minimum(death, leaves), 60) / visit) * visit,
            "died": (death < np.minimum(leaves, 60)).astype(int),
        }
    )


def files_of(results):
    """The tables as they are written, and the model. The report shows only these."""
    files = {f"{name}.csv": csv_text(table) for name, table in build_tables(results).items()}
    return files | {"model.json": results.fit.model.description.model_dump_json()}


def cells_of(frame, lacking=None):
    """Every cell, with its patients. Where some lack the number ``lacking``, that divides each cell."""
    frame = frame.fillna({"arm": "missing"}).assign(lacks=frame[lacking].isna() if lacking else False)
    values = {key: sorted(frame[key].unique()) for key in ("site", "months", "died", "lacks")}
    values |= {"grade": GROUPS["grade"], "arm": [*GROUPS["arm"], "missing"]}
    counts = frame.groupby(list(values)).size()
    everything = pd.MultiIndex.from_product(values.values(), names=list(values))
    return counts.reindex(everything, fill_value=0).reset_index(name="patients")


@dataclass
class Reading:
    """Of one run's files. ``read`` says which of the cells it had."""

    files: dict
    frame: pd.DataFrame
    read: np.ndarray
    floor: int = 5

    def __post_init__(self):
        self.model = json.loads(self.files["model.json"])
        self.outcome = self.model["study"]["outcome"]
        self.time = np.minimum(self.frame.months, self.outcome["max_time"]).to_numpy()
        self.died = ((self.frame.died == 1) & (self.frame.months <= self.outcome["max_time"])).to_numpy()
        study = self.model["study"]
        lacks = (self.frame.arm == "missing") | (self.frame.lacks & ("weight" in study["covariates"]))
        self.kept = self.analysed = self.read & ~(lacks.to_numpy() & (study["missing"] == "drop"))
        for level in GROUPS["grade"] if "left_out" in self.model["encoder"] else ():
            if self.size(self.having("grade", level)) < self.floor:
                self.analysed = self.analysed & ~self.having("grade", level)

    def size(self, cells):
        return self.frame.patients.to_numpy() @ cells

    def without(self, column):
        lacks = (
            self.frame[column] == "missing" if column in GROUPS else self.frame.lacks & (column == "weight")
        )
        return self.read & lacks.to_numpy()

    def table(self, name):
        text = self.files.get(f"{name}.csv")
        return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False) if text else pd.DataFrame()

    def having(self, column, levels):
        if not column:
            return self.analysed
        return self.analysed & self.frame[column].isin(levels.split(" or ")).to_numpy()

    def equations(self):
        return [*self._counts(), *self._curves(), *self._at_risk(), *self._calibration(), *self._centres()]

    def steps(self):
        kept = self.kept
        return {
            "Rows read": self.read,
            "Left out for a missing covariate": self.read & ~kept,
            "Left out for a missing covariate or for a rare level": self.read & ~self.analysed,
            "Patients": self.analysed if "or for a rare level" in self.files["flow.csv"] else kept,
            "Followed past max_time and censored there": kept & (self.frame.months > self.time).to_numpy(),
            "With a rare level": kept & ~self.analysed,
            "Used for training": self.analysed,
        }

    def _counts(self):
        cells = [(self.steps()[row.step], row.rows) for row in self.table("flow").itertuples()]
        cells += [
            (self.without(row.covariate), row.missing) for row in self.table("missingness").itertuples()
        ]
        for label, row in self.table("cohort").set_index("Characteristic").iterrows():
            if not any(word in label for word in ("mean", "Median", "Person-years")):
                whole = {"Patients": self.analysed, "Events": self.analysed & self.died}
                patients = whole[label] if label in whole else self.having(*label.split("="))
                for site, cell in row.items():
                    cells.append(
                        (patients & ((self.frame.site == site) | (site == "All sites")).to_numpy(), cell)
                    )
        for patients, cell in cells:
            if (number := cell.split(" (")[0]).isdigit():
                assert int(number) == self.size(patients)
                yield patients

    def _curves(self):
        """A step always counts as giving its events, and its number at risk if the band inverts to that."""
        for (column, level), points in self.table("curves").groupby(["covariate", "level"]):
            group = self.having(column, level)
            time, survival, lower = (
                pd.to_numeric(points[key]).to_numpy() for key in ("time", "survival", "lower")
            )
            for at, cell in zip(time, points.at_risk, strict=True):
                if cell.isdigit():
                    assert int(cell) == self.size(group & (self.time >= at))
                    yield group & (self.time >= at)
            with np.errstate(all="ignore"):
                log_survival = np.log(survival)
                variance = np.nan_to_num(
                    (np.log(np.log(lower) / log_survival) / ndtri(0.975) * log_survival) ** 2
                )
                ratio = survival[1:] / survival[:-1]
                at_risk = (1 - ratio) / ratio / np.diff(variance)
            for (start, stop), number, value in zip(
                itertools.pairwise(time), at_risk, survival[1:], strict=True
            ):
                events = group & self.died & (self.time > start) & (self.time <= stop)
                if not np.isnan(value):
                    yield events
                followed = group & (
                    self.time >= self.time[events & (self.frame.patients > 0)].min(initial=np.inf)
                )
                if abs(number - self.size(followed)) < 1e-6:
                    yield followed

    def _at_risk(self):
        for row in self.table("at-risk").itertuples():
            if row.at_risk.isdigit():
                followed = self.having(row.covariate, row.level) & (self.time >= float(row.time))
                assert int(row.at_risk) == self.size(followed)
                yield followed

    def _calibration(self):
        if len(groups := self.table("calibration")):
            failed = self.analysed & self.died & (self.time <= self.outcome["horizon"])
            counts = groups.patients.astype(int) * groups.observed.astype(float)
            assert not counts.round(6).isin(range(1, self.floor)).any(), "a calibration group has few events"
            rounded = (counts.round(6) % self.floor == 0).all() and (
                groups.patients.astype(int) % self.floor == 0
            ).all()
            if abs(counts.sum() - self.size(failed)) < 1e-6 and not rounded:
                yield failed

    def _centres(self):
        """A share with all its digits gives its numerator and denominator."""
        columns = list(self.model["study"]["covariates"])
        for term, centre in zip(self.model["encoder"]["terms"], self.model["encoder"]["centre"], strict=True):
            if term["level"] is not None and centre != round(centre, 4):
                column = columns[term["covariate"]]
                yield self.having(column, GROUPS[column][term["level"]])
                yield self.analysed & ~self.without(column)

    def counts(self):
        """Named sets of patients, each with the times by which it can be divided further."""
        for step, patients in self.steps().items():
            yield step, patients, False
        groups = {"all": self.analysed}
        for column, levels in GROUPS.items():
            yield f"read without {column}", self.without(column), False
            for level in [*levels, "missing"]:
                groups[f"{column}={level}"] = self.having(column, level)
                groups[f"{column}!={level}"] = self.analysed & ~self.having(column, level)
        statuses = {"died": self.died, "censored": ~self.died, "all": self.analysed}
        for (name, group), (status, rows) in itertools.product(groups.items(), statuses.items()):
            yield f"{name}, {status}", group & rows, True
            for site in self.frame.site.unique():
                yield (
                    f"{name}, {status}, at {site}",
                    group & rows & (self.frame.site == site).to_numpy(),
                    False,
                )


def small_counts_given_away(*readings, floor=5):
    months, weights = readings[0].frame.months.to_numpy(), readings[0].frame.patients.to_numpy()
    equations = np.array([each for reading in readings for each in reading.equations()])
    times = np.append(0, np.unique(months))
    counts = [count for reading in readings for count in reading.counts()]
    for first, second in itertools.combinations(readings, 2):
        counts.append(("in one run only", first.analysed ^ second.analysed, False))
    unknown, found = np.ones(len(weights), dtype=bool), []
    while True:
        basis = orth(equations[:, unknown].T.astype(float))
        empty, found = np.zeros_like(unknown), []
        for name, patients, by_time in counts:
            ends = times if by_time else times[[0, -1]]
            running = patients & (months <= ends[:, None])
            sizes, explained = running[:, unknown].sum(axis=1), running[:, unknown] @ basis
            products = np.minimum.outer(sizes, sizes) - explained @ explained.T
            determined = np.diag(products) + np.diag(products)[:, None] - 2 * products < 1e-6
            between = running @ weights - (running @ weights)[:, None]
            for start, stop in np.argwhere(np.triu(determined & (between == 0), 1)):
                empty |= running[stop] & ~running[start]
            for start, stop in np.argwhere(determined & (between > 0) & (between < floor))[:1]:
                found.append(f"{between[start, stop]}: {name}, from {ends[start]:g} to {ends[stop]:g}")
        if not (empty & unknown).any():
            return found
        unknown &= ~empty
