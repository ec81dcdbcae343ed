"""FedAvg rounds between real processes: masks, audit log and checkpoints are all on."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from consortium import Consortium, method
from fedsurv_client.answering.service import serve
from flower_runtime import flower_runtime
from relay import Relay
from speed.measure import MB, Row, duration, peak_memory
from support import patients

PATIENTS_PER_SITE = 300
STEPS_BEFORE_ROUNDS = 3
ROUND_TRIP = 0.1
# The first rounds load libraries, and gRPC widens its windows during them.
WARM_UP_SHARE = 0.25


def against_superlink(folder: Path) -> Iterator[Row]:
    ours, rounds = _on_the_link(folder / "link", sites=3, rounds=200)[0], 8
    consortium, out = _consortium(folder / "superlink", sites=3), folder / "out"
    study = consortium.approve(method("fedavg", rounds=rounds))
    with flower_runtime(consortium) as run:
        theirs = _round_time(lambda: run(study, out), out, rounds)
    yield Row(
        "One FedAvg round, three sites",
        duration(ours),
        f"The same app on Flower's SuperLink: {duration(theirs)}, {theirs / ours:,.0f} times as long",
        "100 times faster",
        theirs >= 100 * ours,
    )


def many_sites(folder: Path) -> Iterator[Row]:
    """The two take turns, so that a drift in the machine's speed meets both."""
    turns = [
        (
            *_on_the_link(folder / f"few{turn}", 10, rounds=160),
            *_on_the_link(folder / f"many{turn}", 100, rounds=32),
        )
        for turn in range(3)
    ]
    few, _, many, _ = map(statistics.median, zip(*turns, strict=True))
    memory = max(turn[-1] for turn in turns)
    against = f"Ten sites: {duration(few)}; ratio {many / few:.1f}"
    yield Row("One round, 100 sites", duration(many), against, "At most 12 times", many <= 12 * few)
    yield Row("The coordinator of those 100", f"{memory / MB:.0f} MB", "", "Under 1 GB", memory < 1000 * MB)


def under_delay(folder: Path) -> Iterator[Row]:
    """DeepHit's messages are larger than gRPC's first window, so flow control could cost round trips."""
    for model in ("cox", "deephit"):
        near, far = (
            _on_the_link(folder / f"{model}{delay}", sites=3, rounds=60, model=model, round_trip=delay)[0]
            for delay in (0.0, ROUND_TRIP)
        )
        trips = (far - near) / ROUND_TRIP
        yield Row(
            f"One round of `{model}` with 100 ms of delay",
            duration(far),
            f"No delay: {duration(near)}; {trips:.2f} round trips more",
            "One round trip",
            trips < 1.25,
        )


def _consortium(folder: Path, sites: int) -> Consortium:
    return Consortium(folder, sites, frame=patients(PATIENTS_PER_SITE * sites))


@contextmanager
def _sites(consortium: Consortium, proxy: str | None) -> Iterator[None]:
    """What ``fedsurv-site run`` does, in processes forked from one that has loaded the libraries.

    A hundred separate copies of them would measure this machine's caches, which real sites do not share.
    """
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload([serve.__module__, "fedsurv.models.cox"])
    sites = [
        forks.Process(target=serve, args=(home, proxy), kwargs={"once": True})
        for home in consortium.homes.values()
    ]
    for site in sites:
        site.start()
    try:
        yield
    finally:
        for site in sites:
            site.kill()
            site.join()


def _on_the_link(
    folder: Path, sites: int, rounds: int, model: str = "cox", round_trip: float | None = None
) -> tuple[float, int]:
    with _consortium(folder, sites) as consortium:
        return round_on_the_link(consortium, rounds, model, round_trip)


def round_on_the_link(
    consortium: Consortium, rounds: int, model: str = "cox", round_trip: float | None = None
) -> tuple[float, int]:
    """Seconds per round, and the coordinator's peak memory up to the end of its report."""
    with (
        nullcontext() if round_trip is None else Relay(consortium.port, round_trip) as relay,
        ExitStack() as running,
    ):
        study = consortium.approve(method("fedavg", rounds=rounds, model=model))
        out = consortium.new_file()
        peaks = []
        running.enter_context(_sites(consortium, relay.url if relay else None))

        def run() -> None:
            coordinator = consortium.coordinator(study, out)
            while coordinator.poll() is None:
                peaks.append(peak_memory(coordinator.pid))
                time.sleep(0.05)
            coordinator.ends()

        return _round_time(run, out, rounds), max(peaks)


def _round_time(run: Callable[[], None], out: Path, rounds: int) -> float:
    """The mean, by the times at which the coordinator stored its checkpoints."""
    first, last = (STEPS_BEFORE_ROUNDS + number for number in (int(WARM_UP_SHARE * rounds), rounds))
    paths = [out / f"checkpoints/{step:06}.json" for step in (first, last)]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run)
        while not (paths[1].exists() or running.done()):
            time.sleep(0.05)
        if running.done():
            running.result()
        start, end = (path.stat().st_mtime for path in paths)
        running.result()
    return (end - start) / (last - first)
