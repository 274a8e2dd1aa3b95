"""Terms in a few lines."""

import math
from collections.abc import Collection

import secure_agg as sa
from secure_agg_crypto.structure.labelling import tables_of
from secure_agg_crypto.terms import bounds
from secure_agg_crypto.terms.fingerprints import fingerprint, options_set
from secure_agg_crypto.terms.sensitivities import is_by_tensor
from secure_agg_crypto.terms.terms import bounds_of, schemes_of

_TENSORS_SHOWN = 8


def headline(terms: sa.Terms) -> str:
    """All but the name and the single tensors. Every bound counts, however many there are."""
    kind = "sum" if not terms.mean else "mean" if terms.max_weight is None else "weighted mean"
    leaves = terms.like.leaves
    values = sum(math.prod(leaf.shape) for leaf in leaves)
    parts = [f"{kind} of {_count(values, 'value')} in {_count(len(leaves), 'tensor')}"]
    for option in bounds.OPTIONS:
        if found := [bound.value for bound in bounds_of(terms) if bound.option == option]:
            parts.append(_span(option, found))
    if totals := schemes_of(terms).totals:
        parts.append(_span("max_total", [total.most for total in totals]))
    options = dict(options_set(terms))
    parts += [
        name if given is True else f"{name}={given}"
        for name, given in options.items()
        if name not in ("name", "mean", "privacy", "model_settings", "exclude", "max_total")
    ]
    if terms.exclude:
        parts.append(f"excluding {' '.join(map(repr, terms.exclude))}")
    line = ", ".join(parts)
    return f"{line}; {_privacy(terms.privacy)}" if terms.privacy else line


def summary(terms: sa.Terms) -> list[str]:
    lines = [f"name: {terms.name}"] if terms.name else []
    lines.append(headline(terms))
    leaves = terms.like.leaves
    totals = {index: total for total in schemes_of(terms).totals for index in total.leaves}
    for index, leaf in enumerate(leaves[:_TENSORS_SHOWN]):
        bound = bounds_of(terms)[index]
        limit = f", {bound.option}={bound.value}" if bound.option else ""
        if total := totals.get(index):
            limit += f", max_total={total.most}" + " for its list" * (total.path != leaf.path)
        if terms.privacy and is_by_tensor(terms.privacy):
            limit += f", sensitivity={terms.privacy.sensitivity[leaf.path]}"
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
    if privacy.sampling_rate:
        hidden = f", sampling_rate={privacy.sampling_rate} of records"
    elif not privacy.sensitivity:
        hidden = ""
    elif is_by_tensor(privacy):
        hidden = f", {_span('sensitivity', privacy.sensitivity.values())} for each tensor"
    else:
        hidden = f", sensitivity={privacy.sensitivity}"
    return (
        f"noise for epsilon={privacy.epsilon} and delta={privacy.delta} over "
        f"{_count(privacy.rounds, 'round')}{hidden}, max_dropout={privacy.max_dropout}, "
        f"max_corrupt={privacy.max_corrupt}"
    )


def _span(option: str, numbers: Collection[float]) -> str:
    low, high = min(numbers), max(numbers)
    return f"{option}={low}" if low == high else f"{option} from {low} to {high}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
