"""Prints what the slim image installs, or with --lacking the modules that it is without."""

import re
import sys
import tomllib
from pathlib import Path

# By distribution: what only networks, trees, the paper generator and the coordinator's reports need.
LACKING = {
    "DataSynthesizer": "DataSynthesizer",
    "joblib": "joblib",
    "matplotlib": "matplotlib",
    "optuna": "optuna",
    "scikit-learn": "sklearn",
    "scikit-survival": "sksurv",
    "torch": "torch",
    "xgboost": "xgboost",
    "xgboost-cpu": "xgboost",
}

if "--lacking" in sys.argv:
    print(*LACKING.values())
else:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    print(
        *(each for each in project["dependencies"] if re.split(r"[^\w-]", each)[0] not in LACKING), sep="\n"
    )
