"""The noisy totals of a joint run. They are kept, so that other models can be fitted without asking again."""

from pathlib import Path
from typing import Literal

from fedsurv.analyses.fitting import Findings
from fedsurv.analyses.syndsurv import fit_synthetic
from fedsurv.coordination.job import Job
from fedsurv.errors import InputError
from fedsurv.files import write_atomically
from fedsurv.protocol.messages import Release
from fedsurv.schema import Schema, read_json
from fedsurv.study import Study
from fedsurv.synthesis.statistics import Catalogue, Released

TOTALS_FILE = "statistics.json"


class StoredTotals(Schema):
    format: Literal[1]
    study: Study
    releases: dict[str, Release]  # of each site
    statistics: Released

    def save(self, out: Path) -> None:
        write_atomically(out / TOTALS_FILE, self.model_dump_json())

    @staticmethod
    def load(out: Path, study: Study) -> "StoredTotals":
        path = out / TOTALS_FILE
        if not path.is_file():
            raise InputError(f"{out} has no {TOTALS_FILE}; give the output folder of a syndsurv-joint run")
        stored = read_json(path, StoredTotals)
        study.check_releases_like(stored.study, f"the totals in {out}")
        try:
            Catalogue(study).check(stored.statistics)
        except ValueError as error:
            raise InputError(f"{path}: {error}") from error
        return stored

    def fit(self, job: Job) -> Findings:
        """They are saved first. The sites have paid for them, whatever becomes of the fit."""
        if job.out:
            self.save(job.out)
        return Findings(fit_synthetic(job.plan.study, {}, self.statistics, job.seed, job.progress), None)
