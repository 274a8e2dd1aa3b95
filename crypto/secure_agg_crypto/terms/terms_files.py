"""Terms as TOML: the options, then a table for each tensor, found by its path of keys.

A path's text keys make dicts and its numbers make lists. A `[[containers]]` table names any
container that is of another kind or is empty, and lists its `keys` if no tensors give their order.

Version 2 adds the `names` of an axis's levels and the `kinds` of its labels. A table whose column
labels are not plain keys lists them as `columns`, and its tensors' paths end in their positions.
It also adds a tensor's own `sensitivity`, the privacy's `sampling_rate`, `exclude`, and a tensor's
`float_bound` beside `l2_bound`, and `max_total`, which for a list of single numbers stands in its
container's table.
A file that has none of these is version 1.
"""

import collections
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import tomli_w

from secure_agg_crypto.checks import check_flag, check_integer
from secure_agg_crypto.errors import InputError, concerning
from secure_agg_crypto.files import StrPath, replacing
from secure_agg_crypto.identity import toml_files
from secure_agg_crypto.structure.containers import MAX_DEPTH, named_tuple
from secure_agg_crypto.structure.labels import Labels
from secure_agg_crypto.structure.nodes import ROOT, Branch, Leaf, Node, child_path
from secure_agg_crypto.structure.sizes import MAX_VALUES
from secure_agg_crypto.structure.structure import Structure
from secure_agg_crypto.structure.tables import Column, Table
from secure_agg_crypto.structure.tensors import DTYPES
from secure_agg_crypto.terms import bounds, totals

VERSION = 2
_FORMAT = "secure-agg-terms"
_KINDS = {"ordered dict": collections.OrderedDict, "dict": dict, "list": list, "tuple": tuple}
_NAMED_TUPLE, _TABLE = "named tuple", "table"
_ROWS = "labels", "names", "kinds"
_LIMITS = *bounds.OPTIONS, "sensitivity", "max_total"
_COLUMNS = "columns", "column_names", "column_kinds"


def write(path: StrPath, structure: Structure, settings: Mapping[str, Any]) -> None:
    try:
        text = to_text(structure, settings).encode()
    except UnicodeEncodeError:
        raise InputError("in a file of terms, keys must be valid Unicode") from None
    if len(text) > toml_files.MAX_FILE_BYTES:
        raise InputError(f"these terms take over {toml_files.MAX_FILE_BYTES} bytes; use arrays")
    with replacing(path) as partial:
        partial.write_bytes(text)


def to_text(structure: Structure, settings: Mapping[str, Any]) -> str:
    own = {name: given for name, given in settings.items() if isinstance(given, bounds.ByPath)}
    shared = {name: given for name, given in settings.items() if name not in own}
    nodes = structure.root.walk()
    new = any(_label_fields(x).keys() - {"labels"} for x in nodes if isinstance(x, Column | Table))
    new |= "sensitivity" in own or "sampling_rate" in shared.get("privacy", ())
    new |= "exclude" in shared or {"l2_bound", "float_bound"} <= settings.keys()
    new |= "max_total" in settings
    parts = [tomli_w.dumps({"format": _FORMAT, "version": VERSION if new else 1, **shared})]
    for keys, node in _walk(structure.root, ()):
        if isinstance(node, Leaf):
            fields: dict[str, Any] = {"dtype": node.dtype.name, "shape": node.shape}
            fields |= {"array": True} if node.boxed else {}
            fields |= _label_fields(node) if isinstance(node, Column) else {}
            fields |= {name: given[node.path] for name, given in own.items() if node.path in given}
            parts.append(_table("tensors", {"path": keys, **fields}))
        elif isinstance(node, Table):
            parts.append(
                _table("containers", {"path": keys, "kind": _TABLE, **_label_fields(node)})
            )
        elif not isinstance(node, Branch):
            raise InputError(f"{node.path} cannot stand in a file of terms")
        else:
            fields = {name: given[node.path] for name, given in own.items() if node.path in given}
            if node.keys and not all(next(child.leaves(), None) for child in node.children):
                fields["keys"] = node.keys
            if fields or _kind(node) != _usual_kind([key for key, _ in node.items()]):
                parts.append(_table("containers", {"path": keys, "kind": _kind(node), **fields}))
    return "\n".join(parts)


def read(path: StrPath, options: Collection[str]) -> tuple[Structure, dict[str, Any]]:
    """Returns the structure, and the keywords of `Terms`."""
    text = toml_files.read_text(path)
    table = toml_files.parse(text, path, _FORMAT, VERSION, oldest=1)
    toml_files.check_fields(table, str(path), (), [*options, "tensors", "containers"])
    root = _Draft(str(path))
    for heading in ("tensors", "containers"):
        for where, entry in toml_files.tables(table.pop(heading, []), heading, text, path):
            _enter(root, where, entry, is_tensor=heading == "tensors")
    if not (root.children or root.tensor or root.kind):
        raise InputError(f"{path}: there is no table headed [[tensors]]")
    tensors: list[tuple[Leaf, dict[str, Any]]] = []
    structure = Structure(_build(root, ROOT, tensors))
    with concerning(str(path)):
        settings = table | _bounds(table, tensors) | _sensitivities(table, tensors)
    own = dict(_totals_of_lists(root, ROOT))
    if own := own | {leaf.path: x["max_total"] for leaf, x in tensors if "max_total" in x}:
        covered = totals.paths_for(structure) if "max_total" in table else []
        settings["max_total"] = bounds.ByPath(dict.fromkeys(covered, table.get("max_total")) | own)
    return structure, settings


