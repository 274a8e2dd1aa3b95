"""A sum or mean of arrays between machines: the server's announcement, and a client's reading."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from secure_agg_crypto.encoding.arrays import ArrayEncoding, Options
from secure_agg_crypto.encoding.structure import Structure, as_array
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.rounds.steps import Contribution, SumSpec, Workload
from secure_agg_crypto.vectors.packing import Buffer


@dataclasses.dataclass(frozen=True, repr=False)
class Weighted:
    """What a client's callback returns in a round with weights. The weight is hidden too."""

    value: Any
    weight: float


def announce(like: Structure, options: Options, broadcast: Any) -> tuple[Any, list[Buffer]]:
    """Returns the round's description, and views of the broadcast's bytes."""
    form, buffers = None, list[Buffer]()
    if broadcast is not None:
        form = Structure.of(broadcast, "the broadcast")
        arrays = form.flatten(broadcast, "the broadcast")
        buffers += [np.ascontiguousarray(x).reshape(-1).view(np.uint8).data for x in arrays]
    described = {
        "like": like.to_json(),
        "options": dataclasses.asdict(options),
        "broadcast": form and form.to_json(),
    }
    return described, buffers


class ArrayClient(Workload):
    """A client's part. Building it raises on a malformed description."""

    def __init__(
        self, described: Any, values: Buffer, clients: int, who: str, callback: Callable[[Any], Any]
    ) -> None:
        self._like = Structure.from_json(described["like"])
        options = Options(**described["options"])
        self._encoding = ArrayEncoding(self._like.leaves, options, clients)
        self._weighted = options.max_weight is not None
        if options.whole_weights:
            raise ValueError("weights between machines are real numbers")
        self._who = who
        self._callback = callback
        self._model = None
        if described["broadcast"] is not None:
            self._model = _read(Structure.from_json(described["broadcast"]), values)

    def step(self, client: int, index: int, broadcast: Buffer, personal: Buffer) -> Contribution:
        if len(broadcast) or len(personal):
            raise ProtocolError("a round of arrays takes no further values")
        model, self._model = self._model, None
        value = self._callback(model)
        if isinstance(value, Weighted) != self._weighted:
            raise InputError(
                f"{self._who}: this round needs a weight"
                if self._weighted
                else f"{self._who}: this round takes no weight; the server must give max_weight"
            )
        arrays = self._like.flatten(value.value if self._weighted else value, self._who)
        if self._weighted:
            arrays.append(as_array(value.weight, f"{self._who}, its weight"))
            if arrays[-1].ndim:
                raise InputError(f"{self._who}: a weight is one number")
        spec = SumSpec.of(self._encoding)
        return Contribution(b"", spec, self._encoding.encode(arrays, self._who))


def _read(form: Structure, values: Buffer) -> Any:
    sizes = [math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in form.leaves]
    if sum(sizes) != len(values):
        raise ValueError("the broadcast has the wrong size")
    raw, start, arrays = np.frombuffer(values, np.uint8), 0, []
    for leaf, size in zip(form.leaves, sizes, strict=True):
        arrays.append(raw[start : start + size].copy().view(leaf.dtype).reshape(leaf.shape))
        start += size
    return form.unflatten(arrays)
