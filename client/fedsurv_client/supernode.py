"""The ClientApp as Flower's SuperNode loads it. ``--node-config`` names the site's home."""

import functools
from pathlib import Path

from fedsurv_client.gate import Gate, gated_app
from fedsurv_client.home import Home


@functools.cache
def _gate(home: str) -> Gate:
    return Gate(Home(Path(home)))


app = gated_app(lambda context: _gate(str(context.node_config["home"])))
