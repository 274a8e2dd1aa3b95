"""A public value on its way to the clients: a description of its form, and its arrays' bytes."""

import math
from typing import Any

import numpy as np

from secure_agg_crypto.encoding import descriptions
from secure_agg_crypto.encoding.structure import Structure
from secure_agg_crypto.errors import concerning
from secure_agg_crypto.vectors.packing import Buffer


def write_broadcast(value: Any) -> tuple[Structure | None, list[Buffer]]:
    """The form, and views of the bytes."""
    if value is None:
        return None, []
    with concerning("the broadcast"):
        form, arrays = Structure.of_broadcast(value)
    return form, [np.ascontiguousarray(x).reshape(-1).view(np.uint8).data for x in arrays]


def read_form(described: Any) -> Structure | None:
    form = None if described is None else descriptions.read(described).in_order()
    if form and form.has_labels:
        raise ValueError("a broadcast has no labels")
    return form


def read_broadcast(form: Structure | None, data: Buffer) -> Any:
    leaves = form.leaves if form else []
    sizes = [math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves]
    if sum(sizes) != len(data):
        raise ValueError("the broadcast has the wrong size")
    raw, start, arrays = np.frombuffer(data, np.uint8), 0, []
    for leaf, size in zip(leaves, sizes, strict=True):
        arrays.append(raw[start : start + size].copy().view(leaf.dtype).reshape(leaf.shape))
        start += size
    return form and form.unflatten(arrays)
