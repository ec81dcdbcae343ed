"""One site of a rehearsal. As its own process it gets its rows and keys on stdin, so they touch no file."""

import functools
import os
import sys
import threading

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedsurv.link.dialler import LinkError, answer_requests
from fedsurv.link.keys import Credentials
from fedsurv.privacy.masks import Masker
from fedsurv.protocol.plan import Task
from fedsurv.schema import Schema
from fedsurv.synthesis.upload import make_upload
from fedsurv_client.app import Answerer, rehearsal_answerer
from fedsurv_client.holding import Holding, Rows
from fedsurv_client.policy import Policy


class Part(Schema):
    """What one site is given."""

    name: str
    task: Task
    rows: bytes
    mask_key: bytes
    public_keys: dict[str, bytes]

    @staticmethod
    def cast(task: Task, rows: dict[str, Rows]) -> dict[str, "Part"]:
        keys = {name: X25519PrivateKey.generate() for name in rows}
        public = {name: key.public_key().public_bytes_raw() for name, key in keys.items()}
        return {
            name: Part(
                name=name,
                task=task,
                rows=rows[name].to_bytes(),
                mask_key=key.private_bytes_raw(),
                public_keys=public,
            )
            for name, key in keys.items()
        }

    def holding(self) -> Holding:
        rows, masker = Rows.from_bytes(self.rows), None
        if self.task.upload:
            return Holding(self.task, make_upload(self.task.study, rows.training).to_bytes(), Policy(), None)
        if self.task.is_masked(len(self.public_keys)):
            masker = Masker(self.name, X25519PrivateKey.from_private_bytes(self.mask_key), self.public_keys)
        return Holding(self.task, rows, Policy(), masker)

    def answerer(self) -> Answerer:
        return rehearsal_answerer(functools.cache(self.holding))


class Call(Schema):
    part: Part
    address: str
    credentials: Credentials


def end_with_parent() -> None:
    """The pipe closes however the parent ends, even by ``kill -9``."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        sys.exit(1)
    call = Call.model_validate_json(line)
    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        answer_requests(call.address, call.credentials, call.part.answerer())
    except LinkError as error:
        sys.exit(f"Error at a site: {error}")


if __name__ == "__main__":
    main()
