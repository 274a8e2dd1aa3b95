"""What few bits and noise cost in accuracy and in time. Writes the figures of docs/privacy.md."""

import os
import re
import statistics
import time
import warnings

import numpy as np
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

import secure_agg as sa
from benchmarks import page
from benchmarks.measure import ROOT, inputs, one_core
from examples import few_bits
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.errors import Party
from secure_agg_crypto.vectors.draws import Randomness

BITS = [5, 6, 8, 12, 16]
EPSILONS = [1, 2, 4, 8, 16]
DELTA = 1e-5
FIGURES = re.compile(r"(?s)(?<=<!-- figures -->\n).*(?=\n<!-- end of figures -->)")


def accuracy(clients, **options):
    data, test = few_bits.load(clients)
    if options:
        options |= {"l2_bound": few_bits.L2_BOUND, "protocol": "two-server"}
    return few_bits.accuracy(few_bits.train(data, **options)[0], *test)


def encoding_seconds():
    """CPU time. The first call also builds the table that the noise is drawn from."""
    (value,) = inputs(1, 1_000_000)
    terms = sa.Terms(value, l2_bound=1, bits=16, privacy=sa.Privacy(3, DELTA))
    encoding, times = ArrayEncoding(terms, 100), []
    for _ in range(10):
        start = time.process_time()
        encoding.encode([value], Party(0), Randomness(os.urandom(32)))
        times.append(time.process_time() - start)
    return {"first": times[0], "best": min(times)}


def run():
    warnings.filterwarnings("ignore", "the error bound of", RuntimeWarning)
    privacies = [sa.Privacy(epsilon, DELTA, rounds=few_bits.ROUNDS) for epsilon in EPSILONS]
    with one_core(), threadpool_limits(1):
        return {
            "encoding": encoding_seconds(),
            "bits": [statistics.mean(accuracy(10, bits=b) for _ in range(3)) for b in BITS],
            "cohorts": [
                {
                    "clients": clients,
                    "plain": accuracy(clients),
                    "private": [accuracy(clients, bits=16, privacy=p) for p in privacies],
                }
                for clients in (10, 100)
            ],
        }


def draw(found, path):
    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(BITS, 100 * np.array(found["bits"]), "o-", label="10 clients")
    left.axhline(100 * found["cohorts"][0]["plain"], linestyle=":", label="plain averaging")
    left.set(xlabel="bits a value", xticks=BITS, ylim=(85, 95), title="Without noise")
    for row in found["cohorts"]:
        label = f"{row['clients']} clients"
        (line,) = right.semilogx(EPSILONS, 100 * np.array(row["private"]), "o-", label=label)
        right.axhline(100 * row["plain"], linestyle=":", color=line.get_color())
    right.set_xticks(EPSILONS, map(str, EPSILONS))
    right.minorticks_off()
    right.set(xlabel="epsilon over all rounds", ylim=(0, 100), title="With noise, in 16 bits")
    for axes in (left, right):
        axes.set_ylabel("test accuracy, %")
        axes.legend(loc="lower right")
    figure.savefig(path, dpi=80)


def write(found):
    def row(label, *accuracies):
        return [label, *(f"{accuracy:.1%}" for accuracy in accuracies)]

    cohorts, seconds = found["cohorts"], found["encoding"]
    parts = [
        page.table(
            ["Clients", "Plain", *(f"{bits} bits" for bits in BITS)],
            [row(10, cohorts[0]["plain"], *found["bits"])],
        ),
        page.table(
            ["Clients", *(f"ε = {epsilon}" for epsilon in EPSILONS)],
            [row(cohort["clients"], *cohort["private"]) for cohort in cohorts],
        ),
        f"A client encodes a million values in **{seconds['best'] * 1e3:.0f} ms**. Its first call, "
        f"which builds the table for the noise, takes {seconds['first'] * 1e3:.0f} ms.\n"
        f"Hardware: {page.machine()}.",
    ]
    path = ROOT / "docs/privacy.md"
    text = FIGURES.sub(lambda _: "\n\n".join(parts), path.read_text(encoding="utf-8"))
    path.write_text(text, encoding="utf-8")
    draw(found, ROOT / "docs/privacy.png")
