"""A site's time and memory to reduce its rows, against pandas. Writes into docs/studies.md."""

import tempfile
import time
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import page
from benchmarks.measure import ROOT, isolated, memory_mb
from secure_agg.studies import Study

STUDY = ROOT / "examples/study/study.toml"
ROWS = [10**6, 10**7]
FORMATS = {"csv": "CSV", "parquet": "Parquet"}
REPEATS = 3


def save(folder, count):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": rng.integers(0, 100, count),
            "sex": pd.Categorical.from_codes(rng.integers(0, 2, count), ["female", "male"]),
            "cost": np.where(rng.random(count) < 0.05, np.nan, rng.integers(0, 10**6, count) / 100),
            "days": rng.integers(0, 366, count),
            "readmitted": pd.Categorical.from_codes(rng.integers(0, 2, count), ["no", "yes"]),
        }
    )
    frame.to_csv(folder / "rows.csv", index=False)
    frame.to_parquet(folder / "rows.parquet")


def ours(path):
    study, start = Study.load(STUDY), time.perf_counter()
    study.reduce(path)
    return {"seconds": time.perf_counter() - start, "memory": memory_mb()}


def with_pandas(path):
    """The sums behind the same five statistics, in floats and with no checks."""
    start = time.perf_counter()
    rows = pd.read_csv(path) if path.endswith(".csv") else pd.read_parquet(path)
    band = pd.cut(rows.age, [0, 18, 65, 121], right=False)
    rows.groupby(["sex", band], observed=True).size()
    rows.groupby(band, observed=True).cost.agg(["size", "count", "sum", "var"])
    rows.groupby(["sex", "age"], observed=True).size()
    whole = rows.dropna(subset="cost")
    terms = np.column_stack([np.ones(len(whole)), whole.age, whole.sex == "male", whole.cost])
    np.dot(terms.T, terms)
    rows.groupby(["sex", rows.days // 7, "readmitted"], observed=True).size()
    return {"seconds": time.perf_counter() - start, "memory": memory_mb()}


def run():
    found = []
    for count in ROWS:
        with tempfile.TemporaryDirectory() as folder:
            save(Path(folder), count)
            for suffix, name in FORMATS.items():
                path = f"{folder}/rows.{suffix}"
                runs = [
                    [[*isolated(x, path).values()] for x in (ours, with_pandas)]
                    for _ in range(REPEATS)
                ]
                our, their = np.median(runs, axis=0).tolist()
                found.append({"rows": count, "format": name, "ours": our, "pandas": their})
    return {"rows": found}


def write(found):
    def line(row):
        (seconds, memory), (their_seconds, their_memory) = row["ours"], row["pandas"]
        return [
            *(f"{row['rows']:,}", row["format"], f"{seconds:.1f} s"),
            *(f"{seconds / their_seconds:.1f}x", f"{memory:.0f} MB", f"{their_memory:.0f} MB"),
        ]

    header = ["Rows", "Format", "Time", "Time over pandas's", "Peak memory", "pandas's memory"]
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("pyarrow", "pandas"))
    block = (
        f"{page.table(header, map(line, found['rows']))}\n\nHardware: {page.machine()}, {versions}."
    )
    page.fill(ROOT / "docs/studies.md", "scale", block)
