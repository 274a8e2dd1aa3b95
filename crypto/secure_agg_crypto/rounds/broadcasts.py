"""A public value on its way to the clients: a description of its form, and its arrays' bytes."""

import functools
import itertools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from secure_agg_crypto.encoding.updates import StartingModel
from secure_agg_crypto.errors import InputError, concerning
from secure_agg_crypto.rounds.report import Result
from secure_agg_crypto.structure import descriptions
from secure_agg_crypto.structure.labelling import Labelled, map_parts, tables_of
from secure_agg_crypto.structure.labels import axes_of, is_positional, reordered
from secure_agg_crypto.structure.nodes import Node
from secure_agg_crypto.structure.number_lists import NumberList
from secure_agg_crypto.structure.structure import Structure
from secure_agg_crypto.structure.tables import Table
from secure_agg_crypto.structure.tensors import Array, is_float
from secure_agg_crypto.terms.terms import Terms
from secure_agg_crypto.vectors import scratch
from secure_agg_crypto.vectors.packing import Buffer


def write_broadcast(
    value: Any, terms: Terms | None = None
) -> tuple[Structure | None, list[Buffer]]:
    """The form, and views of the bytes. Under `updates`, tables go in the order of the terms."""
    if value is None:
        return None, []
    with concerning("the broadcast"):
        form, arrays = Structure.of_broadcast(value)
        if terms and terms.updates and terms.like.has_labels:
            form, arrays = Structure.of_broadcast(_in_order_of(terms.like, form, value))
    copies = iter(scratch.copies([x for x in arrays if not x.flags.c_contiguous]))
    plain = (x if x.flags.c_contiguous else next(copies) for x in arrays)
    return form, [x.reshape(-1).view(np.uint8).data for x in plain]


def _in_order_of(like: Structure, form: Structure, value: Any) -> Any:
    axes = {path: table.axes for path, table in tables_of(like).items()}
    for table in _frames(like):  # It may come as a dict of Series.
        axes |= {leaf.path: (table.rows,) for leaf in table.children}

    def order(node: Node, part: Any) -> Any:
        if (own := axes_of(part)) and len(own) == len(axes.get(node.path, ())):
            try:
                return reordered(part, axes[node.path], node.path, "those of like")
            except InputError:
                if not all(map(is_positional, own)):
                    raise
        return part

    return map_parts(order, form.root, value)


def _frames(like: Structure) -> list[Table]:
    return [table for table in tables_of(like).values() if isinstance(table, Table)]


def broadcast_needs(terms: Terms, form: Structure | None) -> dict[str, int]:
    """Like `label_needs`, for what updates differ from."""
    paths = {leaf.path for leaf in form.leaves} if form and terms.updates else set()
    floats = [x for x in _frames(terms.like) if any(is_float(y.dtype) for y in x.leaves())]
    return {"updates to a DataFrame": 2} if any(x.path in paths for x in floats) else {}


def read_form(described: Any) -> Structure | None:
    form = None if described is None else descriptions.read(described).in_order()
    if form and form.has_labels:
        raise ValueError("a broadcast has no labels")
    return form


def read_broadcast(form: Structure | None, data: Buffer) -> Any:
    arrays = scratch.copies(_views(form, [data]))
    return form and form.unflatten(arrays)


def shared_result(result: Result) -> Callable[[int], list[Buffer]]:
    """A description and bytes for a member of each revision. From 2, with each column's dtype.

    They are copies, since the caller may change the result while it is still being sent.
    """
    columns = result._labels.columns if result._labels else {}
    write = functools.cache(lambda exact: _write_result(result.value, columns if exact else {}))
    return lambda revision: write(bool(columns) and revision >= 2)


def _write_result(value: Any, columns: Mapping[str, Array]) -> list[Buffer]:
    form, buffers = write_broadcast([value, columns] if columns else value)
    described = form and descriptions.describe(form)
    text = json.dumps({"with_columns": described} if columns else described)
    return [text.encode(), scratch.joined(buffers)]


def read_result(
    described: Any, data: Buffer, like: Structure | None
) -> tuple[Any, Labelled | None]:
    columns: dict[str, Array] = {}
    if isinstance(described, dict):
        value, columns = read_broadcast(read_form(described["with_columns"]), data)
    else:
        value = read_broadcast(read_form(described), data)
    return value, Labelled(like, value, dict(columns)) if like and like.has_labels else None


def starting_model_of(
    terms: Terms, form: Structure | None, buffers: Sequence[Buffer]
) -> StartingModel | None:
    """What updates differ from: the bytes as they were sent, which no callback can change."""
    if not terms.updates:
        return None
    named = zip(form.leaves if form else [], _views(form, buffers), strict=True)
    tensors = {leaf.path: array for leaf, array in named}
    lists = {x.path: x for x in terms.like.root.walk() if isinstance(x, NumberList)}
    for node in form.root.walk() if form else ():
        if not isinstance(node, NumberList):
            continue
        if node.path in lists and lists[node.path].shape == node.shape:
            del lists[node.path]
        else:
            tensors |= zip(node.paths(), tensors.pop(node.path), strict=True)
    for path, node in lists.items():  # The broadcast has their numbers one by one, if at all.
        numbers: list[Any] = list(map(tensors.get, node.paths()))
        tensors.pop(path, None)
        if all(x is not None and not x.shape for x in numbers):
            tensors[path] = np.array(numbers, np.float64)
    for table in _frames(terms.like):
        whole = tensors.get(table.path)
        if whole is not None and whole.shape[1:] == (len(table.children),):
            tensors |= {leaf.path: whole[:, i] for i, leaf in enumerate(table.children)}
    return StartingModel(terms.like.leaves, tensors)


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
