"""One site of a rehearsal, as its own process. Its rows and keys come on stdin and touch no file."""

import os
import sys
import threading

import numpy as np

from fedsurv.cohort import Cohort
from fedsurv.link.dialler import LinkError, answer_requests
from fedsurv.link.keys import Credentials
from fedsurv.schema import Schema
from fedsurv.study import Study
from fedsurv_client.app import answerer, build_app
from fedsurv_client.operations import Holding


class Part(Schema):
    """What one site is given."""

    address: str
    credentials: Credentials
    study: Study
    values: list[list[float | None]]
    time: list[float]
    event: list[bool]

    @staticmethod
    def line(address: str, credentials: Credentials, study: Study, cohort: Cohort) -> bytes:
        part = Part(
            address=address,
            credentials=credentials,
            study=study,
            values=np.where(np.isnan(cohort.values), np.array(None), cohort.values).tolist(),
            time=cohort.time.tolist(),
            event=cohort.event.tolist(),
        )
        return part.model_dump_json().encode() + b"\n"


def _end_with_parent() -> None:
    """The pipe closes however the parent ends, even by ``kill -9``."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        sys.exit(1)
    part = Part.model_validate_json(line)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    cohort = Cohort(np.array(part.values, dtype=np.float64), np.array(part.time), np.array(part.event))
    holding = Holding.prepare(part.study, cohort)
    try:
        answer_requests(part.address, part.credentials, answerer(build_app(lambda *_: holding)))
    except LinkError as error:
        sys.exit(f"Error at a site: {error}")


if __name__ == "__main__":
    main()
