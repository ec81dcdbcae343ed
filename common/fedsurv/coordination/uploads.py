"""Collecting uploads, and keeping them so that other models can be fitted without asking again."""

from pathlib import Path
from typing import Literal

from flwr.app import Message
from flwr.serverapp import Grid

from fedsurv.analyses.syndsurv import SyndsurvAnalysis, UploadDisclosure
from fedsurv.coordination.adder import Finished
from fedsurv.coordination.exchange import Exchange
from fedsurv.coordination.job import Job
from fedsurv.coordination.traffic import Traffic, size_of
from fedsurv.errors import InputError
from fedsurv.files import file_stem, write_atomically
from fedsurv.protocol import messages
from fedsurv.protocol.analysis import Run
from fedsurv.protocol.messages import FINAL, NO_TOTAL, Hello, Release
from fedsurv.protocol.replica import Replica
from fedsurv.schema import Schema, read_json
from fedsurv.study import Study
from fedsurv.synthesis.upload import Upload, check_upload, parse_upload

FOLDER = "uploads"


class StoredUpload(Schema):
    format: Literal[1]
    site: str
    study: Study
    upload: Upload
    release: Release = "0.1.0"  # the site's; that release did not record it


def collect_uploads(grid: Grid, job: Job, nodes: dict[str, int]) -> Finished:
    """Each is stored before its site is told that it may go offline."""
    study = job.plan.study
    uploads = load_uploads(job.out, study) if job.out else {}
    request = messages.request_content(job.opening, 0, NO_TOTAL)

    def read_upload(reply: Message) -> tuple[Hello, Upload]:
        hello, body = messages.read(reply, Hello)
        return hello, parse_upload(study, body)

    awaited = [name for name in job.sites if name not in uploads]
    fewest = job.plan.fewest_sites(len(job.sites)) - len(uploads)
    exchange = Exchange(grid, nodes, awaited, fewest, job.deadline, FINAL)
    job.progress("Uploads", len(uploads), len(job.sites))
    for name, (hello, upload) in exchange.replies(request, read_upload):
        uploads[name] = StoredUpload(format=1, site=name, study=study, upload=upload, release=hello.release)
        if job.out:
            store_upload(job.out, uploads[name])
        job.progress("Uploads", len(uploads), len(job.sites))

    traffic = Traffic(job.sites)
    for name, stored in uploads.items():
        reply = messages.content_of(Hello(release=stored.release, tag_keys=[]), stored.upload.to_bytes())
        traffic.add_replies([name], size_of(request), {UploadDisclosure: size_of(reply)})
    return fit_stored(job, uploads, traffic)


def fit_stored(job: Job, stored: dict[str, StoredUpload], traffic: Traffic) -> Finished:
    uploads = {name: each.upload for name, each in stored.items()}
    run = Run(sorted(job.sites), job.seed, uploads=uploads, progress=job.progress)
    replica = Replica(SyndsurvAnalysis(job.plan), job.opening, run)
    replica.advance(NO_TOTAL)
    assert replica.result
    releases = {name: each.release for name, each in stored.items()}
    missing = {name: 1 for name in run.sites if name not in stored}
    return Finished(job.plan, replica.result, traffic, releases, missing)


def store_upload(out: Path, stored: StoredUpload) -> None:
    write_atomically(out / FOLDER / f"{file_stem(stored.site)}.json", stored.model_dump_json())


def load_uploads(out: Path, study: Study) -> dict[str, StoredUpload]:
    uploads = {}
    for path in sorted((out / FOLDER).glob("*.json")):
        stored = read_json(path, StoredUpload)
        study.check_releases_like(stored.study, f"the uploads in {out}")
        try:
            check_upload(study, stored.upload)
        except ValueError as error:
            raise InputError(f"{path}: {error}") from error
        uploads[stored.site] = stored
    return uploads
