"""The calculator in a browser, against ``predict``."""

import base64
import hashlib
import html
import json
import re

import numpy as np
import pytest

from browser import browse, needs_browser
from fedsurv.report.calculator import render_calculator
from plans import COMPETING, COVARIATES, PATIENTS, rehearse

LABEL = "</script><script>document.title='run'</script>"
FORMULA = (
    "arm * ns(age, 40, 55, 70, 85) + ns(log(crp + 1), df = 2) + merge(stage, 'II', 'III') "
    "+ cut(crp, 5) + sex:age^2"
)
# It types as a user would, and reads what the page shows.
PROBE = """
const seen = %s.map((cells) => {
  for (const [id, text] of Object.entries(cells)) document.getElementById(id).value = text;
  document.querySelector("form").dispatchEvent(new Event("input"));
  const output = document.querySelector("output");
  return [output.dataset.risk, output.dataset.survival, output.textContent];
});
const requests = performance.getEntriesByType("resource").length;
const labels = [...document.querySelectorAll("label")].map((each) => each.firstChild.textContent.trim());
document.body.dataset.found = JSON.stringify({ seen, requests, labels, title: document.title });
"""


def typed_into(page, entries, folder):
    probe = PROBE % json.dumps(entries)
    allowed = base64.b64encode(hashlib.sha256(probe.encode()).digest()).decode()
    page = page.replace("script-src ", f"script-src 'sha256-{allowed}' ", 1)
    (folder / "page.html").write_text(page.replace("</body>", f"<script>{probe}</script></body>"))
    return json.loads(
        html.unescape(re.search('data-found="(.*?)"', browse(folder, "--dump-dom", folder / "page.html"))[1])
    )


@needs_browser
@pytest.mark.usefixtures("seeded_noise")
@pytest.mark.parametrize(
    "keys",
    [
        {"formula": FORMULA, "top": {"missing": "impute"}},
        {"outcome": COMPETING, "strata": ["sex", "stage"], "split_times": {"arm": [6.5, 24]}},
        {"outcome": COMPETING, "hazard": "subdistribution"},
        {"name": "fedavg", "model": "logistic"},
        {"name": "syndsurv"},
    ],
)
def test_it_equals_predict_refuses_what_is_out_of_range_and_keeps_labels_as_text(keys, tmp_path):
    covariates = COVARIATES | {"age": {"range": [18, 100], "typical": [40, 80], "label": LABEL}}
    results = rehearse(covariates=covariates, **keys)
    model = results.fit.model
    frame = PATIENTS[:6].assign(age=[18, 39.5, 55, 71, 100, np.nan if "top" in keys else 60])
    times = [36] * 6 if model.study.classifies else [0, 6.5, 13.3, 36, 60, 24]
    entries = [
        {f"covariate-{at}": "" if np.isnan(value) else f"{value:g}" for at, value in enumerate(row)}
        | {"time": time}
        for row, time in zip(model.values_of(model._table(frame)), times, strict=True)
    ]
    wrong = [{"covariate-1": text} for text in ("17.9", "101", "6O", "0x20")] + [
        {"covariate-1": "50", "time": 61}
    ]
    found = typed_into(render_calculator(results), entries + wrong, tmp_path)

    expected = [
        np.diag(predict(frame, times)) for predict in (model.predict_incidence, model.predict_survival)
    ]
    assert (
        pytest.approx(np.array(expected), abs=1e-9)
        == np.array([row[:2] for row in found["seen"][:6]], dtype=float).T
    )
    assert all(risk == "" and "must be a number from" in text for risk, _, text in found["seen"][6:])
    assert (found["requests"], found["labels"][1], found["title"]) == (0, LABEL, "plan: risk calculator")
