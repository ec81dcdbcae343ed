"""What the coordinator runs: studies with real sites, simulations and comparisons."""

from fedsurv_server.api import compare, run, simulate

__all__ = ["compare", "run", "simulate"]
