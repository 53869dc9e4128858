"""Time each feature in a process of its own, and print a table. It needs the extra `test`."""

import argparse
import os
import re

from benchmarks.features.table import HEADINGS, ROWS, cells, in_new_process


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features", description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="a regular expression that chooses rows by name"
    )
    parser.add_argument("--limit", type=float, default=60, help="the seconds that one row may take")
    options = parser.parse_args()
    os.environ["MPLBACKEND"] = "Agg"
    print("|", " | ".join(HEADINGS), "|\n" + "|---" * len(HEADINGS) + "|")
    for name in filter(re.compile(options.pattern).search, ROWS):
        print("|", " | ".join(cells(name, in_new_process(name, options.limit))), "|", flush=True)


if __name__ == "__main__":
    main()
