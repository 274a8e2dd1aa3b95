"""What hiding each record costs in accuracy and in time. Writes the figures of docs/records.md."""

import copy
import functools
import math
import os
import statistics
import time
import warnings
from importlib import metadata

import numpy as np
import torch
from matplotlib.figure import Figure
from opacus import GradSampleModule
from opacus.accountants.utils import get_noise_multiplier
from opacus.optimizers import DPOptimizer
from threadpoolctl import threadpool_limits
from torch import nn

import secure_agg as sa
from benchmarks import digits, page
from benchmarks.measure import ROOT, cpu_seconds, medians, one_core
from secure_agg_crypto.privacy import gaussian, skellam
from secure_agg_crypto.vectors import kernel
from secure_agg_crypto.vectors.draws import Randomness

EPSILONS = [0.5, 1, 2, 4, 8]
RUNS, CLEAR_RUNS = 6, 30
ALLOWANCES = {"Ours, no allowance": digits.NO_ALLOWANCE, "Ours, defaults": {}}
PLANS = [  # Epsilon, sampling rate, steps, values.
    *((x, digits.SAMPLING_RATE, digits.STEPS, math.prod(digits.SHAPE)) for x in (0.5, 1, 8)),
    (2, 0.01, 1000, 2**16),
    (3, 256 / 60_000, 14_063, 2**16),
]
DEVIATIONS = [2**4, 2**10, 2**14, 2**20, 2**32, 2**49]
MODELS = {
    "Linear": lambda: [nn.Flatten(), nn.Linear(784, 10)],
    "CNN": lambda: [
        *(nn.Conv2d(1, 16, 8, 2, padding=3), nn.ReLU(), nn.MaxPool2d(2, 1)),
        *(nn.Conv2d(16, 32, 4, 2), nn.ReLU(), nn.MaxPool2d(2, 1), nn.Flatten()),
        *(nn.Linear(512, 32), nn.ReLU(), nn.Linear(32, 10)),
    ],
    "MLP": lambda: [nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10)],
    "Wide MLP": lambda: [nn.Flatten(), nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 10)],
}
BATCHES = [16, 64]


def curators_multiplier(epsilon, rate=digits.SAMPLING_RATE, steps=digits.STEPS):
    return get_noise_multiplier(
        target_epsilon=epsilon,
        target_delta=digits.DELTA,
        sample_rate=rate,
        steps=steps,
        accountant="rdp",
        epsilon_tolerance=epsilon / 2000,
    )


def accuracies(epsilon):
    data, multiplier = digits.load(), curators_multiplier(epsilon)
    ways = {
        "Trusted curator": (digits.in_the_clear(multiplier, 1), CLEAR_RUNS),
        **{k: (digits.securely(digits.privacy(epsilon, **x)), RUNS) for k, x in ALLOWANCES.items()},
        "Each site's full noise": (digits.in_the_clear(multiplier, digits.SITES), CLEAR_RUNS),
    }
    return {k: [digits.accuracy(way, *data) for _ in range(n)] for k, (way, n) in ways.items()}


def multipliers(epsilon, rate, steps, values):
    """The curator's, and then ours. With no records the result is the noise alone."""
    sites, found = [sa.Records(0, print)] * digits.SITES, []
    for allowance in ALLOWANCES.values():
        privacy = sa.Privacy(epsilon, digits.DELTA, rounds=steps, sampling_rate=rate, **allowance)
        result = sa.secure_sum(sites, like=np.zeros(values), l2_bound=1, privacy=privacy)
        if abs(result.value.std() / result.report.noise_std - 1) > 5 / math.sqrt(values):
            raise RuntimeError("the noise is not as wide as the report says")
        found.append(result.report.noise_std)
    return [curators_multiplier(epsilon, rate, steps), *found]


