"""A site's one upload: making it, and checking it against the study on arrival."""

from typing import Literal

import numpy as np
from pydantic import ValidationError

from fedsurv.schema import Schema, explain
from fedsurv.study import Numeric, Study
from fedsurv.synthesis.generator import WORKING_ROWS, Generator
from fedsurv.synthesis.release import release_statistics
from fedsurv.synthesis.statistics import Catalogue, Released
from fedsurv.tables.cohort import Cohort


class Upload(Schema):
    format: Literal[1, 2]  # the statistics of format 1 are some of those of format 2
    values: list[list[float]]
    time: list[float]
    event: list[bool]
    statistics: Released | None  # the paper generator has none

    @property
    def cohort(self) -> Cohort:
        return Cohort.of(np.array(self.values), np.array(self.time), np.array(self.event))

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()


def make_upload(study: Study, cohort: Cohort) -> Upload:
    """Make a site's upload, which spends the study's whole privacy budget. Each call draws new noise."""
    method = study.method.upload
    assert method
    if method.generator == "paper":
        from fedsurv.synthesis.paper import draw_as_published

        statistics = None
        rows = draw_as_published(study, method, cohort)
    else:
        statistics = release_statistics(study, [cohort])
        [rows] = Generator(study, [statistics], np.random.default_rng(), WORKING_ROWS).draw(method.rows)
    return Upload(
        format=2,
        values=rows.values.tolist(),
        time=rows.time.tolist(),
        event=rows.event.tolist(),
        statistics=statistics,
    )


def parse_upload(study: Study, content: bytes) -> Upload:
    try:
        upload = Upload.model_validate_json(content)
    except ValidationError as error:
        raise ValueError(explain(error)[0]) from None
    check_upload(study, upload)
    return upload


def check_upload(study: Study, upload: Upload) -> None:
    """Raise ValueError, with the reason, if the study could not have given this upload."""
    method = study.method.upload
    assert method
    if {len(upload.values), len(upload.time), len(upload.event)} != {method.rows}:
        raise ValueError(f"it does not have the study's {method.rows} rows")
    if any(len(row) != len(study.covariates) for row in upload.values):
        raise ValueError("it does not have the study's columns")
    rows = upload.cohort
    if not ((rows.time >= 0) & (rows.time <= study.outcome.max_time)).all():
        raise ValueError("a time is outside the study's follow-up")
    for cells, (column, covariate) in zip(rows.values.T, study.covariates.items(), strict=True):
        if isinstance(covariate, Numeric):
            allowed = (cells >= covariate.range[0]) & (cells <= covariate.range[1])
        else:
            allowed = np.isin(cells, range(len(covariate.levels)))
        if not allowed.all():
            raise ValueError(f"the column {column!r} has a value that the study does not allow")
    if (upload.statistics is None) != (method.generator == "paper"):
        raise ValueError(f"it was not made by the {method.generator} generator")
    if upload.statistics:
        Catalogue(study).check(upload.statistics)
