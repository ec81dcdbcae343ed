"""Federated survival analysis: what the coordinator and the sites have in common."""

import os
from typing import TYPE_CHECKING

from fedsurv.version import __version__

if TYPE_CHECKING:
    from fedsurv.models.model import Model

__all__ = ["__version__", "load_model"]

# Flower calls out by default, and reads these when it is first imported.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"


def load_model(path: str | os.PathLike[str]) -> "Model":
    """Open the ``model`` folder of a finished run."""
    from pathlib import Path

    from fedsurv.models.model import Model

    return Model.load(Path(path))
