"""Runs the named sections, or all, and rewrites their pages in docs/. Linux only."""

import importlib
import json
import sys

from benchmarks.measure import ROOT, isolated

SECTIONS = ["rounds", "overheads", "scaling", "paillier", "training", "large_model"]
RESULTS = ROOT / "build/benchmarks"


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
    RESULTS.mkdir(parents=True, exist_ok=True)
    paths = {name: RESULTS / f"{name}.json" for name in SECTIONS}
    for name, path in paths.items():
        if name in names or not names or not path.exists():
            print(f"{name} ...", flush=True)
            path.write_text(json.dumps(isolated(importlib.import_module(f"benchmarks.{name}").run)))
            print(path.read_text(), flush=True)
    from benchmarks import page

    page.write({name: json.loads(path.read_text()) for name, path in paths.items()})


if __name__ == "__main__":
    main(sys.argv[1:])
