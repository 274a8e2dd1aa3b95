"""An app's reply, split into numbers to hide and names to show, and put together again."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, Self

from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict

from secure_agg.flower import _instructions, _metrics
from secure_agg_crypto.checks import reading
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure import tensors
from secure_agg_crypto.structure.names import matcher

_LEGACY = ("fitres", "evaluateres")
"""A `NumPyClient`'s reply has records named after one of these."""
_MAX_LAYOUT = 2**16


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where a reply's numbers were. It holds names and lengths, and no value."""

    model: str | None
    """The record of the arrays."""
    weight: tuple[str, str] | None
    """The record and key of the count of examples."""
    metrics: tuple[tuple[str, str, int | None], ...]
    """The record, key and, for a list, length of each metric, in the order of their slots."""

    def to_text(self) -> str:
        return json.dumps(dataclasses.astuple(self))

    @classmethod
    def from_text(cls, text: Any) -> Self:
        with reading("the names of its metrics"):
            if len(text) > _MAX_LAYOUT:
                raise ValueError(f"they take over {_MAX_LAYOUT} characters")
            model, weight, listed = json.loads(text)
            metrics = tuple((record, key, length) for record, key, length in listed)
            names = [*(weight or ()), *(name for metric in metrics for name in metric[:2])]
            lengths = [1 if length is None else length for _, _, length in metrics]
            if not (
                all(isinstance(name, str) for name in (*names, "" if model is None else model))
                and all(type(length) is int and length >= 0 for length in lengths)
                and sum(lengths) <= _metrics.SLOTS
                and (weight is None or len(weight) == 2)
                and model not in names[::2]
            ):
                raise ValueError("they are not what the mod writes")
            return cls(model, None if weight is None else (weight[0], weight[1]), metrics)


@dataclasses.dataclass(repr=False)
class Parts:
    layout: Layout
    arrays: dict[str, tensors.Array]
    numbers: list[float]
    weight: Any
    left_out: list[str]


def split(
    content: RecordDict,
    keys: Sequence[str],
    usual: str,
    weight_key: str,
    *,
    metrics: bool,
    exclude: Sequence[str] = (),
) -> Parts:
    """Takes the arrays with these `keys`, from the record named `usual` if there are several.

    Whatever else `exclude` matches is passed over, but for the weight.
    """
    legacy = next((kind for kind in _LEGACY if f"{kind}.status" in content), None)
    if legacy and content[f"{legacy}.status"]["code"]:
        raise InputError(f"the app failed: {content[f'{legacy}.status']['message']}")
    model, taken = _instructions.model_record(content, usual) if keys else None, {}
    if keys:
        arrays = (
            {}
            if model is None
            else _instructions.summable(
                {key: content[model][key] for key in keys if key in content[model]}
            )
        )
        if missing := [key for key in keys if key not in arrays]:
            raise InputError(
                f"the app's reply lacks the array {missing[0]!r}; if it is meant to return other "
                "arrays than it gets, give SecureGrid(like=...)"
            )
        taken = {key: arrays[key] for key in keys}
    weight_at = _find_weight(content, f"{legacy}.num_examples" if legacy else None, weight_key)
    sent, places, left_out = set(keys), [], []
    excluded = matcher(*exclude)
    numbers: list[float] = []
    for name, record in sorted(content.items()):
        holds_metrics = isinstance(record, MetricRecord) or name == f"{legacy}.metrics"
        for key, given in sorted(record.items()):
            if (name == model and key in sent) or (name, key) == weight_at or excluded(key):
                continue
            listed = given if isinstance(given, list) else [given]
            fits = metrics and holds_metrics and len(numbers) + len(listed) <= _metrics.SLOTS
            if fits and all(isinstance(x, int | float) and type(x) is not bool for x in listed):
                places.append((name, key, len(listed) if listed is given else None))
                numbers += listed
            elif name != f"{legacy}.status":
                left_out.append(f"{name}[{key!r}]")
    if metrics and weight_at is None:
        raise InputError(
            f"the app's reply has no {weight_key!r} in a MetricRecord, by which to weigh it; for "
            "another key, give SecureMod(weighted_by_key=...)"
        )
    weight = content[weight_at[0]][weight_at[1]] if metrics and weight_at else None
    return Parts(Layout(model, weight_at, tuple(places)), taken, numbers, weight, left_out)


def usual_layout(sent: str | None, weight_key: str) -> Layout:
    """That of a reply without metrics, to a message whose arrays were in the record `sent`."""
    if sent == "fitins.parameters":
        return Layout("fitres.parameters", ("fitres.num_examples", "num_examples"), ())
    return Layout(sent or "arrays", ("weight" if sent == "metrics" else "metrics", weight_key), ())


def _find_weight(content: RecordDict, legacy: str | None, key: str) -> tuple[str, str] | None:
    if legacy:
        return legacy, "num_examples"
    holders = [name for name, record in content.metric_records.items() if key in record]
    return (min(holders), key) if holders else None


def as_record(arrays: Mapping[str, tensors.Array], sent: Mapping[str, Array]) -> ArrayRecord:
    """The mean, in the order that the strategy `sent`. What was not summed stays as it was."""
    return ArrayRecord({**sent, **{key: Array(array) for key, array in arrays.items()}})


def join(
    layout: Layout, arrays: ArrayRecord | None, numbers: Sequence[float], weight: float
) -> RecordDict:
    """A reply as the app would have made it, with the round's means for values."""
    content, rest = RecordDict(), iter(numbers)
    if layout.model is not None and arrays is not None:
        content[layout.model] = ArrayRecord(dict(arrays))
    if layout.weight is not None:
        name, key = layout.weight
        content[name] = MetricRecord({key: weight})
        if (legacy := name.removesuffix(".num_examples")) in _LEGACY:
            content[f"{legacy}.metrics"] = ConfigRecord()
            content[f"{legacy}.status"] = ConfigRecord({"code": 0, "message": "Success"})
    for name, key, length in layout.metrics:
        if name not in content:
            content[name] = MetricRecord()
        content[name][key] = next(rest) if length is None else [next(rest) for _ in range(length)]
    return content
