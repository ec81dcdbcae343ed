"""The ClientApp as Flower's SuperNode loads it. ``--node-config`` names the site's home."""

from pathlib import Path

from fedsurv_client.answering.app import build_app
from fedsurv_client.answering.gate import Gate
from fedsurv_client.home.home import Home

app = build_app(lambda context: Gate(Home(Path(str(context.node_config["home"])))).answer)
