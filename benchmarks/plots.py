"""The two plots of docs/performance.md."""

import numpy as np
from matplotlib.figure import Figure


def draw(rounds, scaling, path):
    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    series = {
        "Flower": [row["flower"]["seconds"] for row in rounds],
        "ours, one core": [row["one_core"]["pairwise"] for row in rounds],
        "ours, all cores": [row["all_cores"]["pairwise"] for row in rounds],
        "floor, all cores": [row["all_cores"]["floor"] for row in rounds],
    }
    places = np.arange(len(rounds))
    for number, (label, seconds) in enumerate(series.items()):
        left.bar(places + 0.2 * (number - 1.5), seconds, 0.2, label=label)
    left.set_xticks(places, [f"{row['case'][0]} x {row['case'][1]:,}" for row in rounds])
    left.set(yscale="log", ylabel="seconds", xlabel="clients x values", title="A pairwise round")
    left.legend()

    for values in sorted({row["size"][1] for row in scaling if row["size"][2]}):
        rows = [row for row in scaling if row["size"][1] == values and row["size"][2]]
        edges = [row["size"][0] * row["size"][2] for row in rows]
        right.loglog(edges, [row["seconds"] for row in rows], "o-", label=f"{values:,} values")
    right.set(xlabel="clients x neighbours", ylabel="seconds", title="Growth")
    right.legend()
    figure.savefig(path, dpi=80)
