"""The draft's published vectors, by the kernel and by Python's integers."""

import inspect
import json

import pytest

import secure_agg as sa
from secure_agg import prio3
from secure_agg_crypto.prio3 import xof
from secure_agg_crypto.prio3.field import FIELD128
from support import shared

pytestmark = pytest.mark.usefixtures("route")
unhex = bytes.fromhex


@pytest.mark.parametrize("variant", prio3.__all__)
def test_each_operation_gives_the_drafts_bytes_or_fails_as_it_says(variant):
    paths = sorted(shared("prio3_vectors").glob(f"{variant}_*.json"))
    assert len(paths) >= 2
    for path in paths:
        vector, make = json.loads(path.read_text()), getattr(prio3, variant)
        vdaf = make(**{name: vector[name] for name in inspect.signature(make).parameters})
        states, failures = {}, 0
        for operation in vector["operations"]:
            if operation["success"]:
                found, expected = perform(vdaf, vector, states, **operation)
                assert found == expected, (path.name, operation)
            else:
                failures += 1
                with pytest.raises(sa.ProtocolError, match="proof failed|randomness check failed"):
                    perform(vdaf, vector, states, **operation)
        assert failures == ("_bad_" in path.name)


def perform(vdaf, vector, states, operation, report_index=0, aggregator_id=0, **_):
    """Returns what the operation gave, and what the vector says."""
    ctx, report, own = unhex(vector["ctx"]), vector["reports"][report_index], aggregator_id
    nonce, public = unhex(report["nonce"]), unhex(report["public_share"])
    inputs = [*map(unhex, report["input_shares"])]
    match operation:
        case "shard":
            made = vdaf.shard(ctx, report["measurement"], nonce, unhex(report["rand"]))
            return made, (public, inputs)
        case "verify_init":
            key = unhex(vector["verify_key"])
            states[report_index, own], share = vdaf.verify_init(
                key, ctx, own, nonce, public, inputs[own]
            )
            return share.hex(), report["verifier_shares"][0][own]
        case "verifier_shares_to_message":
            message = vdaf.verifier_shares_to_message(
                ctx, [*map(unhex, *report["verifier_shares"])]
            )
            return message.hex(), report["verifier_messages"][0]
        case "verify_next":
            share = vdaf.verify_next(
                ctx, states[report_index, own], unhex(report["verifier_messages"][0])
            )
            return share.hex(), report["out_shares"][own]
        case "aggregate":
            share = vdaf.aggregate(unhex(x["out_shares"][own]) for x in vector["reports"])
            return share.hex(), vector["agg_shares"][own]
    assert operation == "unshard"
    result = vdaf.unshard([*map(unhex, vector["agg_shares"])], len(vector["reports"]))
    return result, vector["agg_result"]


def test_the_xof():
    vector = json.loads((shared("prio3_vectors") / "XofTurboShake128.json").read_text())
    given = [unhex(vector[name]) for name in ("seed", "dst", "binder")]
    assert xof.derive_seed(*given).hex() == vector["derived_seed"]
    expanded = xof.expand_into_vec(FIELD128, *given, vector["length"])
    assert FIELD128.encode_vec(expanded).hex() == vector["expanded_vec_field128"]
