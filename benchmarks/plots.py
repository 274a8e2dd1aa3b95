"""The plot of docs/performance.md."""

import numpy as np
from matplotlib.figure import Figure


def draw(rounds, path):
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    series = {
        "Flower": [row["flower"]["seconds"] for row in rounds],
        "ours, one core": [row["seconds"]["one_core"] for row in rounds],
        "ours, all cores": [row["seconds"]["weighted"] for row in rounds],
        "floor, all cores": [row["seconds"]["floor"] for row in rounds],
    }
    places = np.arange(len(rounds))
    for number, (label, seconds) in enumerate(series.items()):
        axes.bar(places + 0.2 * (number - 1.5), seconds, 0.2, label=label)
    axes.set_xticks(places, [f"{row['case'][0]} x {row['case'][1]:,}" for row in rounds])
    axes.set(yscale="log", ylabel="seconds", xlabel="clients x values", title="A weighted round")
    axes.legend()
    figure.savefig(path, dpi=80)
