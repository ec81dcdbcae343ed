"""``make bench``: print each speed beside its target, and fail if one is missed. Linux only."""

import argparse
import sys
import tempfile
from pathlib import Path

from speed import cox, deephit, footprint, growth, interfaces, link, long_log, reader, traffic, wide

GROUPS = {
    "superlink": link.against_superlink,
    "sites": link.many_sites,
    "delay": link.under_delay,
    "cox": cox.exact,
    "fine-gray": cox.fine_gray,
    "imputation": cox.imputation,
    "treatment": cox.treatment,
    "deephit": deephit.against_pycox,
    "reader": reader.against_pandas,
    "growth": growth.at_ten_times_the_rows,
    "analyses": growth.of_each_analysis,
    "wide": wide.many_terms,
    "log": long_log.after_many_entries,
    "traffic": traffic.on_gbsg,
    "interfaces": interfaces.by_command_and_api,
    "help": footprint.help_time,
    "site": footprint.syndsurv_site,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"some of: {' '.join(GROUPS)}")
    chosen, missed = parser.parse_args().groups or list(GROUPS), 0
    if unknown := set(chosen) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()!r}")
    print("| Work | fedsurv | Against | Target | Met |", "|---|---|---|---|---|", sep="\n")
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            for row in GROUPS[name](Path(folder)):
                print(row, flush=True)
                missed += row.met is False
    sys.exit(f"Targets missed: {missed}" if missed else 0)


if __name__ == "__main__":
    main()
