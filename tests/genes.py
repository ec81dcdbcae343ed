"""Generated expression. Eight genes matter, and six of them are expressed together."""

import json

import numpy as np
import pandas as pd

from support import STUDY

GENES = [f"G{number}" for number in range(60)]
PLANTED = GENES[:6] + GENES[10:12]


def samples(rows, seed=0):
    random = np.random.default_rng(seed)
    levels = random.normal(size=(rows, len(GENES)))
    levels[:, :6] = 0.55 * levels[:, :6] + 0.83 * random.normal(size=(rows, 1))
    log_risk = 0.25 * levels[:, :6].sum(axis=1) + 0.6 * (levels[:, 10] - levels[:, 11])
    death, leaves = 1500 * random.exponential(size=rows) / np.exp(log_risk), random.uniform(200, 4000, rows)
    outcome = {
        "days": np.minimum(death, leaves).round(),
        "status": np.where(death <= leaves, "dead", "alive"),
    }
    expression = pd.DataFrame((2 ** (8 + levels) - 1).round(3), columns=GENES)
    return pd.concat(
        [pd.DataFrame({"id": [f"s{row:04}" for row in range(rows)], **outcome}), expression], axis=1
    )


def expression_study(folder, name="adfed", **settings):
    (folder / "genes.txt").write_text("\n".join(GENES))
    text = (
        STUDY[: STUDY.index("[covariates]")]
        + 'id = "id"\n[expression]\ngenes = "genes.txt"\nlog2 = true\n[method]\n'
    )
    settings = {"name": name, "model": "logistic", **settings}
    return text + "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
