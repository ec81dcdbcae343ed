"""An upload as a signed file, from a site that has no line to the coordinator."""

import json
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.asymmetric import ec

from fedsurv.coordination.uploads import StoredUpload
from fedsurv.errors import InputError
from fedsurv.link.roster import Hex, Roster, sign
from fedsurv.protocol.messages import Hash, Release
from fedsurv.schema import Schema, read_json, read_text
from fedsurv.study import Study
from fedsurv.synthesis.upload import parse_upload
from fedsurv.version import __version__


class Statement(Schema):
    site: str
    study: Hash
    roster: str  # its fingerprint
    release: Release
    upload: str  # the very text that the ledger holds

    def to_bytes(self) -> bytes:
        return json.dumps(["fedsurv upload 1", self.model_dump()], sort_keys=True).encode()


class UploadFile(Schema):
    format: Literal[1]
    statement: Statement
    signature: Hex

    @staticmethod
    def signed(
        site: str, key: ec.EllipticCurvePrivateKey, study: Study, roster: Roster, upload: bytes
    ) -> "UploadFile":
        statement = Statement(
            site=site,
            study=study.hash,
            roster=roster.fingerprint,
            release=__version__,
            upload=upload.decode(),
        )
        return UploadFile(format=1, statement=statement, signature=sign(key, statement.to_bytes()))


def read_upload_file(path: Path, study: Study, roster: Roster) -> StoredUpload:
    try:
        file = read_json(path, UploadFile)
    except InputError as error:
        cause = str(error) if '"statement"' in read_text(path)[:100] else f"{path} is no signed upload"
        raise InputError(
            f"{cause}. Give the whole file that `fedsurv-site export` wrote, and no preview"
        ) from error
    statement = file.statement
    site = statement.site
    card = next((card for card in roster.cards if card.name == site), None)
    if not card:
        raise InputError(f"{path} is from {site!r}, which is not in the federation or has been revoked")
    if not card.has_signed(statement.to_bytes(), file.signature):
        raise InputError(f"{path} was not signed by the site {site!r}, or was changed since")
    if statement.study != study.hash:
        raise InputError(
            f"{path} is for the study {statement.study[:12]}, and this one's hash is {study.hash[:12]}. "
            "Give the very study that the site approved; `fedsurv fit` can change the model afterwards"
        )
    if statement.roster != roster.fingerprint:
        raise InputError(
            f"{path}: {site!r} approved another roster. It must join the current one, approve and export "
            "again, which costs no further privacy"
        )
    try:
        upload = parse_upload(study, statement.upload.encode())
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    return StoredUpload(format=1, site=site, study=study, upload=upload, release=statement.release)
