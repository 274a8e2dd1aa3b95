"""What a round asks for, what each client holds, and the right answer in plain NumPy."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

CLIENTS = ("ann", "bob", "cat", "dan", "eve")
PROTOCOLS = ("pairwise", "two-server", "paillier")
SUM, MEAN, COMPUTATION = KINDS = ("sum", "weighted mean", "computation")
MAX_COUNT, MAX_WEIGHT, MAX_SCALE = 10_000, 20, 9
SMALL = 8
TOLERANCE = 1e-4
ORDER_FILE, RESULT_FILE = "order.json", "result.npz"


@dataclasses.dataclass(frozen=True)
class Order:
    """One round. `spoiled` gives the clients whose callback is to go wrong, and how."""

    number: int
    kind: str
    size: int = SMALL
    sample: int | None = None
    spoiled: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def scale(self) -> int:
        return 1 + self.number % MAX_SCALE

    def dumps(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def loads(cls, text: str) -> Self:
        return cls(**json.loads(text))


def holding(name: str, order: Order) -> tuple[dict[str, Any], int]:
    """A client's arrays and weight, which differ in every round."""
    rng = np.random.default_rng([order.number, *name.encode()])
    arrays: dict[str, Any] = {}
    if order.kind != MEAN:
        arrays["counts"] = rng.integers(0, MAX_COUNT, order.size, dtype=np.int32)
    if order.kind != COMPUTATION:
        arrays["update"] = rng.uniform(-1, 1, order.size).astype(np.float32)
    return arrays, int(rng.integers(1, MAX_WEIGHT))


def is_right(order: Order, included: Sequence[str], result: Mapping[str, Any]) -> bool:
    if not 3 <= len(set(included)) == len(included) <= (order.sample or len(CLIENTS)):
        return False
    if order.spoiled.keys() & set(included):
        return False
    arrays, weights = zip(*(holding(name, order) for name in included), strict=True)
    if set(result) != set(arrays[0]):
        return False
    for key, found in result.items():
        rows = np.array([each[key] for each in arrays], np.float64)
        expected = np.average(rows, 0, weights) if order.kind == MEAN else rows.sum(0)
        if order.kind == COMPUTATION:
            expected *= order.scale
        allowed = TOLERANCE if key == "update" else 0
        if found.shape != expected.shape or not np.all(np.abs(found - expected) <= allowed):
            return False
    return True
