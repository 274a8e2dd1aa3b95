"""Each encoding gives the frozen layout, digest, bytes and result."""

import math
from fractions import Fraction

import numpy as np
import pytest

import secure_agg as sa
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.vectors import packing, rings
from secure_agg_crypto.vectors.draws import Randomness
from wire_vectors import each_case

pytestmark = pytest.mark.filterwarnings("ignore:.*the sum may wrap")


def encoding_for(like, clients, options):
    """The only use of the encoding's internals. `options` holds the public keywords."""
    return ArrayEncoding(sa.Terms(like, **options), clients)


def carry(given):
    values = [
        {
            name: np.array(inputs[name], tensor["dtype"]).reshape(tensor["shape"])
            for name, tensor in given["tensors"].items()
        }
        for inputs in given["inputs"]
    ]
    encoding = encoding_for(values[0], len(values), given["options"])
    layout, packed = encoding.layout, []
    total = rings.zeros(layout)
    for client, value in enumerate(values):
        weight = [np.array(given["weights"][client])] if "weights" in given else []
        packed.append(
            packing.pack(
                layout, encoding.encode([*value.values(), *weight], "client", Randomness())
            )
        )
        packing.accumulate(layout, total, packed[-1])
    decoded = encoding.decode(packing.unpack(layout, packing.pack(layout, total)), len(values), b"")
    return {
        "layout": [
            {"modulus": s.ring.modulus, "length": s.length, "largest": s.largest} for s in layout
        ],
        "digest": encoding.digest.hex(),
        "packed": [payload.hex() for payload in packed],
        "result": {
            name: {"dtype": array.dtype.name, "values": array.ravel().tolist()}
            for name, array in zip(given["tensors"], decoded.arrays, strict=True)
        },
        "clipped": int(decoded.clipped),
    }


@each_case("encodings")
def test_an_encoding_is_frozen(given, expected):
    assert carry(given) == expected


@each_case("encodings")
def test_a_frozen_result_is_the_true_sum_or_mean(given, expected):
    options, clients = given["options"], len(given["inputs"])
    weights = [Fraction(weight) for weight in given.get("weights", [1] * clients)]
    modulus = options.get("modulus")
    if "bitwidth" in options:
        modulus = 2 ** (options["bitwidth"] + math.ceil(math.log2(clients)))
    for name, result in expected["result"].items():
        floats = "float" in given["tensors"][name]["dtype"]
        bound = options["float_bound"] if floats else math.inf
        columns = zip(*(inputs[name] for inputs in given["inputs"]), strict=True)
        for found, column in zip(result["values"], columns, strict=True):
            clipped = [Fraction(max(-bound, min(bound, x))) for x in column]
            true = sum(w * x for w, x in zip(weights, clipped, strict=True))
            true /= sum(weights) if options.get("mean") else 1
            if "int" in result["dtype"]:
                assert found == (true % modulus if modulus else true)
            else:
                cast = {"bfloat16": 2**-8, "float16": 2**-11, "float32": 2**-24, "float64": 2**-48}
                steps = clients * bound * 2 ** -options["precision_bits"] if floats else 2**-40
                assert abs(found - true) <= steps + abs(true) * cast[result["dtype"]]
