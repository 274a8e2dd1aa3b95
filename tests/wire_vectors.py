"""Reads the frozen data in tests/vectors, whose README explains every field."""

import json
from pathlib import Path

import pytest

from secure_agg_crypto.identity.identities import Identity
from secure_agg_crypto.primitives.keys import BoxSecretKey, SigningKey
from secure_agg_crypto.vectors.rings import Ring, Segment


def load(name):
    return json.loads((Path(__file__).parent / "vectors" / f"{name}.json").read_text("utf-8"))


def each_case(name):
    """Calls a test with `given` and `expected` for each case of a file."""
    cases = [pytest.param(c["given"], c["expected"], id=key) for key, c in load(name).items()]
    assert cases
    return pytest.mark.parametrize(("given", "expected"), cases)


def read_layout(segments):
    return tuple(Segment(Ring(s["modulus"]), s["length"], s["largest"]) for s in segments)


def read_identity(fields):
    signing, box = (bytes.fromhex(fields[key]) for key in ("signing_seed", "box_secret"))
    return Identity(fields["name"], SigningKey(signing), BoxSecretKey(box))
