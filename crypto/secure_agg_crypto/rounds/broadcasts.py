"""A public value on its way to the clients: a description of its form, and its arrays' bytes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from secure_agg_crypto.encoding import descriptions
from secure_agg_crypto.encoding.number_lists import NumberList
from secure_agg_crypto.encoding.structure import Structure
from secure_agg_crypto.encoding.tensors import Array
from secure_agg_crypto.encoding.terms import Terms
from secure_agg_crypto.encoding.updates import Baseline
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
    arrays = [array.copy() for array in _views(form, [data])]
    return form and form.unflatten(arrays)


def baseline_of(terms: Terms, form: Structure | None, buffers: Sequence[Buffer]) -> Baseline | None:
    """What updates differ from: the bytes as they were sent, which no callback can change."""
    if not terms.updates:
        return None
    named = zip(form.leaves if form else [], _views(form, buffers), strict=True)
    tensors = {leaf.path: array for leaf, array in named}
    for node in form.root.walk() if form else ():
        if isinstance(node, NumberList):
            tensors |= zip(node.paths(), tensors.pop(node.path), strict=True)
    return Baseline(terms.like.leaves, tensors)


def _views(form: Structure | None, buffers: Sequence[Buffer]) -> list[Array]:
    """The bytes are in one buffer, or in one for each array."""
    leaves = form.leaves if form else []
    sizes = [math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves]
    if sum(sizes) != sum(map(len, buffers)):
        raise ValueError("the broadcast has the wrong size")
    if len(buffers) == 1:
        ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        buffers = [memoryview(buffers[0])[start:stop] for start, stop in ends]
    pairs = zip(leaves, buffers, strict=True)
    return [np.frombuffer(raw, np.uint8).view(x.dtype).reshape(x.shape) for x, raw in pairs]
