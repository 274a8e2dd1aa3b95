"""Compiles a study to terms, and carries each statistic's sums in their integer tensors.

An exact sum can pass 64 bits. It then travels as its remainders by several moduli, whose totals say
no more than the total itself. Digits would not do: their carries tell of single sites.

Under privacy a sum is centred on its range, which halves what one row can change, and rounded once
at each site to `_STEPS` of that change.
"""

import dataclasses
import hashlib
import json
import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from secure_agg.studies._design import MAX_ROWS, Design
from secure_agg.studies._statistics.method import Integers, Method, Noise
from secure_agg.studies._tally import Exact, Tallied, shapes
from secure_agg_crypto.parties import MAX_CLIENTS
from secure_agg_crypto.terms.terms import Terms

_MODULI = 2**62, 2**62 - 1, 2**62 - 3
_STEPS = 2**16


def digest_of(design: Design) -> str:
    """Stands in each tensor's key, so that studies which differ in anything have unequal terms."""

    def fields(part: Any) -> dict[str, Any]:
        given = {name: x for name, x in vars(part).items() if x is not None}
        return {"": type(part).__name__, **given}

    in_order = tuple(sorted(design.columns, key=lambda column: column.name))
    text = json.dumps(dataclasses.replace(design, columns=in_order), default=fields, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class ExactSums:
    """One statistic's tensors."""

    def __init__(self, method: Method, digest: str) -> None:
        self.method, self._digest = method, digest
        self._span = max((variable.span for variable in method.variables), default=0)
        self.options: dict[str, dict[str, int]] = {"max_input": {}, "modulus": {}}
        self.sensitivity: dict[str, int] = {}
        self.shapes = {self._key("counts"): shapes(method)[0]}
        self.options["max_input"][self._key("counts")] = MAX_ROWS
        self._moments = [("sums", self._span), ("products", self._span**2)] * bool(self._span)
        for (name, most), shape in zip(self._moments, shapes(method)[1:], strict=False):
            self._declare(name, most, shape)

    def pack(self, tallied: Tallied) -> dict[str, Integers]:
        tensors = {self._key("counts"): tallied.counts}
        for (name, most), sums in zip(self._moments, tallied[1:], strict=False):
            for key, modulus in self._remainders(name, most).items():
                tensors[key] = (sums % modulus).astype(np.int64)
        return tensors

    def unpack(self, value: Mapping[str, Any]) -> Tallied:
        moments = [np.zeros(shape, object) for shape in shapes(self.method)[1:]]
        for (name, most), sums in zip(self._moments, moments, strict=False):
            known = 1
            for key, modulus in self._remainders(name, most).items():
                lacking = value[key].astype(object) - sums
                sums += lacking * pow(known, -1, modulus) % modulus * known
                known *= modulus
        return Tallied(value[self._key("counts")], *moments)

    def noise(self, by_path: Mapping[str, float]) -> Noise | None:
        return None

    def _key(self, name: str) -> str:
        return f"{self.method.statistic.name}: {name}, of study {self._digest}"

    def _declare(self, name: str, most: int, shape: tuple[int, int]) -> None:
        for key, modulus in self._remainders(name, most).items():
            self.shapes[key], self.options["modulus"][key] = shape, modulus

    def _remainders(self, name: str, most: int) -> dict[str, int]:
        """The fewest moduli that no total can pass, by key."""
        needed = next(
            n for n in (1, 2, 3) if math.prod(_MODULI[:n]) > most * MAX_ROWS * MAX_CLIENTS
        )
        return {self._key(f"{name} {n}"): x for n, x in enumerate(_MODULI[:needed], 1)}


class NoisySums(ExactSums):
    """The same under privacy, for a statistic of up to one variable."""

    def __init__(self, method: Method, digest: str) -> None:
        super().__init__(method, digest)
        self.sensitivity[self._key("counts")] = 1

    def pack(self, tallied: Tallied) -> dict[str, Integers]:
        tensors = {self._key("counts"): tallied.counts}
        if self._moments:
            count, span = tallied.counts[:, :1].astype(object), self._span
            centred = 2 * tallied.sums - count * span
            squared = 8 * (tallied.products - span * tallied.sums) + count * span**2
            for (name, most), sums in zip(self._moments, (centred, squared), strict=True):
                tensors[self._key(name)] = ((2 * _STEPS * sums + most) // (2 * most)).astype(
                    np.int64
                )
        return tensors

    def unpack(self, value: Mapping[str, Any]) -> Tallied:
        counts = value[self._key("counts")]
        if not self._moments:
            return super().unpack(value)
        count, span = counts[:, :1].astype(object), self._span
        centred, squared = (
            value[self._key(name)].astype(object) * Fraction(most, _STEPS)
            for name, most in self._moments
        )
        sums: Exact = (centred + count * span) / 2
        return Tallied(counts, sums, (squared - count * span**2) / 8 + span * sums)

    def noise(self, by_path: Mapping[str, float]) -> Noise | None:
        if not by_path:
            return None
        moments = (by_path[self._key(name)] / _STEPS for name, _ in self._moments)
        return Noise(by_path[self._key("counts")], *moments)

    def _declare(self, name: str, most: int, shape: tuple[int, int]) -> None:
        self.shapes[self._key(name)], self.sensitivity[self._key(name)] = shape, _STEPS


def terms_of(design: Design, statistics: list[ExactSums]) -> Terms:
    like = {key: np.zeros(x, np.int64) for sums in statistics for key, x in sums.shapes.items()}
    options: dict[str, Any] = {
        option: {key: x for sums in statistics for key, x in sums.options[option].items()} or None
        for option in ("max_input", "modulus")
    }
    if design.privacy:
        sensitivity = {key: x for sums in statistics for key, x in sums.sensitivity.items()}
        options["privacy"] = dataclasses.replace(design.privacy, sensitivity=sensitivity)
    return Terms(like, name=design.name, **options)
