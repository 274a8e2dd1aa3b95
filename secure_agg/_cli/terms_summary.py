"""Terms in a few lines, and their fingerprint."""

import dataclasses
import hashlib
import json
import math
from typing import Any

import numpy as np

import secure_agg as sa
from secure_agg_crypto.identity import identities
from secure_agg_crypto.structure.labelling import deciding_details, tables_of
from secure_agg_crypto.terms import bounds
from secure_agg_crypto.terms.terms import bounds_of

_TENSORS_SHOWN = 8


def fingerprint(terms: sa.Terms) -> str:
    """An option at its default takes no part, so a new one changes none. Nor do the names and
    kinds of labels, unless they decide where a value goes.
    """
    tensors_and_labels = (*terms._meaning[:2], *deciding_details(terms.like))
    text = json.dumps(["secure-agg-terms", _plain((*tensors_and_labels, _options(terms)))])
    return identities.fingerprint(hashlib.sha256(text.encode()).digest())


def headline(terms: sa.Terms) -> str:
    """All but the name and the single tensors. Every bound counts, however many there are."""
    kind = "sum" if not terms.mean else "mean" if terms.max_weight is None else "weighted mean"
    leaves = terms.like.leaves
    values = sum(math.prod(leaf.shape) for leaf in leaves)
    parts = [f"{kind} of {_count(values, 'value')} in {_count(len(leaves), 'tensor')}"]
    for option in bounds.OPTIONS:
        if found := [bound.value for bound in bounds_of(terms) if bound.option == option]:
            low, high = min(found), max(found)
            parts.append(f"{option}={low}" if low == high else f"{option} from {low} to {high}")
    options = dict(_options(terms))
    parts += [
        name if given is True else f"{name}={given}"
        for name, given in options.items()
        if name not in ("name", "mean", "privacy", "model_settings")
    ]
    line = ", ".join(parts)
    return f"{line}; {_privacy(terms.privacy)}" if terms.privacy else line


def summary(terms: sa.Terms) -> list[str]:
    lines = [f"name: {terms.name}"] if terms.name else []
    lines.append(headline(terms))
    leaves = terms.like.leaves
    for leaf, bound in zip(leaves[:_TENSORS_SHOWN], bounds_of(terms), strict=False):
        limit = f", {bound.option}={bound.value}" if bound.option else ""
        lines.append(f"  {leaf.path[:200]}: {leaf.dtype.name} {list(leaf.shape)}{limit}")
    if len(leaves) > _TENSORS_SHOWN:
        lines.append(f"  and {len(leaves) - _TENSORS_SHOWN:,} more")
    for path, table in list(tables_of(terms.like).items())[:_TENSORS_SHOWN]:
        keys = table.rows.keys
        listed = ", ".join(repr(key)[:60] for key in keys[:_TENSORS_SHOWN])
        lines.append(
            f"  rows of {path[:200]}: {listed}{' and more' * (len(keys) > _TENSORS_SHOWN)}"
        )
    if files := list(terms.model_settings or ()):
        more = " and more" * (len(files) > _TENSORS_SHOWN)
        lines.append(f"the model's settings in: {'; '.join(files[:_TENSORS_SHOWN])}{more}")
    return [*lines, f"{fingerprint(terms)}  the terms"]


def _privacy(privacy: sa.Privacy) -> str:
    promise = f", sensitivity={privacy.sensitivity}" if privacy.sensitivity else ""
    return (
        f"noise for epsilon={privacy.epsilon} and delta={privacy.delta} over "
        f"{_count(privacy.rounds, 'round')}{promise}, max_dropout={privacy.max_dropout}, "
        f"max_corrupt={privacy.max_corrupt}"
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _options(terms: sa.Terms) -> list[tuple[str, Any]]:
    """Those that are set, apart from the tensors and their bounds."""
    fields = [f for f in dataclasses.fields(terms) if f.name not in ("like", *bounds.OPTIONS)]
    return sorted(
        (f.name, getattr(terms, f.name)) for f in fields if getattr(terms, f.name) != f.default
    )


def _plain(part: Any) -> Any:
    """One spelling in JSON for all that Python holds equal."""
    if isinstance(part, frozenset):
        return sorted(map(_plain, part), key=json.dumps)
    if isinstance(part, tuple | list):
        return list(map(_plain, part))
    if isinstance(part, np.dtype):
        return part.name
    if dataclasses.is_dataclass(part):
        return [_plain(getattr(part, f.name)) for f in dataclasses.fields(part) if f.compare]
    if isinstance(part, bool) or (isinstance(part, float) and part.is_integer()):
        return int(part)
    return part
