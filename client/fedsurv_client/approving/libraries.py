"""Whether this installation can do a site's part in a plan. The slim image lacks the largest libraries."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager

from fedsurv.errors import InputError
from fedsurv.models import learner_of
from fedsurv.protocol.plan import Plan


@contextmanager
def naming_the_full_image() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"this study needs {error.name}, which is not installed here. Use the full image, "
            "localhost/fedsurv-site, in place of localhost/fedsurv-site-slim. The home stays as it is"
        ) from error


def require_libraries(plan: Plan) -> None:
    with naming_the_full_image():
        if not plan.synthesis:
            for study in plan.study.each_analysis().values():
                learner_of(study)
        elif plan.synthesis.generator == "paper":
            for library in ("DataSynthesizer", "xgboost"):
                importlib.import_module(library)
        if plan.among_peers:  # every peer writes the report
            importlib.import_module("matplotlib")