def _walk(node: Node, keys: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Node]]:
    yield keys, node
    if isinstance(node, Branch):
        numbered = isinstance(node, Table) and not _has_plain_columns(node)
        for key, child in enumerate(node.children) if numbered else node.items():
            if type(key) not in (str, int):
                raise InputError(f"{node.path}: in a file of terms, keys are strings or integers")
            yield from _walk(child, (*keys, key))


def _has_plain_columns(table: Table) -> bool:
    return _are_keys(list(table.columns.keys)) and not table.columns.kinds


def _label_fields(table: Column | Table) -> dict[str, Any]:
    fields = {"labels": table.rows.keys, **table.rows.details()}
    if isinstance(table, Table):
        fields |= {} if _has_plain_columns(table) else {"columns": table.columns.keys}
        fields |= {f"column_{name}": x for name, x in table.columns.details().items()}
    return fields


def _table(heading: str, fields: Mapping[str, Any]) -> str:
    lines = [f"{name} = {_inline(value)}\n" for name, value in fields.items()]
    return f"[[{heading}]]\n{''.join(lines)}"


def _inline(value: Any) -> str:
    """A TOML value on one line; the library spreads a list over many."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"x": value}).removeprefix("x = ").removesuffix("\n")


def _kind(branch: Branch) -> str:
    if issubclass(branch.container, tuple) and branch.keys is not None:
        return _NAMED_TUPLE
    return next((k for k, base in _KINDS.items() if issubclass(branch.container, base)), "dict")


def _usual_kind(keys: Collection[Any]) -> str | None:
    return None if not keys else "list" if all(type(key) is int for key in keys) else "dict"


@dataclass
class _Draft:
    """A node of the structure while the file is read."""

    where: str
    children: dict[Any, "_Draft"] = field(default_factory=dict)
    tensor: dict[str, Any] | None = None
    kind: str | None = None
    order: Any = None
    max_total: Any = None
    table: dict[str, Any] | None = None


def _are_keys(keys: object) -> bool:
    return isinstance(keys, list) and all(type(key) in (str, int) for key in keys)


def _enter(root: _Draft, where: str, entry: Any, *, is_tensor: bool) -> None:
    required = ("path", "dtype", "shape") if is_tensor else ("path", "kind")
    optional = (*_ROWS, *(("array", *_LIMITS) if is_tensor else ("keys", "max_total", *_COLUMNS)))
    keys = toml_files.check_fields(entry, where, required, optional)["path"]
    if "labels" not in entry and (stray := entry.keys() & {*_ROWS, *_COLUMNS}):
        raise InputError(f"{where}: {min(stray)} goes with labels, and there are none")
    if not _are_keys(keys):
        raise InputError(f'{where}: path must be a list of names and numbers, like ["layer", 0]')
    if len(keys) + (not is_tensor) > MAX_DEPTH:
        raise InputError(f"{where}: a path may have {MAX_DEPTH} parts, and no more")
    draft = root
    for key in keys:
        draft = draft.children.setdefault(key, _Draft(where))
    if draft.tensor or draft.kind:
        raise InputError(f"{where}: the same path stands at {draft.where}")
    draft.where = where
    if is_tensor:
        draft.tensor = entry
    elif entry["kind"] in (*_KINDS, _NAMED_TUPLE, _TABLE):
        draft.kind, draft.order = entry["kind"], entry.get("keys")
        draft.max_total = entry.get("max_total")
        if (draft.kind == _TABLE) != ("labels" in entry):
            raise InputError(
                f"{where}: a container has labels if its kind is {_TABLE}, and only then"
            )
        draft.table = entry if draft.kind == _TABLE else None
    else:
        raise InputError(
            f"{where}: kind must be one of {', '.join([*_KINDS, _NAMED_TUPLE, _TABLE])}"
        )


def _build(draft: _Draft, path: str, tensors: list[tuple[Leaf, dict[str, Any]]]) -> Node:
    if draft.tensor is not None:
        if draft.children:
            raise InputError(f"{draft.where}: this tensor's path is the start of another's")
        tensors.append((_leaf(draft.tensor, path, draft.where), draft.tensor))
        return tensors[-1][0]
    kind, keys = draft.kind or _usual_kind(draft.children), tuple(draft.children)
    if (order := draft.order) is not None:
        if not _are_keys(order) or collections.Counter(order) != collections.Counter(keys):
            raise InputError(f"{draft.where}: keys must list each of this container's keys once")
        keys = tuple(order)
    container: Any = _KINDS.get(str(kind))
    if positional := container in (list, tuple):
        if set(keys) != set(range(len(keys))):
            raise InputError(f"{draft.where}: the numbers in a list's paths must count up from 0")
        keys = tuple(sorted(keys))
    elif kind == _NAMED_TUPLE:
        try:
            container = named_tuple(keys)
        except ValueError:
            raise InputError(f"{draft.where}: a named tuple's keys must be identifiers") from None
    if draft.table is not None:
        return _build_table(draft, draft.table, keys, path, tensors)
    children = tuple(_build(draft.children[key], child_path(path, key), tensors) for key in keys)
    return Branch(path, container, None if positional else keys, children)


def _build_table(
    draft: _Draft,
    entry: dict[str, Any],
    keys: tuple[Any, ...],
    path: str,
    tensors: list[tuple[Leaf, dict[str, Any]]],
) -> Table:
    rows = _labels(entry, _ROWS, draft.where)
    columns = _labels({"columns": list(keys), **entry}, _COLUMNS, draft.where)
    if "columns" in entry:
        if set(keys) != set(range(len(columns.keys))):
            raise InputError(f"{draft.where}: its columns' paths must end in 0, 1, 2 and so on")
        keys = tuple(sorted(keys))
    own: list[tuple[Leaf, dict[str, Any]]] = []
    children = [_build(draft.children[key], child_path(path, key), own) for key in keys]
    if not all(type(x) is Leaf and x.shape == (len(rows.keys),) for x in children):
        raise InputError(f"{draft.where}: each column of a table has one value for each label")
    with concerning(draft.where):
        table = Table.of(path, rows, columns, [leaf.dtype for leaf, _ in own])
    tensors += zip(table.leaves(), (fields for _, fields in own), strict=True)
    return table


def _labels(entry: dict[str, Any], fields: tuple[str, str, str], where: str) -> Labels:
    details = {name: entry[x] for name, x in zip(_ROWS[1:], fields[1:], strict=True) if x in entry}
    with concerning(where):
        return Labels.read(entry[fields[0]], details)


def _leaf(entry: dict[str, Any], path: str, where: str) -> Leaf:
    dtype, shape = entry["dtype"], entry["shape"]
    if not isinstance(dtype, str) or dtype not in DTYPES:
        raise InputError(f"{where}: dtype must be one of {', '.join(DTYPES)}")
    if not isinstance(shape, list) or len(shape) > MAX_DEPTH:
        raise InputError(f"{where}: shape must be a list of up to {MAX_DEPTH} sizes, like [2, 3]")
    sizes = tuple(check_integer(f"{where}: a size", n, least=0, most=2**62) for n in shape)
    if math.prod(filter(None, sizes)) > MAX_VALUES:
        raise InputError(f"{where}: this shape is over the limit of {MAX_VALUES} values")
    leaf = Leaf(path, sizes, DTYPES[dtype], check_flag(f"{where}: array", entry.get("array")))
    if "labels" in entry:
        rows = _labels(entry, _ROWS, where)
        if sizes != (len(rows.keys),):
            raise InputError(
                f"{where}: the shape must be [{len(rows.keys)}], as there are so many labels"
            )
        leaf = Column(path, sizes, leaf.dtype, rows=rows)
    for option in _LIMITS:
        if option in entry and not bounds.suits(option, leaf):
            raise InputError(f"{where}: {option} is no bound for a tensor of {dtype}")
    return leaf


def _totals_of_lists(draft: _Draft, path: str) -> Iterator[tuple[str, Any]]:
    if draft.max_total is not None:
        yield path, draft.max_total
    for key, child in draft.children.items():
        yield from _totals_of_lists(child, child_path(path, key))


def _sensitivities(
    shared: Mapping[str, Any], tensors: list[tuple[Leaf, dict[str, Any]]]
) -> dict[str, Any]:
    own = bounds.ByPath((leaf.path, x["sensitivity"]) for leaf, x in tensors if "sensitivity" in x)
    if not own:
        return {}
    if not isinstance(privacy := shared.get("privacy"), dict):
        raise InputError(f"{min(own)} has a sensitivity, which needs a table headed [privacy]")
    if "sensitivity" in privacy:
        raise InputError(f"both [privacy] and {min(own)} have a sensitivity; give it in one way")
    return {"privacy": privacy | {"sensitivity": own}}


def _bounds(
    shared: Mapping[str, Any], tensors: list[tuple[Leaf, dict[str, Any]]]
) -> dict[str, bounds.ByPath]:
    """A bound at the top of the file covers each tensor of its kind that has none of its own."""
    found: dict[str, bounds.ByPath] = collections.defaultdict(bounds.ByPath)
    for leaf, entry in tensors:
        own = {option: entry[option] for option in bounds.OPTIONS if option in entry}
        for option in bounds.OPTIONS:
            if option in shared and bounds.suits(option, leaf):
                number = bounds.check_bound(leaf, option, shared[option])
                found[option].update({} if own else {leaf.path: number})
        for option, number in own.items():
            found[option][leaf.path] = number
    return found