def step_seconds(name, batch):
    """Opacus's, our upload and our round. All take per-sample gradients from Opacus's hooks."""
    count = round(batch / digits.SAMPLING_RATE)
    images, labels = torch.randn(count, 1, 28, 28), torch.randint(10, (count,))
    plain = nn.Sequential(*MODELS[name]())
    theirs, ours = (GradSampleModule(copy.deepcopy(plain)) for _ in range(2))
    optimizer = DPOptimizer(
        torch.optim.SGD(theirs.parameters(), lr=0),
        noise_multiplier=1,
        max_grad_norm=1,
        expected_batch_size=batch,
    )
    like = [x.detach() for x in plain.parameters()]
    terms = sa.Terms(like, l2_bound=1, privacy=digits.privacy(1))
    policy, names = sa.Policy(terms=[terms]), [f"site{i}" for i in range(digits.SITES)]

    def gradients(model, indices):
        model.zero_grad(set_to_none=True)
        nn.functional.cross_entropy(model(images[indices]), labels[indices]).backward()
        return [x.grad_sample for x in model.parameters()]

    def opacus_step():
        gradients(theirs, (torch.rand(count) < digits.SAMPLING_RATE).nonzero()[:, 0])
        optimizer.pre_step()
        optimizer.zero_grad(set_to_none=True)

    def our_step(whole):
        """The first site's upload, or its `whole` round. The others hold no records."""

        def records(site, _):
            uploaded.append(site)
            return sa.Records(count * (site == names[0]), functools.partial(gradients, ours))

        server, spent, uploaded = sa.ServerRound(terms, names), 0.0, []
        clients = {
            site: sa.ClientRound(site, functools.partial(records, site), policy=policy)
            for site in names
        }
        while server.result is None:
            for site, request in server.requests():
                uploaded.clear()
                start = time.process_time()
                reply = clients[site].answer(request)
                if site == names[0] and (whole or uploaded):
                    spent += time.process_time() - start
                server.receive(site, reply)
            server.advance()
        if server.result.report.dropped:
            raise RuntimeError(f"sites dropped out: {server.result.report.reasons}")
        return spent

    values = sum(x.numel() for x in like)
    steps = [lambda: cpu_seconds(opacus_step), lambda: our_step(False), lambda: our_step(True)]
    seconds = medians(steps, 7 if values > 500_000 else 21, clock=lambda timed: timed())
    return {"model": name, "values": values, "batch": batch, "seconds": seconds}


def noise_seconds(deviation):
    """For a million values: counts, records, and NumPy's normal generator."""
    variance, randomness = float(deviation) ** 2, Randomness(os.urandom(32))
    draws = [functools.partial(x.sample, variance, 10**6, randomness) for x in (skellam, gaussian)]
    normal = functools.partial(np.random.default_rng().normal, 0, deviation, 10**6)
    return medians([*draws, normal], 5, cpu_seconds)


def run():
    warnings.filterwarnings("ignore", "Full backward hook|Optimal order")
    torch.set_num_threads(1)
    with one_core(), threadpool_limits(1):
        return {
            "steps": [step_seconds(name, batch) for name in MODELS for batch in BATCHES],
            "noise": [noise_seconds(deviation) for deviation in DEVIATIONS],
            "multipliers": [multipliers(*plan) for plan in PLANS],
            "accuracies": [accuracies(epsilon) for epsilon in EPSILONS],
        }


def draw(rows, path):
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for way in rows[0]:
        runs = 100 * np.array([row[way] for row in rows])
        axes.semilogx(EPSILONS, runs.mean(axis=1), "o-", label=way)
        axes.fill_between(EPSILONS, runs.min(axis=1), runs.max(axis=1), alpha=0.15)
    axes.set_xticks(EPSILONS, map(str, EPSILONS))
    axes.minorticks_off()
    axes.set(xlabel="epsilon over all steps", ylabel="test accuracy, %", title="Digits, five sites")
    axes.legend(loc="lower right", title="mean and range of runs")
    figure.savefig(path, dpi=80)


def write(found):
    def step(row):
        theirs, upload, whole = row["seconds"]
        about = row["model"], f"{row['values']:,}", row["batch"], f"{theirs * 1e3:.1f} ms"
        return [*about, f"**{upload / theirs:.2f}x**", f"{whole / theirs:.2f}x"]

    def noise(deviation, seconds):
        *ours, normal = seconds
        cells = (f"{x * 1e3:.0f} ms ({x / normal:.1f}x)" for x in ours)
        return [f"2^{deviation.bit_length() - 1}", *cells, f"{normal * 1e3:.0f} ms"]

    def ratios(plan, multipliers):
        (epsilon, rate, steps, _), (curator, *ours) = plan, multipliers
        cells = (f"{x / curator:.3f}x" for x in ours)
        return [epsilon, f"{rate:.2%}", f"{steps:,}", f"{curator:.3f}", *cells]

    rows, path = found["accuracies"], ROOT / "docs/records.md"
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("torch", "opacus"))
    blocks = {
        "accuracy": page.table(
            ["", *(f"ε = {epsilon}" for epsilon in EPSILONS)],
            [[way, *(f"{statistics.mean(row[way]):.1%}" for row in rows)] for way in rows[0]],
        ),
        "multipliers": page.table(
            ["ε", "Sampling rate", "Steps", "Curator's multiplier", *ALLOWANCES],
            map(ratios, PLANS, found["multipliers"]),
        ),
        "steps": page.table(
            ["Model", "Parameters", "Batch", "Opacus", "Our upload", "Our whole round"],
            map(step, found["steps"]),
        ),
        "noise": page.table(
            ["Standard deviation", "Counts", "Records", "NumPy's `normal`"],
            map(noise, DEVIATIONS, found["noise"]),
        ),
        "hardware": f"Hardware: {page.machine()}, {versions}; {kernel.describe()}.",
    }
    for name, block in blocks.items():
        page.fill(path, name, block)
    draw(rows, path.with_suffix(".png"))
