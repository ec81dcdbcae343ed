"""The ClientApp as Flower's SuperNode loads it. ``--node-config`` names the site's home."""

import atexit
import gc
from pathlib import Path

from fedsurv_client.answering.app import build_app
from fedsurv_client.answering.gate import Gate
from fedsurv_client.home.home import Home

# Each message has its own process, which would search all its libraries for cycles on the way out.
atexit.register(gc.freeze)

app = build_app(lambda context: Gate(Home(Path(str(context.node_config["home"])))).answer)
