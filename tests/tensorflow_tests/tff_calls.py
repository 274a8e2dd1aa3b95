"""Opens calls that were recorded with TFF, and compares results with TFF's."""

import gzip
from typing import Any, NamedTuple

import numpy as np

import secure_agg as sa


class Call(NamedTuple):
    computation: Any
    arguments: list
    expected: Any

    def run(self):
        return self.computation(*self.arguments)


def open_call(folder, scratch):
    """Reads a folder of `.pb` or `.pb.gz` files. Unpacks the computation into `scratch`."""

    def read(part):
        plain, packed = folder / f"{part}.pb", folder / f"{part}.pb.gz"
        return plain.read_bytes() if plain.exists() else gzip.decompress(packed.read_bytes())

    (scratch / "computation.pb").write_bytes(read("computation"))
    computation = sa.load_computation(scratch / "computation.pb")
    parameter, result = computation.type_signature.parameter, computation.type_signature.result
    arguments = [] if parameter is None else [sa.deserialize_value(read("argument"), parameter)[0]]
    return Call(computation, arguments, sa.deserialize_value(read("expected"), result)[0])


def leaves(value, path=""):
    """Maps the path of each array or scalar in a value to it."""
    if not isinstance(value, dict | list | tuple):
        return {path: np.asarray(value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {p: x for key, member in items for p, x in leaves(member, f"{path}/{key}").items()}


def assert_matches(found, expected, *, atol=1e-5, varying=()):
    """Compares floats closely and all else exactly. Paths that end in `varying` may differ."""
    found, expected = leaves(found), leaves(expected)
    assert list(found) == list(expected)
    for path, wanted in expected.items():
        assert (found[path].dtype, found[path].shape) == (wanted.dtype, wanted.shape), path
        if path.endswith(varying):
            continue
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(found[path], wanted, rtol=1e-4, atol=atol, err_msg=path)
        else:
            np.testing.assert_array_equal(found[path], wanted, err_msg=path)
