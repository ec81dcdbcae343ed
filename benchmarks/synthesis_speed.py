"""The time to synthesise one SUPPORT site with each generator, once libraries are loaded."""

import statistics
import timeit
from functools import partial

from cohorts import SITES, arguments, splits, study_of
from fedsurv.results.rehearsal import SplitOptions
from fedsurv.synthesis.upload import make_upload


def main() -> None:
    data = arguments(__doc__).data
    [(_, split)] = splits(data, "support", SplitOptions(sites=SITES["support"]))
    site = next(iter(split.sites.values()))
    for settings in ({"generator": "private"}, {"generator": "paper", "parents": 2}):
        seconds = timeit.repeat(
            partial(make_upload, study_of(data, "support", **settings), site), number=1, repeat=3
        )
        print(f"{settings}: {statistics.median(seconds):.3f} s for {len(site)} patients")


if __name__ == "__main__":
    main()
