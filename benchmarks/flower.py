"""One Flower app with our mod and with Flower's. Writes the figures of docs/flower.md.

With CLIENTS VALUES NEIGHBOURS THRESHOLD it runs that case, and only prints its figures.
With `superlink` it writes the figures of our rounds beside plain ones on a real SuperLink.
"""

import os
import re
import statistics
import sys

from benchmarks import page
from benchmarks.measure import ROOT, last_json

CASE = 100, 100_000, 32, 21
LEAST_SPEEDUP, MOST_BYTES = 20, 0.52
LINK_VALUES, LINK_ROUNDS, MOST_SLOWDOWN = 2_500_000, 5, 1.3


def write(marker, text):
    place = re.compile(rf"(?s)(?<=<!-- {marker} -->\n).*(?=\n<!-- end of {marker} -->)")
    path = ROOT / "docs/flower.md"
    path.write_text(place.sub(lambda _: text, path.read_text(encoding="utf-8")), encoding="utf-8")


def run(script, case):
    python = f"{sys.prefix}-flower/bin/python"  # As in the Makefile.
    if not os.path.exists(python):
        sys.exit("Flower's environment is missing; `make benchmark-flower` sets it up")
    return last_json(python, ROOT / "benchmarks/peers" / script, *case, timeout=1800)


def ratios(found):
    ours, theirs = found["ours"], found["flower"]
    return theirs["seconds"] / ours["seconds"], ours["upload"] / theirs["upload"]


def figures(found):
    def row(label, side):
        upload = f"{side['upload'] / 1e3:,.0f} kB"
        return [label, f"{side['seconds']:.2f} s", upload, f"{side['error']:.1e}"]

    speedup, share = ratios(found)
    rows = [
        row("`SecureMod`", found["ours"]),
        row("Flower's `secaggplus_mod`", found["flower"]),
    ]
    return (
        f"{page.table(['Mod', 'A round', 'Upload per node', 'Largest error'], rows)}\n\n"
        f"`SecureMod` is **{speedup:.1f} times faster**, "
        f"and uploads **{share:.1%}** of the bytes.\n"
        f"{hardware(found)}"
    )


def hardware(found):
    machine = page.machine().partition(", numpy")[0]  # The packages are another environment's.
    return f"Hardware: {machine}, {', '.join(map(' '.join, found['versions'].items()))}."


def on_superlink():
    found = run("flower_link.py", (LINK_VALUES, LINK_ROUNDS))
    # Flower polls every three seconds, so a median would jump by as much.
    later = {name: statistics.mean(x[1:]) for name, x in found["seconds"].items()}
    rows = [
        [
            name.capitalize(),
            f"{x[0]:.1f} s",
            f"{later[name]:.1f} s",
            f"{later[name] / later['plain']:.2f}",
        ]
        for name, x in found["seconds"].items()
    ]
    table = page.table(["Protocol", "First round", "A later round", "Times plain Flower's"], rows)
    print(text := f"{table}\n\n{hardware(found)}")
    write("SuperLink figures", text)
    if later["all-or-nothing"] > MOST_SLOWDOWN * later["plain"]:
        sys.exit(f"missed the target: all-or-nothing within {MOST_SLOWDOWN} times plain Flower")


def main(arguments):
    if arguments == ["superlink"]:
        on_superlink()
        return
    if len(arguments) not in (0, len(CASE)):
        sys.exit(__doc__)
    found = run("flower_mods.py", arguments or CASE)
    text = figures(found)
    print(text)
    if arguments:
        return
    write("figures", text)
    speedup, share = ratios(found)
    if speedup < LEAST_SPEEDUP or share > MOST_BYTES:
        sys.exit(f"missed the target: {LEAST_SPEEDUP} times faster, {MOST_BYTES:.0%} of the bytes")


if __name__ == "__main__":
    main(sys.argv[1:])
