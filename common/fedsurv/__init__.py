"""Federated survival analysis: what the coordinator and the sites have in common."""

import os
from typing import TYPE_CHECKING

from fedsurv.version import __version__

if TYPE_CHECKING:
    from fedsurv.models.model import Model
    from fedsurv.output.stored import StudyResults

__all__ = ["__version__", "load_model", "load_results"]

# Flower calls out by default, and reads these when it is first imported.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"


def load_model(path: str | os.PathLike[str]) -> "Model":
    """Open the ``model`` folder of a finished run."""
    from pathlib import Path

    from fedsurv.models.model import Model

    return Model.load(Path(path))


def load_results(path: str | os.PathLike[str]) -> "StudyResults":
    """Open the output folder of a finished run, simulation or comparison."""
    from pathlib import Path

    from fedsurv.output.stored import StudyResults

    return StudyResults.load(Path(path))
