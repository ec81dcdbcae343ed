"""What the coordinator runs: methods, simulation and the report."""

import fedsurv  # noqa: F401  (turns Flower's telemetry off before anything imports flwr)
