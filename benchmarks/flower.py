"""One Flower app with our mod and with Flower's. Writes the figures of docs/flower.md.

With CLIENTS VALUES NEIGHBOURS THRESHOLD it runs that case, and only prints its figures.
"""

import os
import re
import sys

from benchmarks import page
from benchmarks.measure import ROOT, last_json

CASE = 100, 100_000, 32, 21
LEAST_SPEEDUP, MOST_BYTES = 20, 0.52
FIGURES = re.compile(r"(?s)(?<=<!-- figures -->\n).*(?=\n<!-- end of figures -->)")


def run(case):
    python = f"{sys.prefix}-flower/bin/python"  # As in the Makefile.
    if not os.path.exists(python):
        sys.exit("Flower's environment is missing; `make benchmark-flower` sets it up")
    return last_json(python, ROOT / "benchmarks/peers/flower_mods.py", *case, timeout=1800)


def ratios(found):
    ours, theirs = found["ours"], found["flower"]
    return theirs["seconds"] / ours["seconds"], ours["upload"] / theirs["upload"]


def figures(found):
    def row(label, side):
        upload = f"{side['upload'] / 1e3:,.0f} kB"
        return [label, f"{side['seconds']:.2f} s", upload, f"{side['error']:.1e}"]

    speedup, share = ratios(found)
    hardware = page.machine().partition(", numpy")[0]  # The packages are another environment's.
    packages = ", ".join(map(" ".join, found["versions"].items()))
    rows = [
        row("`SecureMod`", found["ours"]),
        row("Flower's `secaggplus_mod`", found["flower"]),
    ]
    return (
        f"{page.table(['Mod', 'A round', 'Upload per node', 'Largest error'], rows)}\n\n"
        f"`SecureMod` is **{speedup:.1f} times faster**, "
        f"and uploads **{share:.1%}** of the bytes.\n"
        f"Hardware: {hardware}, {packages}."
    )


def main(arguments):
    if len(arguments) not in (0, len(CASE)):
        sys.exit(__doc__)
    found = run(arguments or CASE)
    text = figures(found)
    print(text)
    if arguments:
        return
    path = ROOT / "docs/flower.md"
    path.write_text(FIGURES.sub(lambda _: text, path.read_text(encoding="utf-8")), encoding="utf-8")
    speedup, share = ratios(found)
    if speedup < LEAST_SPEEDUP or share > MOST_BYTES:
        sys.exit(f"missed the target: {LEAST_SPEEDUP} times faster, {MOST_BYTES:.0%} of the bytes")


if __name__ == "__main__":
    main(sys.argv[1:])
