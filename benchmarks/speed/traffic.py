"""Bytes and round trips on gbsg, which ``make bench DATA=DIR`` finds as the other benchmarks do."""

import os
from collections.abc import Iterator
from pathlib import Path

from cohorts import SITES, scored, splits, study_of
from fedsurv.results.rehearsal import SplitOptions
from fedsurv_server.simulation.simulate import federate
from speed.measure import MB, Row

MOST_BYTES, MOST_ROUND_TRIPS = 11.75 * MB, 149


def on_gbsg(folder: Path) -> Iterator[Row]:
    if not os.environ.get("DATA"):
        yield Row("Traffic on gbsg", "not measured, for lack of DATA")
        return
    data = Path(os.environ["DATA"])
    [(seed, split)] = splits(data, "gbsg", SplitOptions(sites=SITES["gbsg"]))

    def run(**method: object) -> tuple[int, int, str]:
        finished = federate(study_of(data, "gbsg", **method), split.sites, seed, split.held_out)
        cost = finished.traffic.busiest
        c_index = scored(finished.findings.fit.model, split.test)["c_index"]
        return cost.bytes_sent + cost.bytes_received, cost.round_trips, f"C-index {c_index:.3f}"

    size, _, accuracy = run(name="fedavg", model="deephit")
    ours = f"{size / MB:.1f} MB per site, both ways; {accuracy}"
    yield Row("DeepHit by `fedavg` on gbsg", ours, "", "At most 11.75 MB", size <= MOST_BYTES)
    _, trips, accuracy = run(name="adfed", model="cox")
    yield Row(
        "`adfed` on gbsg", f"{trips} round trips; {accuracy}", "", "At most 149", trips <= MOST_ROUND_TRIPS
    )
