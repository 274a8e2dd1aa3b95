"""Writes docs/performance.md and its plots from the sections' results."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

from benchmarks import plots
from benchmarks.measure import ROOT


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def size(case):
    return f"{case[0]:,} x {case[1]:,}"


def beside_flower(rows, key):
    def ours(row, cores):
        seconds = row[cores][key]
        return f"{seconds:.3f} s ({row['flower']['seconds'] / seconds:.0f}x)"

    return table(
        ["Clients x values", "Neighbours, threshold, dropouts", "Flower", "All cores", "One core"],
        [
            [
                size(row["case"]),
                ", ".join(map(str, row["case"][2:])),
                f"{row['flower']['seconds']:.1f} s",
                *(ours(row, cores) for cores in ("all_cores", "one_core")),
            ]
            for row in rows
        ],
    )


def bytes_and_error(rows):
    return table(
        ["Clients x values", "Upload", "Of Flower's", "Largest error", "Flower's"],
        [
            [
                size(row["case"]),
                f"{row['upload'] / 1e6:.2f} MB",
                f"{row['upload'] / row['flower']['upload']:.0%}",
                *(f"{side['error']:.1e}" for side in (row, row["flower"])),
            ]
            for row in rows
        ],
    )


def floors(rows):
    return table(
        ["Clients x values", "All cores", "With adds", "One core", "With adds"],
        [
            [size(row["case"])]
            + [
                f"{row[cores][floor]:.3f} s ({row[cores]['pairwise'] / row[cores][floor]:.2f}x)"
                for cores in ("all_cores", "one_core")
                for floor in ("floor", "floor_with_adds")
            ]
            for row in rows
        ],
    )


def overheads(found):
    names = {
        "array": "One tensor, `secure_mean`",
        "computation": "One tensor, `federated_secure_mean`",
        "tensors": "500 tensors, `secure_mean`",
        "both": "500 tensors, `federated_secure_mean`",
    }
    rows = [[n, f"{found[k]:.3f} s", f"{found[k] / found['array']:.2f}"] for k, n in names.items()]
    return table(["Input and route", "Time", "Ratio"], rows)


def scaling(found):
    rows = [
        [
            size(r["size"]),
            r["size"][2] or "two-server",
            f"{r['seconds']:.1f} s",
            f"{r['mb']:.0f} MB",
        ]
        for r in found["rows"]
    ]
    return table(["Clients x values", "Neighbours", "Time", "Peak memory"], rows)


def paillier(found):
    def rate(label, key):
        ratio = f"{found[key] * found['phe_encrypt']:,.0f}x"
        return [label, f"{found[key]:,.0f}", f"`phe`: {1 / found['phe_encrypt']:.0f}", ratio]

    def cost(step):
        ours, theirs = found[step], found[f"heu_{step}"]
        times = f"{ours * 1e3:.2f} ms", f"ZPaillier: {theirs * 1e3:.2f} ms", f"{ours / theirs:.2f}x"
        return [f"To {step} a ciphertext, one core", *times]

    rates = rate("Values a second, all cores", "all_cores"), rate("The same, one core", "one_core")
    return table(["", "Ours", "Peer", "Ratio"], [*rates, cost("encrypt"), cost("decrypt")])


def training(found):
    if not found:
        return "Not measured: the recorded computation is absent."
    ours, tff = found["ours"], found["tff"]
    rows = [
        [label, f"{ours[key]:.3f} s", f"{tff[key]:.3f} s", f"{ours[key] / tff[key]:.2f}x"]
        for label, key in (("First call", "first"), ("Warm call", "warm"))
    ]
    return table(["", "Ours, secure", "TFF, plaintext", "Ratio"], rows) + (
        f"\n\nImporting TensorFlow first took {ours['import']:.1f} s. Resident memory was "
        f"{ours['mb'][0]:.0f} MB after 20 rounds and {ours['mb'][1]:.0f} MB after 200 more."
    )


def large_model(found):
    return table(
        ["Clients", "Broadcast", "Time", "Server's peak", "In models"],
        [
            [
                row["clients"],
                "the model" if row["broadcast"] else "none",
                f"{row['seconds']:.1f} s",
                f"{row['mb']:,.0f} MB",
                f"{row['mb'] / 400:.1f}",
            ]
            for row in found["rows"]
        ],
    )


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = (f"{name} {metadata.version(name)}" for name in ("numpy", "cryptography", "gmpy2"))
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"Python {platform.python_version()}, {', '.join(packages)}"
    )


def write(results):
    rows, ray = results["rounds"]["rows"], results["scaling"]["ray"]
    page = Path(__file__).with_name("page_template.md").read_text(encoding="utf-8")
    filled = page.format(
        machine=machine(),
        pairwise=beside_flower(rows, "pairwise"),
        two_server=beside_flower(rows, "two_server"),
        bytes_and_error=bytes_and_error(rows),
        floors=floors(rows),
        overheads=overheads(results["overheads"]),
        scaling=scaling(results["scaling"]),
        ray=table(
            ["One actor", "Two actors", "Threads, no Ray"],
            [[f"{ray[key]:.2f} s" for key in ("one", "two", "local")]],
        ),
        paillier=paillier(results["paillier"]),
        training=training(results["training"]),
        large_model=large_model(results["large_model"]),
    )
    (ROOT / "docs/performance.md").write_text(filled, encoding="utf-8")
    plots.draw(rows, results["scaling"]["rows"], ROOT / "docs/performance.png")
