"""What runs at a hospital: the only code that touches real rows in a deployment."""

import fedsurv  # noqa: F401  (turns Flower's telemetry off before anything imports flwr)
