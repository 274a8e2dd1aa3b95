"""Writes a result's labels beside it, since the formats of tensors hold none."""

import json
import os
from pathlib import Path

from secure_agg_crypto.files import replacing
from secure_agg_crypto.structure.labelling import tables_of
from secure_agg_crypto.structure.nodes import Branch
from secure_agg_crypto.structure.structure import Structure

_FORMAT = "secure-agg-labels"


def write(result: Path, like: Structure | None) -> None:
    """For each labelled tensor, by its name, an entry for each axis.

    If there are none, those of an earlier result are removed.
    """
    root = like.root if like else None
    names = {child.path: key for key, child in root.items()} if type(root) is Branch else {}
    tensors = {
        names.get(path, path): [{"labels": axis.keys, **axis.details()} for axis in table.axes]
        for path, table in (tables_of(like) if like else {}).items()
    }
    path = result.with_name(f"{result.name}.labels.json")
    if tensors:
        fields = {"format": _FORMAT, "version": 1, "tensors": tensors}
        with replacing(path) as partial:
            partial.write_text(f"{json.dumps(fields)}\n")
    elif os.path.isfile(path) and _FORMAT.encode() in path.read_bytes():
        path.unlink()
