"""``fedsurv receive`` and ``fedsurv fit``: synthetic patients without a line to any site."""

from dataclasses import replace
from pathlib import Path

from fedsurv.coordination.adder import Finished
from fedsurv.coordination.job import Job
from fedsurv.coordination.totals import TOTALS_FILE, StoredTotals
from fedsurv.coordination.traffic import Traffic
from fedsurv.coordination.upload_files import read_upload_file
from fedsurv.coordination.uploads import StoredUpload, fit_stored, load_uploads, store_upload
from fedsurv.errors import InputError
from fedsurv.link.roster import Roster
from fedsurv.output.folder import check_unused, write_output
from fedsurv.output.run_folder import run_into
from fedsurv.results.results import Results


def receive(roster: Roster, job: Job, files: list[Path], out: Path) -> None:
    """Add the files to the uploads in ``out``, and fit if they are enough."""
    study = job.plan.study
    if not job.plan.upload:
        raise InputError(
            f"only syndsurv uploads come as files, and the study's method is {study.method.name}"
        )
    received: dict[str, StoredUpload] = {}
    for path in files:
        _add(received, read_upload_file(path, study, roster))

    def run(job: Job) -> Finished:
        uploads = load_uploads(out, study)
        for stored in received.values():
            _add(uploads, stored)
        for stored in received.values():
            store_upload(out, stored)
        if len(uploads) < job.plan.fewest_sites(len(job.sites)):
            awaited = ", ".join(repr(name) for name in job.sites if name not in uploads)
            raise InputError(
                f"there is no upload yet from {awaited}. The others are kept in {out}. Go on with "
                "`fedsurv receive` for more files, or `fedsurv run --resume` for sites that have a line"
            )
        return fit_stored(job, uploads, Traffic(uploads))

    if not run_into(out, job, roster, run, "files", resume=True):
        used = load_uploads(out, study)
        if any(name not in used or used[name].upload != each.upload for name, each in received.items()):
            raise InputError(f"the run in {out} has finished without some of these files; give a new folder")


def _add(uploads: dict[str, StoredUpload], stored: StoredUpload) -> None:
    if uploads.setdefault(stored.site, stored).upload != stored.upload:
        raise InputError(
            f"the site {stored.site!r} has two different uploads here. To use the new one, give it with the "
            "other sites' files and a new folder"
        )


def fit_again(job: Job, earlier: Path, out: Path) -> None:
    """``job`` needs no sites. They are those of the earlier run."""
    plan = job.plan
    if not plan.synthesis:
        raise InputError(
            "only syndsurv and syndsurv-joint keep what another model can be fitted to, "
            f"and the study's method is {plan.study.method.name}"
        )
    check_unused(out)
    if plan.joint:
        totals = StoredTotals.load(earlier, plan.study)
        finished = Finished(plan, totals.fit(job), Traffic(totals.releases), totals.releases, {})
    elif uploads := load_uploads(earlier, plan.study):
        finished = fit_stored(replace(job, sites=list(uploads)), uploads, Traffic(uploads))
    elif (earlier / TOTALS_FILE).is_file():
        raise InputError(f"{earlier} holds a run of syndsurv-joint, and the study's method is syndsurv")
    else:
        raise InputError(f"{earlier} has no uploads; give the output folder of a syndsurv run")
    write_output(out, Results(finished, "stored uploads"), job.progress)
