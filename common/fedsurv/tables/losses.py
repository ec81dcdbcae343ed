"""Refusing a table from which too many rows, or the rows of one status, would be left out."""

import json

import numpy as np

from fedsurv.arrays import Bools, Floats
from fedsurv.errors import InputError, some_of
from fedsurv.study import Study
from fedsurv.tables.cells import Cells
from fedsurv.tables.mapping import GENES, setting
from fedsurv.tables.table import Table

LARGE_SHARE = 1 / 3
FEWEST_LARGE = 10
# A loss is uneven if one status loses this share of its rows, at this many times the other's rate,
# and chance would do so less often than this.
UNEVEN_SHARE = 0.05
UNEVEN_RATIO = 3
UNEVEN_CHANCE = 0.001


def check_losses(
    study: Study,
    table: Table,
    lost: dict[str, Bools],
    patients: Bools,
    status: Floats,
    site_column: str | None,
) -> None:
    """``lost`` has, by column, the rows that it would leave out. Only the rows in ``patients`` count.

    ``status`` is each row's position among the study's event codes and then its censored ones.
    """
    lost = {column: rows for column, rows in lost.items() if rows.any()}
    for column in table.mapping.accept_loss:
        if column in lost:
            patients = patients & ~lost.pop(column)
    lost = {column: rows & patients for column, rows in lost.items()}
    if not lost:
        return
    events = patients & (status < len(study.outcome.event_values))
    censored = patients & (status >= len(study.outcome.event_values))
    all_lost = np.any(list(lost.values()), axis=0)
    problems = [
        f"{table.source}, {_subject(table, column)}: it would leave out {doubt}. "
        f"{_advice(study, column)}, or if the loss is real, set {_key([column], table)}"
        for column, rows in lost.items()
        if (doubt := _doubt(rows, patients, events, censored))
    ]
    if not problems and (doubt := _doubt(all_lost, patients, events, censored)):
        columns = sorted(
            (column for column in lost if lost[column].any()), key=lambda each: -lost[each].sum()
        )
        counts = ", ".join(f"{_subject(table, column)} ({lost[column].sum():,})" for column in columns)
        problems.append(
            f"{table.source}: missing values would leave out {doubt}. They are in {counts}. "
            f"If the loss is real, set {_key(columns, table)}"
        )
    if problems and site_column:
        sites = Cells(table).text(site_column)
        if emptied := sorted(set(sites[all_lost]) - set(sites[patients & ~all_lost]) - {""}):
            problems.append(f"These sites in {site_column!r} would lose every row: {some_of(emptied)}")
    if problems:
        raise InputError("\n".join(problems))


def _doubt(lost: Bools, patients: Bools, events: Bools, censored: Bools) -> str | None:
    lost_events = int(np.sum(lost & events))
    lost_censored = int(np.sum(lost & censored))
    all_events = int(events.sum())
    all_censored = int(censored.sum())
    if _uneven(lost_events, all_events, lost_censored, all_censored) or _uneven(
        lost_censored, all_censored, lost_events, all_events
    ):
        return (
            f"{lost_events:,} of {all_events:,} events and {lost_censored:,} of {all_censored:,} "
            "censored rows, which would bias survival"
        )
    if lost.sum() >= max(FEWEST_LARGE, LARGE_SHARE * patients.sum()):
        return f"{lost.sum():,} of {patients.sum():,} rows"
    return None


def _uneven(lost: int, rows: int, other_lost: int, other_rows: int) -> bool:
    """Whether one status loses far more than the other, by Fisher's exact test (one-sided)."""
    if not (lost and other_rows) or lost / rows < max(UNEVEN_SHARE, UNEVEN_RATIO * other_lost / other_rows):
        return False
    if lost == rows > 1 and not other_lost:  # however small the table
        return True
    from scipy.stats import hypergeom

    return bool(hypergeom.sf(lost - 1, rows + other_rows, rows, lost + other_lost) < UNEVEN_CHANCE)


def _subject(table: Table, column: str) -> str:
    if column == GENES and column not in table.frame:
        return "the genes"
    return f"column {' or '.join(map(repr, table.mapping.names(column)))}"


def _advice(study: Study, column: str) -> str:
    outcome = study.outcome
    if column in (outcome.time, outcome.start, outcome.end):
        return f"If those rows have it in another column, name both with {setting(column, 'first_of')}"
    if column == outcome.entry:
        return "Each row needs an entry that is before its time"
    if column not in study.columns:
        return "Look for samples that lack most genes"
    return (
        f"If a blank or a word such as None stands for a value, give it one with {setting(column, 'codes')}"
    )


def _key(columns: list[str], table: Table) -> str:
    listed = json.dumps([*table.mapping.accept_loss, *columns], ensure_ascii=False)
    return f"`accept_loss = {listed}` in a mapping file"
