"""What the coordinator runs: studies with real sites, simulations and comparisons."""

from fedsurv_server import api
from fedsurv_server.keywords import checks_keywords

__all__ = ["compare", "run", "simulate"]

compare = checks_keywords(api.compare)
run = checks_keywords(api.run)
simulate = checks_keywords(api.simulate)
