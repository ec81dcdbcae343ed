"""``calculator.html``: one page that gives a patient's risk, and needs no network."""

import base64
import hashlib
from importlib.resources import files

from markupsafe import Markup

from fedsurv.report.filling import fill
from fedsurv.results.equation import calculator_model
from fedsurv.results.results import Results

CALCULATOR_FILE = "calculator.html"


def render_calculator(results: Results) -> str:
    """The page's policy lets only this very script run."""
    model = results.fit.model
    script = files(__package__).joinpath("templates/calculator.js").read_text(encoding="utf-8")
    return fill(
        "calculator.html",
        study=model.study,
        model=calculator_model(model),
        model_hash=model.description.hash,
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
