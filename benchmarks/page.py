"""Writes a section's results into its own block of docs/performance.md."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

from benchmarks import plots
from benchmarks.measure import ROOT
from secure_agg_crypto.vectors import kernel

PAGE = ROOT / "docs/performance.md"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def size(case):
    return f"{case[0]:,} x {case[1]:,}"


def by_case(rows, header, cells):
    return table(["Clients x values", *header], [[size(r["case"]), *cells(r)] for r in rows])


def faster(row, key):
    seconds = row["seconds"][key]
    return f"{seconds:.3f} s ({row['flower']['seconds'] / seconds:.0f}x)"


def rounds(found):
    def times(row):
        graph, flower = ", ".join(map(str, row["case"][2:])), f"{row['flower']['seconds']:.1f} s"
        return graph, flower, faster(row, "weighted"), faster(row, "one_core")

    def bytes_and_error(row):
        share = f"{row['upload'] / row['flower']['upload']:.1%}"
        errors = (f"{side['error']:.1e}" for side in (row, row["flower"]))
        return f"{row['upload'] / 1e6:.2f} MB", share, *errors

    def unweighted(row):
        return faster(row, "unweighted"), faster(row, "two_server")

    def floor(row):
        least = row["seconds"]["floor"]
        ratios = (f"{row['seconds'][key] / least:.2f}x" for key in ("weighted", "unweighted"))
        return f"{least:.3f} s", *ratios

    def release(row):
        ratio = f"{row['release'] / row['now']:.2f}x"
        return f"{row['release']:.3f} s", f"{row['now']:.3f} s ({ratio})"

    rows, earlier = found["rows"], found["release"]
    parts = [
        "**Weighted and clipped**, on both sides:",
        by_case(
            rows, ["Neighbours, threshold, dropouts", "Flower", "All cores", "One core"], times
        ),
        by_case(rows, ["Upload", "Of Flower's", "Largest error", "Flower's"], bytes_and_error),
        "![Weighted round times beside Flower's](performance.png)",
        "**Unweighted and unclipped**, on all cores, against the same weighted Flower rounds:",
        by_case(rows, ["Pairwise, unweighted", "Two-server, unweighted"], unweighted),
        "**Our pairwise round's time over the floor's**, on all cores:",
        by_case(rows, ["Floor", "Weighted", "Unweighted"], floor),
        "**Unweighted, beside an earlier release** that has no kernel:",
        by_case([earlier], [f"`{earlier['name']}`", "This version"], release),
    ]
    return "\n\n".join(parts)


def secretflow(found):
    def row(key):
        ours, theirs = found["ours"][key], found["secretflow"][key]
        ratio = f"{theirs['seconds'] / ours['seconds']:.1f}x"
        times = (f"{side['seconds']:.3f} s" for side in (ours, theirs))
        return [key.capitalize(), *times, ratio, *(f"{s['error']:.1e}" for s in (ours, theirs))]

    header = ["Mean", "Our CPU time", "SecretFlow's", "Its over ours", "Our error", "Its error"]
    return table(header, [row("weighted"), row("unweighted")]) + (
        f"\n\nSecretFlow's key agreement took a further {found['secretflow']['setup']:.1f} s, once."
    )


def processes(found):
    secure, clear = found["secure"]["seconds"], found["clear"]["seconds"]
    uploads = (f"{found[side]['upload'] / 1e6:.1f} MB" for side in ("secure", "clear"))
    return table(
        ["Clients x values", "Secure", "In the clear", "Ratio", "Upload", "In the clear"],
        [
            [
                size(found["case"]),
                f"{secure:.2f} s",
                f"{clear:.2f} s",
                f"{secure / clear:.2f}x",
                *uploads,
            ]
        ],
    )


def ray(found):
    actors, threads = found["actors"], found["threads"]
    row = [f"{actors:.2f} s", f"{threads:.2f} s", f"{actors / threads:.2f}x"]
    return table(["Two actors", "Two threads", "Ratio"], [row])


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
    clients, seconds = found["graph"]["clients"], found["graph"]["seconds"]
    return table(["Clients x values", "Neighbours", "Time", "Peak memory"], rows) + (
        f"\n\nOne client takes {seconds * 1e3:.1f} ms to build the graph of {clients:,} clients. "
        f"If each built its own, that row would take {seconds * clients:.0f} s more of CPU time."
    )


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


def prio3(found):
    names = {
        "histogram": "Histogram of 1,000, chunks of 34",
        "vector": "10,000 values of 16 bits, chunks of 314",
    }
    rows = [
        [name, f"{found[key]['bytes']:,}", *(f"{x * 1e3:.3g} ms" for x in found[key]["seconds"])]
        for key, name in names.items()
    ]
    header = ["Report", "Leader's bytes", "Sharding", "Leader verifies", "Helper verifies"]
    return table(header, rows) + (
        f"\n\nThe second sharding is {found['vector']['seconds'][0] / found['baseline']:.1f} times "
        f"the {found['baseline'] * 1e3:.1f} ms that `hashlib.shake_128` takes for as many bytes."
    )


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
    def line(row):
        values, encoding, protocol, way = row["case"]
        roles = [("serve", "collect"), ("join", "submit"), ("aggregator", "release")]
        peaks = (max(row["peaks"].get(verb, 0) for verb in verbs) for verbs in roles)
        cells = [f"{peak:.0f} MiB" if peak else "" for peak in peaks]
        return [f"{values:,}", encoding, f"{protocol}, {way}", *cells]

    header = ["Values", "Encoding", "Round", "Server", "Member", "Aggregator"]
    return table(header, map(line, found["rows"]))


def collection(found):
    def cells(row):
        return *(f"{x:.1f} s" for x in row["seconds"].values()), f"{row['mb'] / 1.048576:.0f} MiB"

    header = ["Starting", "Taking in", "Closing", "Server's CPU in all", "Server's peak"]
    return by_case([found], header, cells) + (
        f"\n\nThe aggregator took {found['aggregator']:.1f} s of CPU. One member's `submit` took "
        f"{found['member']:.2f} s, and reading the roster alone {found['roster']:.2f} s. "
        f"The machine's load average was {found['load']:.1f}."
    )


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = (f"{name} {metadata.version(name)}" for name in ("numpy", "cryptography", "gmpy2"))
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"Python {platform.python_version()}, {', '.join(packages)}"
    )


FIGURES = {
    figures.__name__: figures
    for figures in (
        rounds,
        secretflow,
        processes,
        overheads,
        scaling,
        ray,
        paillier,
        prio3,
        training,
        large_model,
        collection,
    )
}


def fill(path, name, block):
    marked = rf"(?s)(?<=<!-- {name} -->\n).*(?=\n<!-- end of {name} -->)"
    text, count = re.subn(marked, lambda _: block, path.read_text(encoding="utf-8"))
    if not count:
        raise RuntimeError(f"{path} has no block marked {name}")
    path.write_text(text, encoding="utf-8")


def write(name, found, path=PAGE):
    fill(path, name, f"{FIGURES[name](found)}\n\nHardware: {machine()}; {kernel.describe()}.")
    if name == "rounds":
        plots.draw(found["rows"], path.with_suffix(".png"))
