"""Runs the named sections, or all, and rewrites their pages in docs/. Linux only."""

import importlib
import json
import sys

from benchmarks.measure import isolated

SECTIONS = [
    *("rounds", "secretflow", "processes", "overheads", "scaling", "ray"),
    *("paillier", "training", "large_model", "collection"),
]


def main(names):
    known = [*SECTIONS, "privacy"]
    if unknown := set(names) - set(known):
        sys.exit(f"unknown sections {sorted(unknown)}; choose from {known}")
    if not names or "privacy" in names:
        write_privacy()
    if set(names) != {"privacy"}:
        write_performance(names)


def write_privacy():
    from benchmarks import privacy

    print("privacy ...", flush=True)
    found = isolated(privacy.run)
    print(json.dumps(found), flush=True)
    privacy.write(found)


def write_performance(names):
    from benchmarks import page

    for name in SECTIONS:
        if name in names or not names:
            print(f"{name} ...", flush=True)
            found = isolated(importlib.import_module(f"benchmarks.{name}").run)
            print(json.dumps(found), flush=True)
            page.write(name, found)


if __name__ == "__main__":
    main(sys.argv[1:])
