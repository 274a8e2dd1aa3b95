"""Writes small studies, and runs them over rows that are split among three sites."""

import json

import secure_agg as sa
from secure_agg.studies import Study


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def make(folder, columns, *statistics, **more):
    """Statistics are named after their kinds unless they say otherwise."""
    named = [{"name": x["kind"], **x} for x in statistics]
    top = {"format": "secure-agg-study", "version": 1, "name": "Test", "min_count": 0}
    top |= {"columns": columns, "statistics": named, **more}
    path = folder / "study.toml"
    path.write_text("".join(f"{k} = {toml(v)}\n" for k, v in top.items()), encoding="utf-8")
    return Study.load(path)


def number(low, high, decimals=0, **more):
    return {"type": "number", "range": [low, high], "decimals": decimals, **more}


def category(*values, **more):
    return {"type": "category", "values": list(values), **more}


BOOLEAN = {"type": "boolean"}


def values(study, rows):
    return [study.reduce(rows.iloc[site::3]) for site in range(3)]


def run(study, rows, **options):
    return study.tables(sa.secure_sum(values(study, rows), terms=study.terms, **options))
