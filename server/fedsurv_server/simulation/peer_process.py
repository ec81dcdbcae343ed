"""One peer of ``simulate --network``. Its checkpoints stay, for the simulation to read."""

import sys
import threading
from dataclasses import replace
from pathlib import Path

from fedsurv.errors import FedsurvError
from fedsurv_client.answering.rehearsal import end_with_parent
from fedsurv_client.home.approvals import Approvals
from fedsurv_client.home.home import Home
from fedsurv_client.peer.peer import Peer

RUN_FOLDER = "run"
DEADLINE = 600


def main(path: Path, seed: int) -> None:
    threading.Thread(target=end_with_parent, daemon=True).start()
    home = Home(path)
    [approval] = Approvals(home).all()
    try:
        peer = Peer(home, approval.plan, seed, DEADLINE, proxy=None, listen=None)
        with peer:
            peer.run(replace(peer.job, out=path / RUN_FOLDER))
            peer.finish()
    except FedsurvError as error:
        sys.exit(f"Error at a peer: {error}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
