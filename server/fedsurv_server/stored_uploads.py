"""Uploads as the coordinator keeps them, so that other models can be fitted without asking again."""

from pathlib import Path
from typing import Any, Literal

from fedsurv.errors import InputError
from fedsurv.files import file_stem, write_atomically
from fedsurv.schema import Schema, read_json
from fedsurv.study import Study, Syndsurv
from fedsurv.synthesis.upload import Upload, check_upload

FOLDER = "uploads"


class _Stored(Schema):
    format: Literal[1]
    site: str
    study: Study
    upload: Upload


def store_upload(out: Path, study: Study, site: str, upload: Upload) -> None:
    path = out / FOLDER / f"{file_stem(site)}.json"
    write_atomically(path, _Stored(format=1, site=site, study=study, upload=upload).model_dump_json())


def load_uploads(out: Path, study: Study) -> dict[str, Upload]:
    if not isinstance(study.method, Syndsurv):
        raise InputError(
            f"only syndsurv has uploads to fit a model to, and the study's method is {study.method.name}"
        )
    uploads: dict[str, Upload] = {}
    for path in sorted((out / FOLDER).glob("*.json")):
        stored = read_json(path, _Stored)
        made_under = _fixed_by_upload(stored.study)
        if changed := [key for key, value in _fixed_by_upload(study).items() if made_under.get(key) != value]:
            raise InputError(
                f"the uploads in {out} were made under a study that differs in {', '.join(changed)}; "
                "only the model and its settings can change"
            )
        try:
            check_upload(study, stored.upload)
        except ValueError as error:
            raise InputError(f"{path}: {error}") from error
        uploads[stored.site] = stored.upload
    return uploads


def _fixed_by_upload(study: Study) -> dict[str, Any]:
    method = study.method.upload_settings if isinstance(study.method, Syndsurv) else {}
    fixed = {"outcome": study.outcome, "covariates": list(study.covariates.items()), "missing": study.missing}
    return fixed | {f"method.{key}": value for key, value in method.items()}
