"""Runs the named sections, or all, and rewrites their pages in docs/. Linux only."""

import importlib
import json
import sys

from benchmarks import page
from benchmarks.measure import isolated

SECTIONS = [
    *("rounds", "secretflow", "processes", "overheads", "scaling", "ray"),
    *("paillier", "prio3", "training", "large_model", "collection"),
]
OWN_PAGES = ["privacy", "records", "studies"]


def main(names):
    known = [*OWN_PAGES, *SECTIONS]
    if unknown := set(names) - set(known):
        sys.exit(f"unknown sections {sorted(unknown)}; choose from {known}")
    for name in known:
        if name in names or not names:
            print(f"{name} ...", flush=True)
            section = importlib.import_module(f"benchmarks.{name}")
            found = isolated(section.run)
            print(json.dumps(found), flush=True)
            if name in OWN_PAGES:
                section.write(found)
            else:
                page.write(name, found)


if __name__ == "__main__":
    main(sys.argv[1:])
