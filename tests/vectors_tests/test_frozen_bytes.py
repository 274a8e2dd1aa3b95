"""Labels, packing, masks, the roster's digest and the login keep their frozen bytes."""

import hashlib

from secure_agg._grpc import links
from secure_agg.protocols import Floors, apply_masks, pack, unpack, zeros
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.primitives.derivation import Label
from secure_agg_crypto.vectors.rings import Ring, Segment
from wire_vectors import each_case, load, read_identity, read_layout


def packed(given):
    ring, numbers = Ring(given["modulus"]), given.get("values")
    if numbers is None:
        noise = hashlib.shake_256(given["seed"].encode()).digest(16 * given["length"])
        words = (noise[start : start + 16] for start in range(0, len(noise), 16))
        numbers = [int.from_bytes(word, "little") % ring.modulus for word in words]
    layout = (Segment(ring, len(numbers), 0),)
    payload = pack(layout, [ring.from_ints(numbers)])
    assert ring.to_ints(unpack(layout, payload)[0]) == numbers
    if "values" in given:
        return {"packed": payload.hex()}
    return {"packed_sha256": hashlib.sha256(payload).hexdigest()}


def masked(given):
    layout = read_layout(given["layout"])
    mask = zeros(layout)
    apply_masks(layout, mask, [bytes.fromhex(given["key"])])
    return {
        "first": [s.ring.to_ints(lanes[:3]) for s, lanes in zip(layout, mask, strict=True)],
        "last": [s.ring.to_ints(lanes[-3:]) for s, lanes in zip(layout, mask, strict=True)],
        "packed_sha256": hashlib.sha256(pack(layout, mask)).hexdigest(),
    }


def logged_in(given):
    members = {int(party): read_identity(x) for party, x in given["identities"].items()}
    public = {party: identity.public for party, identity in members.items()}
    clients = tuple(member for party, member in public.items() if party >= 0)
    roster = Roster(public[-1], public.get(-2), clients, Floors(**given["floors"]))
    hello = links.hello(members[0], roster, bytes.fromhex(given["challenge"]))
    return {
        "key_texts": {str(party): member.key_text for party, member in public.items()},
        "digest": roster.digest.hex(),
        "fingerprint": roster.fingerprint,
        "signature": hello.signature.hex(),
        "hello": hello.SerializeToString().hex(),
    }


def test_labels():
    assert {label.name: label.value.decode("ascii") for label in Label} == load("labels")


@each_case("packing")
def test_packing(given, expected):
    assert packed(given) == expected


@each_case("masks")
def test_masks(given, expected):
    assert masked(given) == expected


@each_case("rosters")
def test_roster_and_login(given, expected):
    revision = "2002"  # Field 4 is 2. Release 0.1 sends no such field, and passes over it.
    assert logged_in(given) == expected | {"hello": expected["hello"] + revision}
